"""One set of inputs, what Paddle makes of it, and how a compiled model's outputs compare."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from paddle2trt_compiler.baseline.models import BaselineModel
from paddle2trt_compiler.baseline.perturbation import Perturbation, Precision
from paddle2trt_compiler.baseline.ties import align_ties
from paddle2trt_compiler.baseline.tolerances import Comparison, judge
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback.executor import PaddleError
from paddle2trt_runtime.fallback.randomness import private_randomness

PERTURBED_RUNS = 6


class BaselineRun:
    def __init__(
        self,
        baseline: BaselineModel,
        feeds: Mapping[str, Array],
        precision: Precision,
        may_draw: bool = True,
    ) -> None:
        self._baseline, self.feeds, self._precision = baseline, feeds, precision
        self._may_draw = may_draw
        with private_randomness(may_draw) as drew:
            self.expected = baseline.run(feeds)
        self.random = drew[0]
        self._perturbed: list[list[Array]] = []
        self._runs = 0

    def perturb(self) -> bool:
        """Run Paddle once more under noise, and return False if it has run often enough."""
        if self._runs == PERTURBED_RUNS:
            return False
        perturbation, self._runs = Perturbation(self._precision.noise, self._runs), self._runs + 1
        with private_randomness(self._may_draw), contextlib.suppress(PaddleError):
            self._perturbed.append(self._baseline.run(self.feeds, perturbation))
        return True

    def judge(
        self, actual: Sequence[Array], tolerance: float, lenient: bool = False
    ) -> list[Comparison]:
        """Return a comparison of each output. Noise is brought in only for those that need it."""
        if len(actual) != len(self.expected):
            raise Error(f"it has {len(actual)} outputs, and Paddle gives {len(self.expected)}")
        actual = align_ties(actual, self.expected, tolerance)
        found = [
            judge(got, want, tolerance, self._precision, lenient=lenient)
            for got, want in zip(actual, self.expected, strict=True)
        ]
        perturbed: list[list[Array]] = []
        while not all(one.ok for one in found):
            if len(perturbed) == len(self._perturbed) and not (self.perturb() and self.perturb()):
                break
            news = self._perturbed[len(perturbed) :][:2]
            perturbed += [align_ties(outputs, self.expected, tolerance) for outputs in news]
            for index in (index for index, one in enumerate(found) if not one.ok):
                others = [outputs[index] for outputs in perturbed]
                arguments = actual[index], self.expected[index], tolerance, self._precision
                found[index] = judge(*arguments, others, lenient)
        return found

    def noise_explains(self, actual: Sequence[Array], tolerance: float) -> bool:
        """Say whether every output was compared, and is within what noise does to Paddle's."""
        return all(
            one.ok and not one.skipped for one in self.judge(actual, tolerance, lenient=True)
        )
