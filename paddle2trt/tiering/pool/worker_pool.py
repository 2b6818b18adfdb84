"""The threads that keep this process's workers, and give them the builds that models need."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from paddle2trt.tiering import log, spill
from paddle2trt.tiering.engines import QUICK, TUNED
from paddle2trt.tiering.launch import LAUNCH
from paddle2trt.tiering.pool.forkserver import SERVER
from paddle2trt.tiering.pool.messages import Failure, Retry, Start
from paddle2trt.tiering.pool.pauses import Pauses
from paddle2trt.tiering.pool.process import POLL_SECONDS, CancelledError, Worker, WorkerError
from paddle2trt_compiler.builder.lock import BuildLock
from paddle2trt_runtime import threads
from paddle2trt_runtime.gpu import libraries

if TYPE_CHECKING:
    from paddle2trt.tiering.dispatcher import Dispatcher

Result = TypeVar("Result")

MAX_WORKERS = 6
IDLE_SECONDS = 90
START_SECONDS = 600
BUILD_SECONDS = {QUICK: 1800, TUNED: 4 * 3600}
EXIT_SECONDS = 10


@dataclass(frozen=True)
class BuildTask:
    dispatcher: Dispatcher
    tier: str
    lock: BuildLock


class WorkerSlot:
    """The place of one worker. Only the slot's thread changes it."""

    def __init__(self) -> None:
        self.worker: Worker | None = None
        self.task: BuildTask | None = None
        self.used = time.monotonic()
        self.woken = threads.Event()

    def is_warm_for(self, dispatcher: Dispatcher) -> bool:
        worker = self.worker
        return worker is not None and worker.code == dispatcher.store.installation.digest

    def has_work(self) -> bool:
        """Say whether its thread needs the GIL, and is not waiting for the worker."""
        worker = self.worker
        return self.task is not None and worker is not None and not worker.is_awaited

    def stop_worker(self) -> None:
        worker, self.worker = self.worker, None
        if worker is not None:
            worker.stop()


class WorkerPool:
    """Builds run side by side. Quick ones begin first, and tuned ones take up to half the slots."""

    def __init__(self) -> None:
        count = max(1, min(MAX_WORKERS, len(os.sched_getaffinity(0)) // 2))
        self.slots = [WorkerSlot() for _ in range(count)]
        self._tuners, self._pauses = max(1, count // 2), Pauses()
        self.models: list[Dispatcher] = []  # those with builds ahead of them
        self._arrivals: deque[Dispatcher] = deque()
        self._lock, self._closed = threads.Lock(), False
        SERVER.prepare()
        self._ends = [threads.start(self._serve, slot) for slot in self.slots]

    def schedule(self, dispatcher: Dispatcher) -> None:
        """Have the threads look at what a model needs. This takes no lock that they hold long."""
        if not self._closed:
            self._arrivals.append(dispatcher)
            self._wake()

    def _wake(self) -> None:
        for slot in self.slots:
            slot.woken.set()

    def give_way(self) -> None:
        """Pause the calling thread after a call on Paddle, if there are builds."""
        if self.models or self._arrivals:
            self._pauses.pause(lambda: any(slot.has_work() for slot in self.slots))

    def is_quiet(self) -> bool:
        """Say whether no build of this process is using the GPU."""
        return not self._tasks()

    def is_building(self, dispatcher: Dispatcher) -> bool:
        with self._lock:
            return not self._closed and (
                self._has_task(dispatcher) or _has_builds_ahead(dispatcher)
            )

    def _has_task(self, dispatcher: Dispatcher) -> bool:
        return dispatcher.is_called and any(task.dispatcher is dispatcher for task in self._tasks())

    def _tasks(self) -> list[BuildTask]:
        return [task for slot in self.slots if (task := slot.task)]

    def _serve(self, slot: WorkerSlot) -> None:
        while not self._closed:
            slot.woken.wait(0)
            if slot.worker and (not slot.worker.is_alive() or self._is_needless(slot)):
                slot.stop_worker()
                self._wake()
            with self._lock:
                slot.task = self._choose(slot)
            if slot.task is None:
                slot.woken.wait(POLL_SECONDS if self.models else 1 if slot.worker else None)
                continue
            self._wake()
            _guarded(slot.task.dispatcher, self._attempt, slot, slot.task)
            slot.task.lock.release()
            slot.task, slot.used = None, time.monotonic()
            self._wake()
        slot.stop_worker()

    def _is_needless(self, slot: WorkerSlot) -> bool:
        """While a worker is tuning, one other stays ready for a quick build."""
        if time.monotonic() - slot.used < IDLE_SECONDS:
            return False
        spare = any(other.worker and not other.task for other in self.slots if other is not slot)
        return spare or not self._tasks()

    def _update_models(self) -> None:
        models = list(self.models)
        while self._arrivals:
            models.append(self._arrivals.popleft())
        self.models = [
            dispatcher
            for dispatcher in dict.fromkeys(models)
            if dispatcher.wants_worker
            or _has_builds_ahead(dispatcher)
            or self._has_task(dispatcher)
        ]

    def _urgent(self) -> list[Dispatcher]:
        return [one for one in self.models if _guarded(one, one.builds.needs_quick)]

    def _choose(self, slot: WorkerSlot) -> BuildTask | None:
        self._update_models()
        tasks, idle = self._tasks(), [other for other in self.slots if not other.task]
        urgent = self._urgent()
        wanted = [(dispatcher, QUICK) for dispatcher in urgent]
        if not wanted and sum(task.tier == TUNED for task in tasks) < self._tuners:
            wanted = [
                (dispatcher, TUNED)
                for dispatcher in self.models
                if _guarded(dispatcher, dispatcher.builds.ready_to_tune)
            ]
        # A worker that is starting for a model which needs no build is ready before a new one.
        unclaimed = sum(task.tier == QUICK and task.dispatcher not in urgent for task in tasks)
        for dispatcher, tier in wanted:
            best = max(idle, key=lambda other: (other.is_warm_for(dispatcher), other is slot))
            if unclaimed and not (best.is_warm_for(dispatcher) or self._is_on(dispatcher, tier)):
                unclaimed -= 1
            elif best is slot and (task := self._start_task(dispatcher, tier)):
                spare = any(other.worker for other in idle if other is not slot)
                dispatcher.wants_worker = tier == TUNED and not (spare or dispatcher.builds.waiters)
                return task
        for dispatcher in self.models:
            if dispatcher.wants_worker and (slot.worker is None or all(one.worker for one in idle)):
                dispatcher.wants_worker = False
                if slot.worker is None and (task := self._start_task(dispatcher, QUICK)):
                    return task
        return None

    def _is_on(self, dispatcher: Dispatcher, tier: str) -> bool:
        return any(task.dispatcher is dispatcher and task.tier == tier for task in self._tasks())

    def _start_task(self, dispatcher: Dispatcher, tier: str) -> BuildTask | None:
        if self._is_on(dispatcher, tier):
            return None
        lock = _guarded(dispatcher, dispatcher.store.try_lock, tier)
        return BuildTask(dispatcher, tier, lock) if lock else None

    def _attempt(self, slot: WorkerSlot, task: BuildTask) -> None:
        try:
            self._build(slot, task.dispatcher, task.tier)
        except CancelledError:
            log.info(f"{task.dispatcher.source.title}: the {task.tier} build makes way")
            slot.stop_worker()
        except Exception as error:
            try:
                if not self._closed:
                    is_lost = isinstance(error, WorkerError)
                    retry = Retry.TRANSIENT if is_lost else Retry.LESS_HEADROOM
                    task.dispatcher.builds.fail(task.tier, Failure(log.explain(error), retry))
            finally:
                slot.stop_worker()

    def _build(self, slot: WorkerSlot, dispatcher: Dispatcher, tier: str) -> None:
        if (
            dispatcher.is_called
            and dispatcher.builds.load_stored()
            and not dispatcher.builds.needs(tier)
        ):
            return  # another process has built it
        if not slot.is_warm_for(dispatcher):
            slot.stop_worker()
        worker = slot.worker = slot.worker or Worker(dispatcher.store.installation)
        options = dispatcher.options
        worker.send(Start(options.trt_version, options.device, options.gpu, libraries.installed()))
        reply = worker.reply(START_SECONDS, lambda: self._closed)
        # The job is made only now, from all the calls that came while the builder started.
        must_yield = partial(self._must_yield, dispatcher, tier)
        if reply is None and not must_yield() and (job := dispatcher.builds.job(tier)):
            log.info(f"{dispatcher.source.title}: the {tier} build begins")
            log.announce(f"{dispatcher.source.title}: building a {tier} engine in the background")
            worker.send(replace(job, builders=len(self.slots) if tier == QUICK else self._tuners))
            spill.release(job.source)
            refusal = dispatcher.start_cuda()
            reply = refusal or worker.reply(BUILD_SECONDS[tier], must_yield)
        if isinstance(reply, Failure):
            dispatcher.builds.fail(tier, reply)
            if not reply.spares_worker:
                slot.stop_worker()
        elif reply is not None:
            dispatcher.builds.adopt(tier, reply)

    def _must_yield(self, dispatcher: Dispatcher, tier: str) -> bool:
        """A tuned build ends once its range is outgrown, or a quick build finds no free slot."""
        if self._closed or tier == QUICK:
            return self._closed
        with self._lock:
            self._update_models()
            urgent = self._urgent()
            tuning = sum(task.tier == TUNED for task in self._tasks())
            return dispatcher in urgent or len(urgent) > len(self.slots) - tuning

    def close(self) -> None:
        """End the workers, and the threads, which must not be inside CUDA when Python ends."""
        interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
        try:
            if LAUNCH and LAUNCH.wait and not interrupted:
                # The application's signal handlers still run, and may raise either.
                with contextlib.suppress(KeyboardInterrupt, SystemExit):
                    self._await_builds()
        finally:
            self._closed = True
            self._wake()
            for worker in filter(None, [slot.worker for slot in self.slots]):
                worker.kill()
            deadline = time.monotonic() + EXIT_SECONDS
            while self._ends:
                self._ends.pop().wait(deadline - time.monotonic())

    def _await_builds(self) -> None:
        with self._lock:
            self._update_models()
        for dispatcher in self.models:
            dispatcher.wait(None)


def _guarded(dispatcher: Dispatcher, function: Callable[..., Result], *args: Any) -> Result | None:
    """An exception ends the builds of that model, and not the thread that all models need."""
    try:
        return function(*args)
    except Exception as error:
        dispatcher.builds.abandon(log.explain(error))
        return None


def _has_builds_ahead(dispatcher: Dispatcher) -> bool:
    return bool(_guarded(dispatcher, dispatcher.builds.has_builds_ahead))


_pools: list[WorkerPool] = []
_starting = threads.Lock()


def get_pool() -> WorkerPool:
    if not _pools:
        with _starting:
            if not _pools:
                _pools.append(WorkerPool())
                _close_with_multiprocessing()
    return _pools[0]


def _close() -> None:
    for one in _pools:
        one.close()


def _close_with_multiprocessing() -> None:
    """Its forked processes end without running `atexit`."""
    if "multiprocessing.util" in sys.modules:
        from multiprocessing import parent_process, util

        if parent_process():
            util.Finalize(None, _close, exitpriority=0)


def _after_fork() -> None:
    """The workers stay the parent's, and the child starts a pool when it needs one."""
    global _starting
    _starting = threads.Lock()
    _pools.clear()


atexit.register(_close)
os.register_at_fork(after_in_child=_after_fork)
