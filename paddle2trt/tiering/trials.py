"""Timing a new engine against what it would replace, on the recorded calls.

Other work on the GPU, a busy interpreter and the first run at a shape only ever add time. So each
side counts with its shortest time, one win is enough, and a loss has to be repeated.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from paddle2trt.tiering.engines import LoadedEngine
from paddle2trt.tiering.history import MAX_SIGNATURES, Sample, Signature, accepts
from paddle2trt.tiering.stats import TOO_SLOW

TIMED_DEVICES = ("cuda",)
PADDLE_TIMINGS = 8  # of each shape
MIN_PADDLE_SECONDS = 100e-6  # a shorter call may only hand over results from an earlier run
MAX_SAMPLES = 3
MIN_ROUNDS, MAX_ROUNDS, MAX_SECONDS = 4, 100, 0.25  # of a trial that is not won sooner
MAX_LOSSES = 3  # while no build of this process shares the GPU
PAUSE_SECONDS = 1  # between the second trial and the third. It then doubles
MAX_PAUSE_SECONDS = 60

clock = time.perf_counter


class PaddleTimes:
    """The times in which Paddle has answered each shape. Its very first call does not count."""

    def __init__(self) -> None:
        self._times: dict[Signature, list[float]] = {}
        self._has_started = False

    def wants(self, signature: Signature) -> bool:
        return len(self.of(signature)) < PADDLE_TIMINGS

    def of(self, signature: Signature) -> list[float]:
        return self._times.get(signature, [])

    def add(self, signature: Signature, seconds: float) -> None:
        if len(self._times) >= MAX_SIGNATURES:
            self._times = dict(list(self._times.copy().items())[-MAX_SIGNATURES // 2 :])
        if self._has_started:
            self._times.setdefault(signature, []).append(seconds)
        self._has_started = True


@dataclass
class _Call:
    """A recorded call, and the shortest times for it. Without a `rival`, Paddle answers it."""

    sample: Sample
    rival: LoadedEngine | None
    theirs: float = math.inf
    ours: float = math.inf


class Trial:
    """An engine that has yet to show that it is faster. `loss` describes its last defeat."""

    def __init__(self, engine: LoadedEngine, has_lost: bool) -> None:
        self.engine = engine
        earlier = f"its {engine.tier} engine was slower before, and waits to be timed again"
        self.loss = earlier if has_lost else None
        self._losses, self._pause, self._due = 0, 0.0, 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    @property
    def is_lost(self) -> bool:
        return self._losses >= MAX_LOSSES

    def wins(
        self,
        samples: Sequence[Sample],
        answering: Sequence[LoadedEngine],
        times: PaddleTimes,
        is_quiet: bool,
    ) -> bool:
        """Say whether the engine may take over. With nothing to time, one that never lost may."""
        if self.engine.pipeline.model.device not in TIMED_DEVICES:
            return True
        calls = self._race(self._calls(samples, answering, times))
        if not calls:
            self._due = time.monotonic() + PAUSE_SECONDS
            return self.loss is None
        if _is_won(calls):
            return True
        ours, theirs = _milliseconds(calls)
        names = {f"its {call.rival.tier} engine" if call.rival else "Paddle" for call in calls}
        self.loss = (
            f"its {self.engine.tier} {TOO_SLOW}, since it takes {ours:.3g} ms for a call "
            f"that takes {theirs:.3g} ms on {' or '.join(sorted(names))}"
        )
        self._losses += is_quiet
        self._due = time.monotonic() + self._pause
        self._pause = min(2 * self._pause or PAUSE_SECONDS, MAX_PAUSE_SECONDS)
        return False

    def _calls(
        self, samples: Sequence[Sample], answering: Sequence[LoadedEngine], times: PaddleTimes
    ) -> list[_Call]:
        """Return the latest calls that the engine would take from another, or from Paddle.

        Paddle is slow on a new shape, so a shape that it has had only once is a last resort.
        """
        warm, cold = list[_Call](), list[_Call]()
        for signature, sample in {one.signature: one for one in samples}.items():
            if not accepts(self.engine.ports, signature):
                continue
            rival = next((one for one in answering if accepts(one.ports, signature)), None)
            if rival is None and (seconds := times.of(signature)):
                (warm if seconds[1:] else cold).append(_Call(sample, None, min(seconds)))
            elif rival is not None and rival.rank < self.engine.rank:
                warm.append(_Call(sample, rival))
        return (warm or ([] if self.loss else cold))[-MAX_SAMPLES:]

    def _race(self, calls: list[_Call]) -> list[_Call]:
        """Time the calls in turn on both sides, and return those that both can answer."""
        start, timed = clock(), list[_Call]()
        for done in range(1, MAX_ROUNDS + 1):
            for call in calls:
                call.ours = min(call.ours, _seconds(self.engine, call.sample))
                if call.rival is not None:
                    call.theirs = min(call.theirs, _seconds(call.rival, call.sample))
            timed = [call for call in calls if max(call.ours, call.theirs) < math.inf]
            # A rival's time is final only after some rounds. Paddle's is known already.
            is_final = done >= MIN_ROUNDS or not any(call.rival for call in timed)
            is_long = done >= MIN_ROUNDS and clock() - start > MAX_SECONDS
            if not timed or is_long or (is_final and _is_won(timed)):
                break
        return timed


def _seconds(engine: LoadedEngine, sample: Sample) -> float:
    """Return the time of a call from host to host, which is infinite if it is refused."""
    with contextlib.suppress(Exception):  # as when the dispatcher passes a call on
        start = clock()
        engine.pipeline.run(sample.feeds, on_device=False)
        return clock() - start
    return math.inf


def _milliseconds(calls: Sequence[_Call]) -> tuple[float, float]:
    """Return the mean times of the new engine and of what it would replace."""
    scale = 1000 / len(calls)
    return scale * sum(call.ours for call in calls), scale * sum(call.theirs for call in calls)


def _is_won(calls: Sequence[_Call]) -> bool:
    ours, theirs = _milliseconds(calls)
    return ours <= theirs
