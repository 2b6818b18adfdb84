"""A compiled model that is loaded and takes calls."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from paddle2trt.tiering.options import QUICK_LEVEL
from paddle2trt.tiering.shape_ranges import ShapeRange
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.execution.engine import Engine
from paddle2trt_runtime.execution.pipeline import Pipeline
from paddle2trt_runtime.format.model import EngineStep, Model
from paddle2trt_runtime.format.report import left_to_paddle

QUICK, TUNED = "quick", "tuned"
# Up to this many bytes, a copy on the host is preferred to pinned memory and a second wait.
LARGE = 1 << 18


class LoadedEngine:
    def __init__(self, model: Model, path: Path | None, gpu: int) -> None:
        self.pipeline, self.path = Pipeline(model, gpu), path
        for step in model.steps:
            if isinstance(step, EngineStep):
                step.blob = b""  # a copy of the weights, which the loaded engine has too
        self.ports = {port.name: port for port in model.inputs}
        self.bounds = ShapeRange.of(model.inputs)
        self.level: int = model.report["jit"]["level"]
        self.tier = QUICK if self.level == QUICK_LEVEL else TUNED
        self.rank: tuple[int, bool] = self.level, model.report["jit"]["has_all_profiles"]
        self.built: float = model.report["jit"]["built"]
        self.recalibrations: int = model.report["jit"]["recalibrations"]
        self._has_large_outputs = True  # in its last call

    def run(self, feeds: Mapping[str, Array], on_device: bool = False) -> list[Any]:
        """With `on_device`, the outputs stay on the GPU, unless the last call's were small."""
        if not (on_device and isinstance(self.pipeline.steps[-1], Engine)):
            return self.pipeline.run(feeds)
        outputs = self.pipeline.run(feeds, on_device=self._has_large_outputs)
        sizes = (math.prod(one.shape) * one.dtype.itemsize for one in outputs)
        self._has_large_outputs = any(size > LARGE for size in sizes)
        return outputs

    def supersedes(self, other: LoadedEngine) -> bool:
        as_good = self.rank >= other.rank and self.recalibrations >= other.recalibrations
        return as_good and self.bounds.contains(other.bounds)

    def outline(self) -> Model:
        return replace(self.pipeline.model, steps=[], constants={})

    def describe(self) -> dict[str, Any]:
        report, ports = self.pipeline.model.report, self.ports.values()
        return {
            "tier": self.tier,
            "precision": report["precision"],
            "precision_reason": report.get("precision_reason"),
            "ranges": {p.name: list(map(list, p.shapes)) for p in ports if p.shapes},
            "values": {p.name: list(map(list, p.values)) for p in ports if p.values},
            "tuned_at": report["jit"]["opts"],
            "hot_shapes": report["jit"]["hot"],
            "int8_ops": len(report["int8_ops"]),
            "left_to_paddle": [line.strip() for line in left_to_paddle(report["ops"])],
            "repairs": report["check"]["repairs"],
        }
