"""What lets calls to one model run at once: each is started in a slot, and they share weights."""

from __future__ import annotations

import itertools
import logging
import threading
import time
from collections.abc import Sequence
from typing import Any

from paddle2trt_runtime import threads, workers
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.execution import stalls
from paddle2trt_runtime.execution.engine import Engine, Key
from paddle2trt_runtime.execution.engine_runner import EngineRunner
from paddle2trt_runtime.gpu import graphs
from paddle2trt_runtime.gpu.cuda import Gpu

Step = Any  # an `Engine`, or something that runs by itself: on Paddle or on the reference device
MAX_SLOTS = 4  # more help graph replays from as many threads, but making each stalls every caller
SHARE = 4  # one more slot may take this fraction of the GPU's free memory: a quarter
RETRY_SECONDS = 1.0  # after there was no memory for one more

logger = logging.getLogger(__name__)


class ExecutionSlot:
    """A stream, and a runner for each step. A thread holds `lock` while it starts a call."""

    def __init__(self, steps: Sequence[Step], gpu: Gpu | None) -> None:
        self.runners = [EngineRunner(step) if isinstance(step, Engine) else step for step in steps]
        self._engines = [runner for runner in self.runners if isinstance(runner, EngineRunner)]
        self.stream = gpu.stream_for(self) if gpu else None
        # Under gevent, a step on Paddle may yield to another greenlet, which must then yield back.
        self.lock = threads.Lock() if self._engines == self.runners else threading.Lock()
        self.was_contended = False  # whether one more slot would have spared the holder a wait

    def device_bytes(self) -> int:
        return sum(runner.device_bytes() for runner in self._engines)

    def has_graph(self, key: Key | None) -> bool:
        return any(key in runner.contexts.graphs for runner in self._engines)

    def has_shape(self, key: Key | None) -> bool:
        return any(one.key == key for runner in self._engines for one in runner.contexts.plain)

    def can_add_graph(self) -> bool:
        caches = (runner.contexts for runner in self._engines)
        return all(cache.has_room() and cache.can_capture() for cache in caches)

    def calls_in_flight(self) -> int:
        return sum(len(runner.in_flight) for runner in self._engines)

    def take_if_idle(self, stream: Any) -> bool:
        if not self.lock.acquire(blocking=False):
            return False
        idle = False
        try:
            idle = all(runner.is_idle(stream) for runner in self._engines)
        finally:
            if idle:
                self.was_contended = False
            else:
                self.lock.release()
        return idle

    def empty(self) -> None:
        """Drop the runners, once the last call in this slot is done."""
        with self.lock:
            for runner in self._engines:
                runner.wait()
            self.runners, self._engines = [], []


class SlotPool:
    """A call goes to a slot that has its CUDA graph, so that all threads share the graphs.

    When calls find every slot busy, they queue in one. Adding another stalls every caller, so a
    background thread does that only once they have waited about as long as it will cost them.
    """

    def __init__(self, steps: Sequence[Step], gpu: Gpu | None) -> None:
        self._steps, self._gpu = steps, gpu
        self.all = [ExecutionSlot(steps, gpu)]
        # Other frameworks' tensors are taken over on this stream, before a slot is chosen. With
        # several slots it is none of theirs, or every such call would wait for that slot's work.
        self.input_stream = self.all[0].stream
        self._turns = itertools.count()
        self._waited = 0.0  # seconds, since the last slot was added
        self._growing, self._retry_at, self._closed = threads.Lock(), 0.0, False

    def has_graph(self, key: Key) -> bool:
        return any(slot.has_graph(key) for slot in self.all)

    def take(self, key: Key | None = None, stream: Any = None) -> ExecutionSlot:
        """Return a locked slot for a call on `stream`, or else on the slot's own.

        `key` is that of a model with one engine. The GPU's context must be current.
        """
        slots = self.all
        if len(slots) == 1 and slots[0].take_if_idle(stream):
            return slots[0]
        if owners := [slot for slot in slots if slot.has_graph(key)]:
            if slot := _first_idle(owners, stream):
                return slot
            if not graphs.may_capture():
                return self._queue_in(owners, contended=False)
            # In another slot, the shape is enqueued until it has earned a graph there too.
            others = [slot for slot in slots if slot not in owners]
            usable = [slot for slot in others if slot.can_add_graph()]
            return _first_idle(usable, stream) or self._queue_in(owners, usable == others)
        if key is not None:
            slots = sorted(slots, key=lambda slot: not slot.has_shape(key))
        if slot := _first_idle(slots, stream):
            return slot
        if self._gpu is None:  # a slot then holds nothing of its own
            self.all = [*self.all, ExecutionSlot(self._steps, None)]
        return self._queue_in(self.all, contended=self._gpu is not None)

    def _queue_in(self, slots: list[ExecutionSlot], contended: bool) -> ExecutionSlot:
        for slot in sorted(slots, key=ExecutionSlot.calls_in_flight):
            if slot.lock.acquire(blocking=False):
                break
        else:
            slot = slots[next(self._turns) % len(slots)]
            slot.lock.acquire()
        slot.was_contended = contended
        return slot

    def count_wait(self, seconds: float) -> None:
        """Note a caller's time in a contended call, and add a slot if one is due."""
        if len(self.all) >= MAX_SLOTS or time.monotonic() < self._retry_at:
            return
        engines = [step for step in self._steps if isinstance(step, Engine)]
        cost = sum(len(engine.opts) * engine.statistics.context_seconds for engine in engines)
        # About half of it was the call's own work. One long wait may have been a stall itself.
        self._waited += min(seconds, cost) / 2
        if self._waited < cost * len(self.all) or not self._growing.acquire(blocking=False):
            return
        if stalls.budget.spend_on_slot(cost):
            workers.background.submit(self._add_slot)
        else:
            self._growing.release()

    def _add_slot(self) -> None:
        assert self._gpu is not None
        try:
            if self._closed or len(self.all) >= MAX_SLOTS:
                return
            if SHARE * max(slot.device_bytes() for slot in self.all) > self._gpu.free_memory():
                raise Error("too little GPU memory is free")
            slot = ExecutionSlot(self._steps, self._gpu)
            if len(self.all) == 1:
                self.input_stream = self._gpu.stream_for(self)
            self.all = [*self.all, slot]
        except Error as error:  # another program may also take the memory first
            logger.debug("calls share %d slots: %s", len(self.all), error)
            self._retry_at = time.monotonic() + RETRY_SECONDS
        finally:
            self._waited = 0.0
            self._growing.release()

    def empty(self) -> None:
        """Drop all runners, after the calls and the background work that use them."""
        with self._growing:
            self._closed, self._steps = True, []
        for slot in self.all:
            slot.empty()
        if self._gpu is not None:
            workers.background.drain()


def _first_idle(slots: list[ExecutionSlot], stream: Any) -> ExecutionSlot | None:
    return next((slot for slot in slots if slot.take_if_idle(stream)), None)
