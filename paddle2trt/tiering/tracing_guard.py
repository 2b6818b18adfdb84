"""Checking that tracing has not changed what a Layer or a function computes."""

from __future__ import annotations

from collections.abc import Mapping

from paddle2trt.tiering.predictors import PaddleTier
from paddle2trt_compiler.baseline.checks import Check
from paddle2trt_compiler.baseline.compose import baseline_of
from paddle2trt_compiler.baseline.perturbation import PRECISIONS
from paddle2trt_compiler.loader.model import LoadedModel
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.forks import PerProcessLock

COMPARED_CALLS = 3  # more than one, since the first is often a blank that warms up


class TracingGuard:
    """Compares the first calls with eager mode, since all tiers run what Paddle has traced."""

    def __init__(self, model: LoadedModel, tier: PaddleTier) -> None:
        layers = [part.layer for part in model.saved_parts if part.layer]
        comparable = layers and not any(layer.random for layer in layers)
        self._eager = baseline_of(model, tier.predictors) if comparable else None
        self._may_draw = len(layers) < len(model.parts)  # a saved part may
        self._tier, self._calls, self._lock = tier, 0, PerProcessLock()

    def admit(self, feeds: Mapping[str, Array]) -> list[Array] | None:
        """Return Paddle's outputs, if this call was compared."""
        if self._eager is None:
            return None
        with self._lock():
            if self._eager is None:
                return None
            outputs = self._tier.run(feeds)
            check = Check(self._eager, [[feeds]], PRECISIONS["fp32"], may_draw=self._may_draw)
            check.approve_tracing(lambda _: outputs, self._tier.output_names)
            self._calls += 1
            if self._calls == COMPARED_CALLS:
                self._eager = None  # which frees its copy of the weights
            return outputs
