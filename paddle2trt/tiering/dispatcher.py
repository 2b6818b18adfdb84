"""Sending each call of one model to an engine or to Paddle, and noting what the engines lack."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakSet

from paddle2trt.tiering import log, spill, trials
from paddle2trt.tiering.build_policy import BuildPolicy
from paddle2trt.tiering.engine_store import EngineStore
from paddle2trt.tiering.engines import QUICK
from paddle2trt.tiering.history import Signature, accepts, signature_of
from paddle2trt.tiering.leftovers import KEEPER
from paddle2trt.tiering.options import library_for, tuned_level
from paddle2trt.tiering.pool.messages import Failure
from paddle2trt.tiering.pool.worker_pool import get_pool
from paddle2trt.tiering.stats import NO_CALL, NOT_READY, Stats
from paddle2trt_compiler.loader.model import LoadedModel
from paddle2trt_compiler.options import Options
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error, OutOfRangeError
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.gpu import cuda, libraries


class Dispatcher:
    """The application's threads call this. The worker pool's threads call its `builds`.

    `counts_paddle` is off where another dispatcher has counted the calls on Paddle in `stats`. The
    worker that was started for that one then serves this one.
    """

    def __init__(
        self,
        source: LoadedModel,
        options: Options,
        store: EngineStore,
        stats: Stats,
        counts_paddle: bool = True,
    ) -> None:
        self.source, self.options, self.store, self.stats = source, options, store, stats
        self._counts_paddle = counts_paddle
        spill.spill(source)
        self.builds = BuildPolicy(source, options, store, stats)
        self.engines, self.sampler = self.builds.engines, self.builds.sampler
        self.is_called = self.wants_worker = False
        _all.add(self)
        stats.update(reason=NO_CALL)
        if counts_paddle and not store.is_warm():  # a builder takes long to start
            self.wants_worker = True
            get_pool().schedule(self)
        if options.device == "cuda":
            _import_libraries(options)

    def on_engine(self, feeds: Mapping[str, Array], on_device: bool = False) -> list[Any] | None:
        """Return the outputs of the best engine that covers the call, if there is one.

        With `on_device`, large outputs may still be on the GPU.
        """
        self.begin()
        if self.engines.trials:  # in a call's own thread, the call cannot disturb the timing
            self.builds.hold_trials(get_pool().is_quiet())
        signature, refusal = signature_of(feeds), None
        for engine in self.engines.loaded:
            if accepts(engine.ports, signature):
                if self.sampler.takes_paddle_call():
                    return None
                try:
                    outputs = engine.run(feeds, on_device)
                except Exception as error:
                    refusal = log.explain(error), isinstance(error, OutOfRangeError)
                    continue
                self.stats.count("tensorrt")
                self.sampler.history.count(signature)
                if self.sampler.takes_engine_call():
                    self._learn(signature, feeds)
                return outputs
        if refusal:
            self._note_refusal(signature, feeds, *refusal)
        return None

    def covers(self, feeds: Mapping[str, Array]) -> bool:
        self.begin()
        return self.engines.covers(signature_of(feeds))

    def may_cover(self, feeds: Mapping[str, Array]) -> bool:
        """Say whether an engine covers the call, or can still be built for it."""
        signature = signature_of(feeds)
        return not self._is_hopeless(signature) or self.engines.covers(signature)

    def _is_hopeless(self, signature: Signature) -> bool:
        return QUICK in self.builds.stopped or signature in self.sampler.declined

    def try_engines(self, feeds: Mapping[str, Array]) -> list[Array] | None:
        """Return an engine's outputs without counting the call, unless the engines refuse it."""
        signature = signature_of(feeds)
        for engine in self.engines.loaded:
            if accepts(engine.ports, signature):
                with contextlib.suppress(Exception):  # `on_engine` reports it
                    return engine.run(feeds)
        return None

    def recall(self, feeds: Mapping[str, Array], outputs: Sequence[Array]) -> None:
        """Ask for an engine for a call that Paddle answered earlier, and that has been counted."""
        if not self.covers(feeds):
            signature = signature_of(feeds)
            self.sampler.history.count(signature)
            self._learn(signature, feeds, outputs=outputs if self.sampler.records_outputs else None)

    def _note_refusal(
        self, signature: Signature, feeds: Mapping[str, Array], cause: str, curable: bool
    ) -> None:
        reason = f"an engine refused a call: {cause.splitlines()[0] if curable else cause}"
        self.stats.update(reason=reason)
        self.stats.warn(f"Paddle answers, since {reason}")
        if curable and self.builds.may_recalibrate():
            self.sampler.history.count(signature)
            self._learn(signature, feeds, refused=True)

    def begin(self) -> None:
        """CUDA starts no sooner than the first call, so that a server can still fork before it."""
        if self.is_called:
            return
        with self.engines.lock:
            if not self.is_called:
                self.stats.update(reason=self.builds.stopped.get(QUICK, NOT_READY))
                try:
                    if self.options.device == "cuda":
                        cuda.check_process()
                    self.builds.load_stored()
                except Error as error:
                    self.builds.fail(QUICK, Failure(str(error)))
                self.is_called = True

    @contextlib.contextmanager
    def on_paddle(
        self, feeds: Mapping[str, Array], outputs: Callable[[], Sequence[Array]] | None = None
    ) -> Iterator[None]:
        """Learn from the call that the body has Paddle answer, unless Paddle refuses it.

        `outputs` returns that call's results on the host, in fetch order. It is called after the
        body, and only if they are needed. Without it, `--worker-python` gives no engine, and
        engines are not timed against a GPU build of Paddle.
        """
        signature = signature_of(feeds)
        refused, start = self.engines.answers(signature), trials.clock()
        try:
            yield
        except Exception as error:
            self.stats.update(reason=f"Paddle itself failed a call: {pir.summary(error)}")
            raise
        has_run = trials.clock() - start >= trials.MIN_PADDLE_SECONDS
        is_covered = self.engines.covers(signature)
        hopeless = self._is_hopeless(signature)
        if is_covered:
            wanted = not refused and self.sampler.takes_engine_call()
            records = wanted or (self.sampler.lacks_outputs() and not hopeless)
        else:
            records = not hopeless
        may_race = has_run and (records or bool(self.engines.trials))
        is_timed = may_race and self._wants_time(signature, outputs)
        keeps_outputs = records and self.sampler.records_outputs
        results = _fetch(outputs) if is_timed or keeps_outputs else None
        seconds = trials.clock() - start
        if is_timed:
            self.engines.paddle_times.add(signature, seconds)
        if self._counts_paddle:
            self.stats.count("paddle")
        if records or (is_covered and not refused):
            self.sampler.history.count(signature)
        if records:
            self._learn(signature, feeds, outputs=results if keeps_outputs else None)
            if not self.engines.covers(signature):
                self.stats.update(reason=self._why_uncovered())
        if not (refused or hopeless) and (records or has_run):
            get_pool().give_way()

    def _wants_time(self, signature: Signature, outputs: object) -> bool:
        """On a GPU, Paddle's call has ended only once its outputs are read."""
        if self.options.device not in trials.TIMED_DEVICES:
            return False
        is_complete = outputs is not None or not pir.paddle().is_compiled_with_cuda()
        return is_complete and self.engines.paddle_times.wants(signature)

    def _why_uncovered(self) -> str:
        if self.engines.known:
            return "a call lay outside the ranges"
        if self.sampler.has_samples() or not self.sampler.needs_real_call:
            return NOT_READY
        return f"{self.sampler.needs_real_call} waits for a call that is not blank"

    def _learn(
        self,
        signature: Signature,
        feeds: Mapping[str, Array],
        refused: bool = False,
        outputs: Sequence[Array] | None = None,
    ) -> None:
        try:
            self.sampler.history.record(signature, feeds, refused, outputs)
            if KEEPER:
                KEEPER.update(self)
            self.builds.note_sample(refused)
            get_pool().schedule(self)
        except (MemoryError, RuntimeError) as error:  # no room for a copy, or for a thread
            self.builds.fail(QUICK, Failure(log.explain(error)))

    def wait(self, timeout: float | None) -> bool:
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        self.builds.waiters.append(None)
        try:
            get_pool().schedule(self)
            while get_pool().is_building(self):
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.02)
            for pause in (0, *[trials.PAUSE_SECONDS] * (trials.MAX_LOSSES - 1)):
                if self.engines.trials and time.monotonic() + pause < deadline:
                    time.sleep(pause)
                    self.builds.hold_trials(get_pool().is_quiet(), at_once=True)
            return True
        finally:
            self.builds.waiters.pop()

    def start_cuda(self) -> Failure | None:
        """Get ready to load an engine, or say why this process cannot, as after some forks."""
        try:
            if self.options.device == "cuda":
                cuda.get_gpu(self.options.gpu)
        except Error as error:
            return Failure(str(error))
        return None

    def after_fork(self) -> None:
        """Start afresh from the cache."""
        self.builds.restart()
        self.is_called = self.wants_worker = False


def sharing_key(source: LoadedModel, options: Options, store: EngineStore) -> tuple[Any, ...]:
    """Return what is equal for the copies of a model that can share one dispatcher."""
    folder = store.cache and store.cache.folder
    return store.key, folder, source.title, options.gpu, tuned_level(options)


def _fetch(outputs: Callable[[], Sequence[Array]] | None) -> Sequence[Array] | None:
    """An output that Paddle cannot copy must not fail a call that never reads it."""
    try:
        return outputs() if outputs else None
    except Exception as error:
        log.info(f"a call's outputs cannot be read: {pir.summary(error)}")
        return None


def _import_libraries(options: Options) -> None:
    """An import holds the GIL, so it is better paid for with the model than during a call."""
    with contextlib.suppress(Error, ImportError):
        cuda.driver()
        if library := library_for(options.trt_version):
            libraries.bindings_for(library)


def _after_fork() -> None:
    for dispatcher in _all:
        dispatcher.after_fork()


_all: WeakSet[Dispatcher] = WeakSet()
os.register_at_fork(after_in_child=_after_fork)
