"""Whether something that runs like a model is at fault, on several sets of inputs."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from paddle2trt_compiler.baseline.models import BaselineModel
from paddle2trt_compiler.baseline.perturbation import PRECISIONS, Precision
from paddle2trt_compiler.baseline.runs import BaselineRun
from paddle2trt_compiler.baseline.synthetic import AFFORDABLE, Synthetic, elements, is_blank
from paddle2trt_compiler.timing import timed
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error, Float16OverflowError
from paddle2trt_runtime.fallback.executor import PaddleError
from paddle2trt_runtime.fallback.randomness import private_randomness

logger = logging.getLogger(__name__)
Feeds = Mapping[str, Array]
Run = Callable[[Feeds], Sequence[Array]]


@dataclass(frozen=True)
class Fault:
    """`summary` may be saved with a model. `detail` may not: it has numbers from the sample."""

    summary: str
    detail: str
    feeds: Feeds

    def __str__(self) -> str:
        return f"{self.summary}: {self.detail}"


@dataclass
class Outcome:
    unproven: set[int]  # the outputs that no comparison vouches for
    compared: int = 0  # the samples on which numbers were compared
    notes: list[str] = field(default_factory=list)  # of the other samples
    refused: list[Feeds] = field(default_factory=list)  # those on which the model did not run
    fault: Fault | None = None


class Check:
    """Each of `choices` has inputs of one shape, of which the first that gives numbers is used.

    `extra` is one more, which the model may not be meant for. It counts if Paddle stays finite.
    The `reserve` is drawn on for outputs that all those leave unproven. Synthetic inputs go to
    `screened`, which is the same model, made safe to run on them. Without `may_draw`, the model is
    known to draw no random numbers.
    """

    def __init__(
        self,
        baseline: BaselineModel,
        choices: Iterable[Sequence[Feeds]],
        precision: Precision,
        extra: Sequence[Feeds] = (),
        reserve: Iterable[Feeds] = (),
        screened: BaselineModel | None = None,
        may_draw: bool = True,
    ) -> None:
        self._baseline, self._screened = baseline, screened or baseline
        self.precision, self._may_draw = precision, may_draw
        self._waiting, self._extra, self._reserve = iter(choices), extra, iter(reserve)
        self._samples: list[BaselineRun] = []
        self._spares: dict[BaselineRun, Sequence[Feeds]] = {}
        self._only_for: dict[
            BaselineRun, Collection[int]
        ] = {}  # the outputs of each from the reserve
        self._notes: list[str] = []
        self.accepted: list[Feeds] = []  # the inputs that Paddle has run, and those it has not
        self.rejected: list[Feeds] = []
        self.waited_since = time.perf_counter()  # from then on, the check holds the user up

    def keep_to_small(self, rows_are_proven: bool) -> None:
        """Leave out the large inputs, unless there are no others.

        If `rows_are_proven`, a costly `extra` that only has more rows than another goes too.
        """
        choices = list(self._waiting)
        limit = max(AFFORDABLE, min((elements(choice[0]) for choice in choices), default=0))
        kept = [choice for choice in choices if elements(choice[0]) <= limit]
        self._waiting = iter(kept)
        costly = self._extra and elements(self._extra[0]) > AFFORDABLE // 2
        if rows_are_proven and costly and _row(self._extra[0]) in [_row(one[0]) for one in kept]:
            self._extra = ()

    def prepare(self, build: Future[Any]) -> None:
        """Run Paddle ahead of time, for as long as an engine is being built."""
        build.add_done_callback(lambda _: setattr(self, "waited_since", time.perf_counter()))
        while not build.done() and (choice := next(self._waiting, None)):
            self._add(choice)
        if not build.done():
            self._add_extra()
        rounds = self.precision != PRECISIONS["fp32"]  # then some part is sure to need the noise
        for sample in self._samples * 4 if rounds else ():
            if not build.done():
                sample.perturb()

    def _try(self, feeds: Feeds) -> BaselineRun:
        baseline = self._screened if isinstance(feeds, Synthetic) else self._baseline
        try:
            with timed(logger, f"Paddle's run at {describe(feeds)}"):
                sample = BaselineRun(baseline, feeds, self.precision, self._may_draw)
        except (PaddleError, MemoryError):
            self.rejected.append(feeds)
            raise
        self.accepted.append(feeds)
        return sample

    def _add(self, choice: Sequence[Feeds]) -> None:
        ran, failure = [], None
        for feeds in choice:
            try:
                ran.append(self._try(feeds))
            except (PaddleError, MemoryError) as error:  # whose text may quote the data
                failure = error if type(feeds) is Synthetic else "Paddle fails"
                continue
            if all(has_numbers(data) for data in ran[-1].expected):
                ran = ran[-1:]
                break
        if not ran:
            self._notes.append(f"at {describe(choice[0])}, {failure}")
        elif ran[0].random:
            self._notes.append("the model draws random numbers")
        else:
            self._samples.append(ran[0])
            self._spares[ran[0]] = choice[1:] if ran[0].feeds is choice[0] else ()

    def _add_extra(self) -> None:
        waiting, self._extra = self._extra, ()
        for index, feeds in enumerate(waiting if self.accepted else ()):
            with contextlib.suppress(PaddleError, MemoryError):
                sample = self._try(feeds)
                if not sample.random and _is_finite(sample):
                    self._samples.append(sample)
                    self._spares[sample] = waiting[index + 1 :]
                    return

    def _add_from_reserve(self, outputs: Collection[int]) -> bool:
        for feeds in self._reserve:
            with contextlib.suppress(PaddleError, MemoryError):
                sample = self._try(feeds)
                if not sample.random and any(is_telling(sample.expected[i]) for i in outputs):
                    self._samples.append(sample)
                    self._only_for[sample] = frozenset(outputs)
                    return True
        return False

    def _in_turn(self, outcome: Outcome) -> Iterator[BaselineRun]:
        for choice in self._waiting:
            self._add(choice)
        self._add_extra()
        done = 0
        while self._samples[done:] or (
            outcome.unproven and self._add_from_reserve(outcome.unproven)
        ):
            yield self._samples[done]
            done += 1

    def approve_tracing(self, traced: Run, names: Sequence[str]) -> None:
        """Refuse a Layer that Paddle's tracing or saving has changed."""
        if fault := self.apply(traced, names).fault:
            raise Error(
                f"Paddle's traced program differs from the Layer in eager mode: {fault}.\nTracing "
                "loses writes through a view, and freezes Python's values. Rewrite that part."
            )

    def apply(
        self, run: Run, names: Sequence[str], doubted: Iterable[int] | None = None
    ) -> Outcome:
        """Compare every output, and look for proof of the `doubted` ones, or of all."""
        outcome = Outcome(set(range(len(names)) if doubted is None else doubted))
        for sample in self._in_turn(outcome):
            self._compare(sample, run, names, outcome)
            if outcome.fault:
                break
        outcome.notes = list(dict.fromkeys([*self._notes, *outcome.notes]))
        return outcome

    def _compare(
        self, sample: BaselineRun, run: Run, names: Sequence[str], outcome: Outcome
    ) -> None:
        where, regular = f"at {describe(sample.feeds)}", sample not in self._only_for
        try:
            with private_randomness(self._may_draw):
                actual = run(sample.feeds)
        except Error as refusal:  # such as a check in the engine, which is no wrong number
            cause = str(refusal).splitlines()[0]
            outcome.refused.append(sample.feeds)
            if isinstance(refusal, Float16OverflowError) and regular and _is_finite(sample):
                if not self._divided_by_zero(sample):
                    outcome.fault = Fault(f"{where}, fp16 overflows", cause, sample.feeds)
            elif regular:
                outcome.notes.append(f"{where}, the model does not run: {cause}")
            return
        if any(d.size and not has_numbers(d) for d in actual) and self._divided_by_zero(sample):
            return
        comparisons = sample.judge(actual, self.precision.tolerance, lenient=True)
        blank, compared = not isinstance(sample.feeds, Synthetic) and is_blank(sample.feeds), False
        for index in self._only_for.get(sample, range(len(names))):
            one, output = comparisons[index], f'{where}, output "{names[index]}"'
            if not one.ok:
                outcome.fault = Fault(f"{output} differs from Paddle's", one.detail, sample.feeds)
                return
            if one.skipped and regular:
                outcome.notes.append(f"{output} was not compared: {one.skipped}")
            compared |= not one.skipped
            if not (one.skipped or blank) and is_telling(sample.expected[index]):
                outcome.unproven.discard(index)
        outcome.compared += compared

    def summary(self, outcome: Outcome, inputs: str, repairs: list[str]) -> dict[str, object]:
        """Return what a report says of the check."""
        return {
            "compared": bool(outcome.compared),
            "samples": outcome.compared,
            "notes": outcome.notes,
            "inputs": inputs,
            "repairs": repairs,
            "seconds": round(time.perf_counter() - self.waited_since, 3),
        }

    def _divided_by_zero(self, sample: BaselineRun) -> bool:
        """If a synthetic count of 0 may be why there are NaNs, queue the same inputs without it.

        Paddle loses a NaN in other ops than an engine does.
        """
        if not (spare := self._spares.get(sample)):
            return False
        changed = [data for name, data in sample.feeds.items() if (data != spare[0][name]).any()]
        if not changed or any(data.dtype.kind == "f" for data in changed):
            return False
        if not any(other.feeds is spare[0] for other in self._samples):
            self._add(spare[:1])
        return any(other.feeds is spare[0] for other in self._samples)


def _row(feeds: Feeds) -> dict[str, tuple[int, ...]]:
    return {name: data.shape[1:] for name, data in feeds.items()}


def _is_finite(sample: BaselineRun) -> bool:
    return all(np.isfinite(data).all() for data in sample.expected)


def has_numbers(data: Array) -> bool:
    return bool(data.size and (data.dtype.kind in "biu" or not np.isnan(data).any()))


def is_telling(data: Array) -> bool:
    """Say whether a result can show a fault. One that is 0 or NaN throughout shows too few."""
    if data.dtype.kind in "biu":
        return bool(data.size)
    return bool(np.any(data, where=np.isfinite(data)))


def describe(feeds: Feeds) -> str:
    return ", ".join(f"{name}={data.shape}" for name, data in feeds.items()) or "no inputs"
