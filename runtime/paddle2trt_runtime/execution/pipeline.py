"""Running a model, from the user's feeds to the outputs."""

from __future__ import annotations

import contextlib
import gc
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from paddle2trt_runtime import workers
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error, require_linux
from paddle2trt_runtime.execution.engine import Engine, Key
from paddle2trt_runtime.execution.engine_runner import EngineCall
from paddle2trt_runtime.execution.feeds import read_feeds
from paddle2trt_runtime.execution.reference import OnReference
from paddle2trt_runtime.execution.slots import SlotPool, Step
from paddle2trt_runtime.execution.steps import deliver, device_tensors, run_steps, to_host
from paddle2trt_runtime.format.model import EngineStep, Model, PaddleStep
from paddle2trt_runtime.gpu import graphs, tensorrt_plugins
from paddle2trt_runtime.gpu.cuda import Gpu, check_process, get_gpu, is_before_ampere
from paddle2trt_runtime.gpu.libraries import Library, bindings_for, installed
from paddle2trt_runtime.gpu.pinned_pool import is_input_array
from paddle2trt_runtime.install_hints import DOCTOR

Collect = Callable[[bool], list[Any]]  # gives a started call's outputs; the argument is `wait`


class Call:
    """A call that `submit` has started. Dropping it drops its results."""

    def __init__(self, start: workers.Job[Collect]) -> None:
        self._start = start

    def result(self, *, wait: bool = True) -> list[Any]:
        """Return the outputs as `run` would, or raise the call's error.

        With `wait=False`, outputs on the GPU may be returned before they are done, so that they
        can be fed to another model at once. Their guards then report at the first wait.
        """
        return self._start.result()(wait)


class Pipeline:
    """A model that is loaded on a GPU or on the reference device."""

    def __init__(self, model: Model, gpu: int, origin: str = "the model") -> None:
        require_linux()
        self.model, self.closed = model, False
        self.gpu: Gpu | None = None
        if model.device == "cuda":
            self._library = _library(model.built_with, origin)
            self.gpu = get_gpu(gpu)
            _check_gpu(model.built_with, self.gpu, origin)
        for kernel in map(tensorrt_plugins.find, model.built_with.get("kernels", ())):
            if self.gpu is not None:
                tensorrt_plugins.register(kernel, bindings_for(self._library))
        self.steps = [self._load(step) for step in model.steps]
        self.slots = SlotPool(self.steps, self.gpu)
        read = (p if isinstance(p, str) else p.name for step in model.steps for p in step.inputs)
        self._required = {*read, *model.outputs}
        engines = (step for step in model.steps if isinstance(step, EngineStep))
        self._floors = [floor for step in engines for floor in step.floors]
        self._device_tensors = device_tensors(self.steps)
        self._uses_paddle = any(isinstance(step, PaddleStep) for step in model.steps)
        # A model that is one engine, which gives each output once, needs no wait inside its slot.
        self._engine: Engine | None = None
        if len(self.steps) == 1 and isinstance(engine := self.steps[0], Engine):
            made = {port.name for port in engine.step.results} - engine.on_host
            if sorted(made) == sorted(model.outputs):
                self._engine = engine

    def _load(self, step: EngineStep | PaddleStep) -> Step:
        if isinstance(step, PaddleStep):
            from paddle2trt_runtime.fallback.step import OnPaddle

            return OnPaddle(step, self.gpu)
        if self.gpu is None:
            return OnReference(step, self.model.report["trt_version"])
        return Engine(step, bindings_for(self._library), self.gpu)

    def input_array(self, name: str, shape: Sequence[int]) -> Array:
        """Return an uninitialized array for an input, which a call sends to the GPU as it is.

        It is pinned while the pool has room, and its memory returns there when it is dropped.
        """
        port = next((port for port in self.model.inputs if port.name == name), None)
        if port is None:
            names = ", ".join(port.name for port in self.model.inputs)
            raise Error(f'the model has no input "{name}". Its inputs are: {names}.')
        dtype = np.dtype(port.dtype)
        port.check(dtype, tuple(shape))
        if self.gpu is None:
            return np.empty(shape, dtype)
        check_process()
        return self.gpu.pinned.empty(shape, dtype, is_input=True)

    def run(
        self, feeds: Mapping[str, Any], stream: Any = None, on_device: bool = False
    ) -> list[Any]:
        """Do what `Compiled.run` describes."""
        handle = None if stream is None else _stream_handle(stream)
        arrays, engine = self._read(feeds, handle, on_device), self._engine
        wait = handle is None or not on_device or len(self.steps) > 1
        if not wait:
            self._copy_host_arrays(arrays, keep_input_arrays=False)
        if engine is None:
            return self._run_steps(arrays, handle, on_device, wait)
        with engine.gpu:
            call = self._launch(arrays, engine.key(arrays), handle, on_device, spoil=not wait)
            results = call.results(wait)
        return [results[name] for name in self.model.outputs]

    def submit(self, feeds: Mapping[str, Any], on_device: bool = False) -> Call:
        """Do what `Compiled.submit` describes."""
        arrays, engine = self._read(feeds, None, on_device), self._engine
        if self.gpu is None or self._uses_paddle:  # Paddle is only run in the application's threads
            return Call(workers.Job(partial(self._start, arrays, on_device)).run())
        self._copy_host_arrays(arrays, keep_input_arrays=True)
        start = partial(self._start, arrays, on_device)
        if engine is not None:
            # A graph is launched faster than a thread wakes. An enqueue takes milliseconds, without
            # the GIL, so it goes to a thread, unless only this one could capture its shape.
            key = engine.key(arrays)
            recurs = key in engine.statistics.counts
            only_here = recurs and graphs.needs_sole_thread() and graphs.may_capture()
            if only_here or self.slots.has_graph(key):
                return Call(workers.Job(start).run())
        return Call(workers.launchers.submit(start))

    def close(self) -> None:
        """Free the engines and their buffers, after the calls that are under way."""
        if self.closed:
            return
        if self.gpu is not None:
            check_process()
            workers.launchers.drain()
        self.closed = True
        self.slots.empty()
        self.steps, self._engine = [], None
        gc.collect()  # TensorRT's callbacks hold the buffers in cycles

    def _check_open(self) -> None:
        if self.closed:
            raise Error("the model is closed. Load or compile it again.")

    def _read(self, feeds: Mapping[str, Any], stream: Any, on_device: bool) -> dict[str, Any]:
        if self.gpu is not None:
            check_process()
        elif on_device or stream is not None:
            raise Error(
                'stream= and on_device= need device="cuda", and this is the reference device'
            )
        self._check_open()
        stream = self.slots.input_stream if stream is None else stream
        arrays = read_feeds(feeds, self.model.inputs, self._required, self.gpu, stream)
        for floor in self._floors:
            floor.check(to_host(arrays[floor.port], stream))
        return arrays

    def _copy_host_arrays(self, arrays: dict[str, Any], keep_input_arrays: bool) -> None:
        """Let the caller change its arrays while the call is under way."""
        assert self.gpu is not None
        for name, data in arrays.items():
            if isinstance(data, np.ndarray) and not (keep_input_arrays and is_input_array(data)):
                arrays[name] = self.gpu.pinned.copy(data, data.dtype)

    def _start(self, arrays: dict[str, Any], on_device: bool) -> Collect:
        engine, names = self._engine, self.model.outputs
        if engine is None:
            outputs = self._run_steps(arrays, None, on_device, wait=True)
            return lambda _: list(outputs)
        gpu = engine.gpu
        with gpu:
            call = self._launch(arrays, engine.key(arrays), None, on_device, spoil=on_device)

        def collect(wait: bool) -> list[Any]:
            check_process()
            with gpu:
                results = call.results(wait)
            return [results[name] for name in names]

        return collect

    def _launch(
        self, arrays: dict[str, Any], key: Key, stream: Any, on_device: bool, spoil: bool
    ) -> EngineCall:
        start = time.perf_counter()
        slot = self.slots.take(key, stream)
        contended = slot.was_contended
        try:
            self._check_open()
            stream = slot.stream if stream is None else stream
            on_gpu = self.model.outputs if on_device else ()
            call: EngineCall = slot.runners[0].launch(arrays, key, stream, on_gpu, spoil)
        finally:
            slot.lock.release()
        if contended:
            self.slots.count_wait(time.perf_counter() - start)
            call.on_wait = self.slots.count_wait
        return call

    def _run_steps(
        self, arrays: dict[str, Any], stream: Any, on_device: bool, wait: bool
    ) -> list[Any]:
        model, outputs, target = self.model, [], self.gpu if on_device else None
        start = time.perf_counter()
        with self.gpu or contextlib.nullcontext():
            slot = self.slots.take()
        contended = slot.was_contended
        try:
            self._check_open()
            stream = slot.stream if stream is None else stream
            on_gpu = self._device_tensors.union(model.outputs if on_device else ())
            fresh = run_steps(model, slot.runners, arrays, stream, on_gpu, wait)
            for name in model.outputs:  # any that is not fresh is an input, a constant or a repeat
                data = arrays.get(name, model.constants.get(name))
                outputs.append(deliver(data, name in fresh, target, stream))
                fresh.discard(name)
        finally:
            slot.lock.release()
        if contended:
            self.slots.count_wait(time.perf_counter() - start)
        return outputs


def _stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    base = getattr(stream, "stream_base", stream)  # Paddle's wrapper
    try:
        return int(getattr(base, "cuda_stream", getattr(base, "ptr", base)))
    except (TypeError, ValueError) as error:
        raise Error(
            f"stream is {stream!r}. Give a CUDA stream, or its handle as an int."
        ) from error


def _library(built_with: dict[str, Any], origin: str) -> Library:
    libraries = installed()
    for library in libraries:
        if library.loads(built_with["module"], built_with["release"]):
            return library
    raise Error(
        f"{origin} was built with another TensorRT: {built_with['title']}, where "
        f"{' and '.join(map(str, libraries)) or 'none'} is installed.\n"
        f"Install that version, or compile the model again here. {DOCTOR}"
    )


def _check_gpu(built_with: dict[str, Any], gpu: Gpu, origin: str) -> None:
    if built_with["capability"] is None and is_before_ampere(gpu):
        raise Error(
            f"{origin} was built for Ampere and later GPUs, where this is {gpu.name} "
            f"({gpu.capability}).\nCompile the model again on this GPU."
        )
    if built_with["capability"] not in (None, gpu.capability):
        raise Error(
            f"{origin} was built for another GPU: {built_with['gpu']} (compute capability "
            f"{built_with['capability']}), where this is {gpu.name} ({gpu.capability}).\n"
            "Compile the model again on this GPU."
        )
