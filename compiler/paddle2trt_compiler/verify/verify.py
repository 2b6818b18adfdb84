"""Proving the numbers: a compiled model against Paddle, output by output and then op by op."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from paddle2trt_compiler.baseline.comparison import compare
from paddle2trt_compiler.baseline.models import BaselineModel
from paddle2trt_compiler.baseline.perturbation import Precision, precision_of
from paddle2trt_compiler.baseline.runs import BaselineRun
from paddle2trt_compiler.baseline.synthetic import sample_feeds
from paddle2trt_compiler.baseline.tolerances import Comparison
from paddle2trt_compiler.baseline.verification import NO_OP, UNSTABLE, Verification, row
from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.builder.compilation import Compilation
from paddle2trt_compiler.builder.engine import build_model
from paddle2trt_compiler.frontend.execute import Observer
from paddle2trt_compiler.ir.graph import (
    Graph,
    Value,
    declaration,
    flatten,
    label,
    op_id,
    reads,
    uses,
)
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error, GuardError
from paddle2trt_runtime.execution.pipeline import Pipeline
from paddle2trt_runtime.fallback.randomness import private_randomness
from paddle2trt_runtime.format.model import Model


def precision_for(graph: Graph, report: Mapping[str, Any], device: str) -> Precision:
    halves = any(value.dtype == "float16" for value in uses(graph.block))
    return precision_of(report, halves, device != "reference")


@dataclass(frozen=True)
class Verifier:
    compilation: Compilation
    backend: Backend
    baseline: BaselineModel

    def given_values(self) -> dict[str, list[Array]]:
        config = self.compilation.config
        return config.samples(self.compilation.graph.input_names) if config else {}

    def sample_feeds(self) -> dict[str, Array]:
        return sample_feeds(self.compilation.ports, self.given_values())

    def load(self, model: Model) -> Pipeline:
        return Pipeline(model, self.backend.gpu.index if self.backend.gpu else 0)

    def verify(
        self, pipeline: Pipeline, feeds: Mapping[str, Any] | None, tolerance: float | None
    ) -> Verification:
        precision = precision_for(
            self.compilation.graph, pipeline.model.report, self.backend.device
        )
        allowed = precision.allowed_error(tolerance)
        feeds = self.sample_feeds() if feeds is None else feeds
        names = pipeline.model.output_names
        try:
            actual = pipeline.run(feeds)
        except GuardError as refusal:
            refused = row(Comparison(False, math.inf, "the call was refused"))
            first, _ = self._culprit(self.compilation.host_feeds(feeds), allowed)
            return Verification(
                allowed, [{"name": n} | refused for n in names], first, str(refusal)
            )
        arrays = self.compilation.host_feeds(feeds)
        trial = BaselineRun(self.baseline, arrays, precision)
        judgements = trial.judge(actual, allowed)
        rows = [{"name": name} | row(one) for name, one in zip(names, judgements, strict=True)]
        if all(judgement.ok for judgement in judgements):
            return Verification(allowed, rows)
        first, cause = self._culprit(arrays, allowed)
        cause = UNSTABLE if trial.noise_explains(actual, allowed) else cause
        return Verification(allowed, rows, first, cause)

    def _culprit(
        self, arrays: Mapping[str, Array], tolerance: float
    ) -> tuple[dict[str, Any] | None, str | None]:
        """Return the first op that diverges, or else why there is none."""
        try:
            first = self.first_divergence(arrays, tolerance)
        except Error as error:
            return None, f"The op at fault cannot be found: {error}"
        return first, None if first else NO_OP

    def first_divergence(
        self, arrays: Mapping[str, Array], tolerance: float
    ) -> dict[str, Any] | None:
        """Build the model again with every op's results as outputs, and compare them in order."""
        plan = self.compilation.planner.plan(expose=True)
        quickly = replace(self.compilation.options, optimization_level=0, guards=False)
        with private_randomness():
            outputs = self.load(build_model(plan, self.backend, quickly)).run(arrays)
        actual = dict(zip(map(declaration, plan.graph.block.outputs), outputs, strict=True))
        feeds = {plan.source.inputs[name]: data for name, data in arrays.items()}
        hidden: dict[Value, list[str]] = {}  # the ops behind a result that a rewrite did away with
        with private_randomness():
            for op, results in Observer(plan.source.block).run(feeds):
                merged = list(dict.fromkeys(name for v in reads(op) for name in hidden.get(v, ())))
                for value in flatten(op.results):
                    got = actual.get(plan.replaced.get(declaration(value), declaration(value)))
                    if got is None:
                        hidden[value] = [*merged, label(op)]
                    elif (
                        value in results
                        and (gap := compare(got, results[value])).relative_error > tolerance
                    ):
                        found = row(Comparison(False, gap.relative_error, gap.detail))
                        return {"name": op.name, "id": op_id(op), "merged_with": merged} | found
        return None
