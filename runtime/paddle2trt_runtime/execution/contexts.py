"""An engine's execution contexts in one slot, and the choice of the shapes that get CUDA graphs.

A graph depends on the state of the context that it was captured from. So a shape that repeats is
captured in place, which needs no new context, and loses its graph when another shape comes. To keep
its graph, it must keep the context, and a spare must take that one's place. Creating a spare stalls
every thread, so a shape gets one only once its enqueues have taken as long.

A background thread creates the spares. The capture itself, which is like one more enqueue, is done
in a call. Outside of one, it could fail a device synchronization even in a program with one thread,
and the model could be freed under it.
"""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from paddle2trt_runtime import workers
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.execution import stalls
from paddle2trt_runtime.execution.engine import Engine, Key
from paddle2trt_runtime.gpu import graphs
from paddle2trt_runtime.gpu.cuda import Completion, DeviceMemory, ok
from paddle2trt_runtime.gpu.guard_kernels import Launch

MAX_GRAPHS = 32  # of an engine, in all its slots
MIN_GRAPHS = 4  # that a slot may have, however many the others have
CALLS_TO_CAPTURE = 4  # the fewest at one shape; the call before may ask for the spare context
MAX_STREAK = 256  # the most calls in a row that a capture in place waits for

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class CachedContext:
    """TensorRT's execution context `raw`, as it is set up for `key`. A new key gets a new one."""

    raw: Any
    profile: int
    key: Key | None = None
    addresses: dict[str, int] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    shape_tensors: list[Array] = field(default_factory=list)  # which TensorRT reads in place
    graph: graphs.Graph | None = None
    last_call: Completion | None = None
    enqueues: int = 0
    # The guards' launches, which are made when they are first needed.
    scans: list[Launch] | None = None
    spoilers: list[Launch] | None = None

    def release(self) -> Any:
        """Return `raw` once the GPU is done with it, so that it may be changed or destroyed."""
        self.key = None
        if self.last_call is not None:
            self.last_call.synchronize()
        return self.raw


class ContextCache:
    """All of its contexts share one block of activation memory, so their work must not overlap."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._statistics, gpu = engine, engine.statistics, engine.gpu
        self.activations = DeviceMemory(gpu, max(engine.bindings.activation_bytes(engine.raw), 1))
        self._capture_stream = gpu.stream_for(self)
        # For each profile, the context that enqueues whatever has no graph.
        self.plain = [CachedContext(self._create(i), i) for i in range(len(engine.opts))]
        self.graphs: dict[Key, CachedContext] = {}
        self._spares: dict[int, workers.Job[Any]] = {}  # by profile
        self._streak = CALLS_TO_CAPTURE  # the calls in a row that earn a capture in place
        self._profiler: Any = None
        on_host = any(port.name in engine.on_host for port in engine.step.outputs)
        self.capturable = not (on_host or engine.bindings.captures_itself)

    def _create(self, profile: int) -> Any:
        engine, gpu = self._engine, self._engine.gpu
        with gpu.capture_lock, gpu.spare_stream() as stream:
            start = time.perf_counter()
            raw = engine.bindings.create_context(engine.raw, self.activations, profile, stream)
            self._statistics.time_context(time.perf_counter() - start)
            ok(gpu.cu.cuStreamSynchronize(stream))
        return raw

    def set_profiler(self, profiler: Any) -> None:
        """Start again with new contexts that report to `profiler`. The GPU must be idle."""
        self._statistics.graphs -= len(self.graphs)
        self.graphs.clear()
        self.plain = [CachedContext(self._create(i), i) for i in range(len(self.plain))]
        self._profiler = profiler
        for context in self.plain if profiler else ():
            context.raw.profiler = profiler

    def release_plain(self, profile: int) -> Any:
        """Return a profile's plain context for another shape, which ends any graph that it has."""
        context = self.plain[profile]
        key, raw = context.key, context.release()
        if key is not None and context.graph is not None:
            del self.graphs[key]
            context.graph = None
            self._statistics.graphs -= 1
            self._streak = min(2 * self._streak, MAX_STREAK)
        return raw

    def consider_capture(self, context: CachedContext) -> None:
        """Capture the plain context that has just been enqueued, if its shape has earned that."""
        key, profile, statistics = context.key, context.profile, self._statistics
        assert key is not None
        single = profile in self._engine.single_key_profiles  # so no other shape will come
        calls = statistics.counts.get(key, 0)
        if calls < (2 if single else CALLS_TO_CAPTURE - 1) or key in self.graphs:
            return
        paid = not single and statistics.has_paid(key)
        repeats = single or context.enqueues >= self._streak
        if not (paid or repeats) or not self.can_capture() or not graphs.may_capture():
            return
        in_place = not (paid and self._make_room(calls) and self._order_spare(profile))
        if not (repeats if in_place else calls >= CALLS_TO_CAPTURE and self._spares[profile].done):
            return
        lock = self._engine.gpu.capture_lock
        if lock.acquire(blocking=False):  # or else a later call will
            try:
                self._capture(key, context, in_place)
            except Error as error:  # the call itself has run, and later ones need no graph
                logger.info("no CUDA graph was captured for %s: %s", key, error)
                statistics.pause_captures()
            finally:
                lock.release()

    def can_capture(self) -> bool:
        return self.capturable and not self._profiler and not self._statistics.captures_paused()

    def _order_spare(self, profile: int) -> bool:
        """Say whether a spare context exists, or is on its way."""
        seconds = self._statistics.context_seconds
        if profile not in self._spares and stalls.budget.spend_on_graph(seconds):
            self._spares[profile] = workers.background.submit(partial(self._create, profile))
        return profile in self._spares

    def has_room(self) -> bool:
        return len(self.graphs) < MIN_GRAPHS or self._statistics.graphs < MAX_GRAPHS

    def _make_room(self, calls: int) -> bool:
        """Say whether a shape with so many calls may have a graph. A rarer one may lose its own."""
        statistics = self._statistics
        if self.has_room():
            return True
        counts = {
            key: statistics.counts.get(key, 0)
            for key, context in self.graphs.items()
            if context is not self.plain[context.profile]
        }
        rarest = min(counts, key=counts.__getitem__, default=None)
        if rarest is None or calls <= 2 * counts[rarest] + 4:  # or equally rare shapes would churn
            return False
        self.graphs[rarest].release()
        evicted = self.graphs.pop(rarest)
        statistics.graphs -= 1
        self._spares.setdefault(evicted.profile, workers.Job(lambda: evicted.raw).run())
        return True

    def _capture(self, key: Key, context: CachedContext, in_place: bool) -> None:
        profile = context.profile
        spare = None if in_place else self._spares.pop(profile).result()
        raw = context.release()
        if not in_place:
            self.plain[profile] = CachedContext(spare, profile)
            self._statistics.reset_enqueues(key)
        graph = graphs.capture(self._engine.gpu, self._capture_stream, raw.execute_async_v3)
        if graph is None:
            error = self._engine.bindings.failure("the capture failed")
            if in_place:  # a context is not trusted after an enqueue that failed halfway
                self.plain[profile] = CachedContext(self._create(profile), profile)
            raise error
        context.key, context.graph = key, graph
        self.graphs[key] = context
        self._statistics.graphs += 1
