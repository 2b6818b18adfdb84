"""Starting an engine's calls in one slot, and collecting their results."""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.execution.contexts import CachedContext, ContextCache
from paddle2trt_runtime.execution.engine import Engine, Key
from paddle2trt_runtime.execution.guarding import GuardRunner
from paddle2trt_runtime.execution.transfer import Binding
from paddle2trt_runtime.format.model import STATUS, EngineStep
from paddle2trt_runtime.format.tensor_specs import TensorSpec
from paddle2trt_runtime.gpu.arrays import DeviceArray
from paddle2trt_runtime.gpu.cuda import Completion, ok
from paddle2trt_runtime.gpu.guard_kernels import GuardFlags

MAX_IN_FLIGHT = 32  # calls on one runner; one more waits for the oldest
MAX_GUARD_FLAGS = 16  # that a result keeps of the calls behind it; older failures show as NaN


class EngineCall:
    """A call that is on a stream. It owns the memory of its results, and needs no slot."""

    __slots__ = (
        "_completion", "_guard_flags", "_on_device", "_on_host", "_results", "_step", "on_wait",
    )  # fmt: skip

    def __init__(
        self,
        step: EngineStep,
        completion: Completion,
        guard_flags: tuple[GuardFlags, ...],
        on_device: dict[str, DeviceArray],
        on_host: list[tuple[Binding, Array]],
    ) -> None:
        self._step, self._completion, self._guard_flags = step, completion, guard_flags
        self._on_device, self._on_host = on_device, on_host
        self._results: dict[str, Any] | None = None
        self.on_wait: Callable[[float], None] | None = None  # is told the seconds of a wait

    def results(self, wait: bool = True) -> dict[str, Any]:
        """Return the outputs by name. Unless `wait`, those on the GPU may not be done yet."""
        on_host = self._on_host  # which another thread empties only after it has set the results
        if self._results is not None:
            return self._results
        if not wait and not on_host:
            for result in self._on_device.values():
                result.guard_flags = self._guard_flags[-MAX_GUARD_FLAGS:]
            return self._on_device
        start = time.perf_counter()
        self._completion.synchronize()
        if self.on_wait is not None:
            self.on_wait(time.perf_counter() - start)
        for flags in self._guard_flags:
            flags.check()
        results = {binding.name: binding.deliver(data) for binding, data in on_host}
        if STATUS in results:
            self._step.raise_for(results.pop(STATUS).item())
        self._results = {**results, **self._on_device}
        self._on_host = []
        return self._results


class EngineRunner:
    """One thread at a time starts calls on it, with the GPU's context current.

    Its calls share buffers, so they run in turn on the GPU. The host need not wait between them.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, self.gpu, self._bindings = engine, engine.gpu, engine.bindings
        gpu, step = engine.gpu, engine.step

        def bind(port: TensorSpec) -> Binding:
            return Binding(gpu, port, step.held[port.name], port.name in engine.on_host)

        self.inputs, self.outputs = list(map(bind, step.inputs)), list(map(bind, step.outputs))
        ports = {binding.name: binding for binding in (*self.inputs, *self.outputs)}
        self._results = [ports[port.name] for port in step.results]
        self._delivered = [*self._results, ports[STATUS]] if STATUS in ports else self._results
        self._has_host_outputs = any(binding.on_host for binding in self.outputs)
        self._guards = GuardRunner(gpu, step.guards, [*ports.values()], self._results)
        self._allocator = _allocator(self._bindings.trt, {b.name: b for b in self.outputs})
        self.in_flight: deque[Completion] = deque()  # oldest first
        self._last_stream: Any = None
        self._invariants: dict[str, int | None] = {}  # of a loop, with where each has been copied
        with gpu:
            self.contexts = ContextCache(engine)
        gpu.when_dropped(self, _wait_for_all, self.in_flight)

    def device_bytes(self) -> int:
        """Return the GPU memory of the activations, and of the buffers at their present size."""
        buffers = sum(binding.device_bytes() for binding in (*self.inputs, *self.outputs))
        return self.contexts.activations.size + buffers

    def is_idle(self, stream: Any = None) -> bool:
        """Say whether a call on `stream` would have no work of another stream to wait for."""
        in_flight = self.in_flight
        while in_flight and in_flight[0].poll():
            in_flight.popleft()
        return not in_flight or (stream is not None and stream == self._last_stream)

    def wait(self) -> None:
        """Wait for the calls that returned before the GPU had finished."""
        with self.gpu:
            _wait_for_all(self.in_flight)

    def profile(self, report: Callable[[str, float], None] | None) -> None:
        """From now on, enqueue each run and `report` its layers' milliseconds. None stops that."""
        trt = self._bindings.trt

        class Profiler(trt.IProfiler):  # type: ignore[misc, name-defined]
            def report_layer_time(self, layer: str, ms: float) -> None:
                assert report is not None
                report(layer, ms)

        self.wait()
        with self.gpu:
            self.contexts.set_profiler(Profiler() if report else None)

    @contextlib.contextmanager
    def iterating(self, invariants: Iterable[str]) -> Iterator[None]:
        """Copy these inputs in only once, and give results that the next call overwrites."""
        for binding in self.outputs:
            binding.lends = True
        self._invariants = dict.fromkeys(invariants)
        try:
            yield
        finally:
            self._invariants = {}

    def launch(
        self,
        arrays: Mapping[str, Any],
        key: Key,
        stream: Any,
        on_device: Container[str],
        spoil: bool = False,
    ) -> EngineCall:
        """Start a call, which reads `arrays` until it is done. Results not `on_device` go to host.

        With `spoil`, a guard's failure also ruins the results, for a caller who may never ask.
        """
        feeds = [arrays[binding.name] for binding in self.inputs]
        if queued := not self.is_idle():
            if len(self.in_flight) >= MAX_IN_FLIGHT:
                self.in_flight[0].synchronize()
            if stream is not self._last_stream:
                self.in_flight[-1].order_before(stream)
        context = self.contexts.graphs.get(key)
        executable = context and context.graph and context.graph.executable
        if context is None or executable is None:
            context = self._plain_context(key, feeds)
        completion, in_use = Completion(self.gpu), list[Any](feeds)
        device_results, host_results = {}, []
        try:
            narrowed = self._load(context, feeds, stream, in_use, queued)
            if executable is None:
                self._enqueue(context, stream)
            else:
                ok(self.gpu.cu.cuGraphLaunch(executable, stream))
            flags = [f for data in feeds if type(data) is DeviceArray for f in data.guard_flags]
            if self._guards.guards:
                flags.append(self._guards.scan(context, stream, spoil))
            for binding in self._delivered:
                name = binding.name
                place = context.addresses[name], context.shapes[name], stream
                if name in on_device and not binding.on_host:
                    device_results[name] = binding.to_device(*place, completion)
                else:
                    host_results.append((binding, binding.to_host(*place)))
            completion.record(stream, (in_use, host_results))
            self.in_flight.append(completion)
            context.last_call, self._last_stream = completion, stream
        except BaseException:
            self.gpu.cu.cuStreamSynchronize(stream)  # since no completion protects its memory
            raise
        call = EngineCall(self.engine.step, completion, tuple(flags), device_results, host_results)
        self.engine.statistics.count(key)
        if narrowed or self._has_host_outputs:  # which the next call would overwrite
            completion.synchronize()
            for binding in narrowed:
                if binding.overflowed():
                    raise binding.port.overflow()
            call.results()
        if executable is None:
            self.contexts.consider_capture(context)
        return call

    def _load(
        self, context: CachedContext, feeds: list[Any], stream: Any, in_use: list[Any], queued: bool
    ) -> list[Binding]:
        """Copy the inputs in, and return those whose int64 values the GPU is checking."""
        narrowed = []
        for binding, data in zip(self.inputs, feeds, strict=True):
            address = context.addresses[binding.name]
            if binding.name in self._invariants:
                if self._invariants[binding.name] == address:
                    continue
                self._invariants[binding.name] = address
            if isinstance(data, DeviceArray):
                if binding.load_device(data, address, stream):
                    narrowed.append(binding)
            elif not binding.on_host:
                binding.load_host(data, address, stream, in_use, queued)
        return narrowed

    def _enqueue(self, context: CachedContext, stream: Any) -> None:
        start = time.perf_counter()
        if not context.raw.execute_async_v3(int(stream)):
            context.key = None
            raise self._bindings.failure("the engine failed to run")
        assert context.key is not None
        self.engine.statistics.time_enqueue(context.key, time.perf_counter() - start)
        context.enqueues += 1
        if self._allocator.shapes:  # which each call decides
            context.shapes.update(self._allocator.shapes)
            context.scans = context.spoilers = None
        context.addresses.update(self._allocator.addresses)

    def _plain_context(self, key: Key, feeds: list[Any]) -> CachedContext:
        """Return the context that has no graph, set up for these inputs."""
        shapes = {b.name: data.shape for b, data in zip(self.inputs, feeds, strict=True)}
        profile, plain = self.engine.nearest_profile(shapes), self.contexts.plain
        if plain[profile].key != key:
            raw = self.contexts.release_plain(profile)
            context = CachedContext(raw, profile, key, shapes=shapes)
            self._bind_inputs(context, feeds)
            self._bind_outputs(context)
            plain[profile] = context
        return plain[profile]

    def _bind_inputs(self, context: CachedContext, feeds: list[Any]) -> None:
        for binding, data in zip(self.inputs, feeds, strict=True):
            name, raw = binding.name, context.raw
            if binding.on_host:
                context.shape_tensors.append(binding.shape_tensor(data))
                address = context.shape_tensors[-1].ctypes.data
            else:
                address = binding.reserve(math.prod(data.shape) * binding.engine_dtype.itemsize)
            if not (
                raw.set_input_shape(name, data.shape) and raw.set_tensor_address(name, address)
            ):
                raise self._bindings.failure(f'the engine rejects the input "{name}"')
            context.addresses[name] = address

    def _bind_outputs(self, context: CachedContext) -> None:
        for binding in self.outputs:
            name, shape = binding.name, context.raw.get_tensor_shape(binding.name)
            if shape.__len__() < 0:
                shapes = ", ".join(f"{b.name}={context.shapes[b.name]}" for b in self.inputs)
                raise self._bindings.failure(
                    f"the model cannot run on inputs of these shapes: {shapes}"
                )
            if -1 in (sizes := tuple(shape)):  # the data decides, so TensorRT asks for memory
                self.contexts.capturable = False
                context.raw.set_output_allocator(name, self._allocator)
                context.addresses[name] = 0
                continue
            address = binding.reserve(math.prod(sizes) * binding.engine_dtype.itemsize)
            context.shapes[name], context.addresses[name] = sizes, address
            context.raw.set_tensor_address(name, address)


def _wait_for_all(in_flight: deque[Completion]) -> None:
    while in_flight:
        in_flight.popleft().synchronize()


def _allocator(trt: Any, bindings: dict[str, Binding]) -> Any:
    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)
            self.shapes: dict[str, tuple[int, ...]] = {}
            self.addresses: dict[str, int] = {}

        def reallocate_output(self, name: str, memory: int, size: int, *_: Any) -> int:
            self.addresses[name] = bindings[name].reserve(size)
            return self.addresses[name]

        reallocate_output_async = reallocate_output

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shapes[name] = tuple(shape)

    return Allocator()
