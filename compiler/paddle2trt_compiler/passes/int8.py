"""Quantizing a float model: it becomes a quantized one, whose ops round their operands."""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from paddle2trt_compiler.baseline.sample_store import SampleStore
from paddle2trt_compiler.frontend.execute import Observer, Use, with_operands
from paddle2trt_compiler.ir.graph import Block, Graph, Op, Provenance, Value, op_id
from paddle2trt_compiler.passes.calibration import Histogram, within
from paddle2trt_compiler.plugins import NEAREST, Int8Layer
from paddle2trt_compiler.progress import tracked
from paddle2trt_compiler.tensor.int8_scales import rounded, rounded_by_channel
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.fallback.randomness import private_randomness

Uses = frozenset[Use]


@dataclass
class Quantized:
    """Each operand in `layers` has a scale or rounded weights. `error` is the resulting error."""

    layers: Sequence[Uses] = ()
    error: float | None = None
    scales: dict[Use, float] = field(default_factory=dict)
    weights: dict[Use, Array] = field(default_factory=dict)

    def applied(self, block: Block, spared: Container[int]) -> Block:
        """Return `block` with the layers quantized, except those with an op of the `spared` ids."""
        kept = (layer for layer in self.layers if not any(op_id(op) in spared for op, _ in layer))
        chosen, ops, nearest = frozenset[Use]().union(*kept), list[Op](), dict[Value, Value]()
        for op in block.ops:
            new = {}
            for position, old in enumerate(op.operands):
                if (use := (op, position)) not in chosen or not isinstance(old, Value):
                    continue
                if use in self.scales and old not in nearest:
                    nearest[old], attrs = Value(old.dtype, old.shape), {"step": self.scales[use]}
                    own = Provenance(op_id(op))
                    ops.append(Op(NEAREST, (old,), (nearest[old],), attrs, provenance=own))
                weights = self.weights.get(use)
                new[use] = nearest[old] if weights is None else Value(old.dtype, old.shape, weights)
            ops.append(with_operands(op, new))
        return replace(block, ops=ops)


def quantize(
    graph: Graph, offered: list[Int8Layer], samples: SampleStore, tolerance: float
) -> Quantized:
    axes = {use: axis for layer in offered for use, axis in layer.items()}
    observer = Observer(graph.block, axes, graph.block.outputs)
    operands = {(op, at): op.operands[at] for op, at in axes}
    histograms = {operands[use]: Histogram() for use, axis in axes.items() if axis is None}
    found = Quantized()

    def measure(use: Use, data: Array) -> Array:
        if axes[use] is None:
            histograms[operands[use]].add(data)
        elif use not in found.weights:
            found.weights[use] = rounded_by_channel(data, axes[use] or 0)
        return data

    def alter(chosen: Uses, use: Use, data: Array) -> Array:
        if use not in chosen:
            return data
        return found.weights[use] if use in found.weights else rounded(data, found.scales[use])

    def run(feeds: dict[str, Array], layers: Collection[Uses]) -> list[Array]:
        arrays = {graph.inputs[name]: data for name, data in feeds.items()}
        with private_randomness():
            return observer.outputs(arrays, partial(alter, frozenset[Use]().union(*layers)))

    with private_randomness():
        for index in tracked("Calibrating", range(len(samples))):
            observer.outputs({graph.inputs[k]: v for k, v in samples[index].items()}, measure)
    scale_of = cache(lambda value: histograms[value].scale())
    scales = {use: scale_of(operands[use]) for use, axis in axes.items() if axis is None}
    found.scales = {use: scale for use, scale in scales.items() if scale is not None}
    usable = {*found.scales, *(use for use, w in found.weights.items() if np.isfinite(w).all())}
    layers = [frozenset(layer) for layer in offered if usable.issuperset(layer)]
    found.layers, found.error = within(tolerance, layers, samples, run)
    return found
