"""Whether something that runs like a model is at fault, on several sets of inputs."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from paddle2trt_reference.truth.noise import PRECISIONS, Precision
from paddle2trt_reference.truth.originals import Original
from paddle2trt_reference.truth.samples import AFFORDABLE, elements
from paddle2trt_reference.truth.trials import Trial
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.executor import PaddleError

Feeds = Mapping[str, Array]


@dataclass(frozen=True)
class Outcome:
    """`compared` counts the samples on which numbers were compared. `notes` tell of the rest."""

    compared: int
    notes: list[str]
    fault: str | None = None
    feeds: Feeds | None = None  # those that show the fault


class Check:
    """Each of `choices` has inputs of one shape, of which the first that gives numbers is used.

    `extra` is one more, which the model may not be meant for. It counts if Paddle stays finite.
    """

    def __init__(
        self,
        original: Original,
        choices: Iterable[Sequence[Feeds]],
        precision: Precision,
        extra: Sequence[Feeds] = (),
    ) -> None:
        self._original, self.precision = original, precision
        self._waiting, self._extra = iter(choices), extra
        self.trials: list[Trial] = []
        self._spares: dict[Trial, Sequence[Feeds]] = {}
        self._notes: list[str] = []
        self.waited_since = time.perf_counter()  # from then on, the check holds the user up

    def keep_to_small(self) -> None:
        """Leave out the large inputs, unless there are no others."""
        choices = list(self._waiting)
        limit = max(AFFORDABLE, min((elements(choice[0]) for choice in choices), default=0))
        self._waiting = (choice for choice in choices if elements(choice[0]) <= limit)

    def prepare(self, build: Future[Any]) -> None:
        """Run Paddle ahead of time, for as long as an engine is being built."""
        build.add_done_callback(lambda _: setattr(self, "waited_since", time.perf_counter()))
        while not build.done() and (choice := next(self._waiting, None)):
            self._add(choice)
        if not build.done():
            self._add_extra()
        rounds = self.precision != PRECISIONS["fp32"]  # then some part is sure to need the noise
        for trial in self.trials * 4 if rounds else ():
            if not build.done():
                trial.shake()

    def _add(self, choice: Sequence[Feeds]) -> None:
        ran, failure = [], None
        for feeds in choice:
            try:
                ran.append(Trial(self._original, feeds, self.precision))
            except (PaddleError, MemoryError) as error:
                failure = error
                continue
            if all(_has_numbers(data) for data in ran[-1].expected):
                ran = ran[-1:]
                break
        if not ran:
            self._notes.append(f"at {_describe(choice[0])}, {failure}")
        elif ran[0].random:
            self._notes.append("the model draws random numbers")
        else:
            self.trials.append(ran[0])
            self._spares[ran[0]] = choice[1:] if ran[0].feeds is choice[0] else ()

    def _add_extra(self) -> None:
        waiting, self._extra = self._extra, ()
        for index, feeds in enumerate(waiting if self.trials else ()):
            with contextlib.suppress(PaddleError, MemoryError):
                trial = Trial(self._original, feeds, self.precision)
                if not trial.random and all(np.isfinite(data).all() for data in trial.expected):
                    self.trials.append(trial)
                    self._spares[trial] = waiting[index + 1 :]
                    return

    def approve_tracing(
        self, traced: Callable[[Feeds], Sequence[Array]], names: Sequence[str]
    ) -> None:
        """Refuse a Layer that Paddle's tracing or saving has changed."""
        if fault := self.apply(traced, names).fault:
            raise Error(
                f"Paddle's traced program differs from the Layer in eager mode: {fault}.\nTracing "
                "loses writes through a view, and freezes Python's values. Rewrite that part."
            )

    def apply(self, run: Callable[[Feeds], Sequence[Array]], names: Sequence[str]) -> Outcome:
        for choice in self._waiting:
            self._add(choice)
        self._add_extra()
        compared, notes = 0, list(dict.fromkeys(self._notes))
        for trial in self.trials:  # which may grow
            where = f"at {_describe(trial.feeds)}"
            try:
                actual = run(trial.feeds)
            except Error as refusal:  # such as a check in the engine, which is no wrong number
                notes.append(f"{where}, the model does not run: {str(refusal).splitlines()[0]}")
                continue
            if self._divided_by_zero(trial, actual):
                continue
            judgements = trial.judge(actual, self.precision.tolerance, lenient=True)
            for name, one in zip(names, judgements, strict=True):
                if not one.ok:
                    fault = f'{where}, output "{name}" differs from Paddle\'s: {one.detail}'
                    return Outcome(compared, notes, fault, trial.feeds)
                if one.blind:
                    notes.append(f'{where}, output "{name}" was not compared: {one.blind}')
            compared += not all(one.blind for one in judgements)
        return Outcome(compared, notes)

    def summary(self, outcome: Outcome, inputs: str, repairs: list[str]) -> dict[str, object]:
        """Return what a report says of the check, and warn if that compared nothing."""
        if not outcome.compared:
            reasons = "; ".join(outcome.notes)
            warnings.warn(f"paddle2trt could not check the engine: {reasons}", stacklevel=2)
        found = {"compared": bool(outcome.compared), "samples": outcome.compared}
        seconds = round(time.perf_counter() - self.waited_since, 3)
        return found | {
            "notes": outcome.notes,
            "inputs": inputs,
            "repairs": repairs,
            "seconds": seconds,
        }

    def _divided_by_zero(self, trial: Trial, actual: Sequence[Array]) -> bool:
        """If a made-up count of 0 may be why there are NaNs, queue the same inputs without it.

        Paddle loses a NaN in other ops than an engine does.
        """
        spare = self._spares[trial]
        if not spare or all(_has_numbers(data) or not data.size for data in actual):
            return False
        changed = [data for name, data in trial.feeds.items() if (data != spare[0][name]).any()]
        if not changed or any(data.dtype.kind == "f" for data in changed):
            return False
        if not any(other.feeds is spare[0] for other in self.trials):
            self._add(spare[:1])
        return any(other.feeds is spare[0] for other in self.trials)


def _has_numbers(data: Array) -> bool:
    return bool(data.size and (data.dtype.kind in "biu" or not np.isnan(data).any()))


def _describe(feeds: Feeds) -> str:
    return ", ".join(f"{name}={data.shape}" for name, data in feeds.items()) or "no inputs"
