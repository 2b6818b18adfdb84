"""Measuring which gates can be computed in half precision.

A gate is a chain of ops on an image of one pixel, as in a squeeze-and-excitation block. It scales
whole channels, so its rounding does not average out over the image.
"""

from __future__ import annotations

import contextlib
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from paddle2trt_compiler.baseline import synthetic
from paddle2trt_compiler.baseline.isolation import in_child
from paddle2trt_compiler.frontend.execute import Observer, Use, free_values
from paddle2trt_compiler.ir.graph import (
    Block,
    Graph,
    Op,
    Value,
    before_loops,
    flatten,
    label,
    op_id,
    reads,
)
from paddle2trt_compiler.passes.prune import prune
from paddle2trt_runtime.dtypes import Array, DType
from paddle2trt_runtime.fallback.executor import PaddleError
from paddle2trt_runtime.format.tensor_specs import TensorSpec

logger = logging.getLogger(__name__)

Feeds = dict[str, Array]
MAX_GAIN = 4  # a tolerant gate's error, over that of rounding its exact result
HIDDEN_WEIGHT = 1 / 8  # of an error that saturation hides, which may so reach 1% in fp16


def tolerant_gates(
    graph: Graph, ports: Sequence[TensorSpec], samples: Iterable[Feeds], half: DType
) -> frozenset[int]:
    """Return the ids of the ops of each gate that does not amplify the rounding to `half`."""
    tolerant = set[int]()
    if gates := _gates(graph.block):
        with contextlib.suppress(PaddleError):
            gains = in_child(partial(_gains, graph, gates, _feeds(ports, samples), half))
            for gate, gain in zip(gates, gains, strict=True):
                logger.info("the gate at %s amplifies rounding %.1f times", label(gate[-1]), gain)
                tolerant.update(map(op_id, gate if gain <= MAX_GAIN else ()))
    return frozenset(tolerant)


def _is_pixel(value: Value) -> bool:
    shape = value.shape or ()
    lone = len(shape) > 3 and {1} in (set(shape[2:]), set(shape[1:-1]))
    return lone and value.dtype == np.float32


def _gates(block: Block) -> list[list[Op]]:
    """Return the gates that come after no loop, since that might not end on synthetic inputs."""
    gates, gate_of = list[list[Op]](), dict[Value, list[Op]]()
    for op in before_loops(block):
        operands = [value for value in reads(op) if value.constant is None]
        results = flatten(op.results)
        if operands and all(map(_is_pixel, [*operands, *results[:1]])):
            gate = next((gate_of[value] for value in operands if value in gate_of), [])
            if not gate:
                gates.append(gate)
            gate.append(op)
            gate_of[results[0]] = gate
    return gates


def _feeds(ports: Sequence[TensorSpec], samples: Iterable[Feeds]) -> Feeds:
    """Return a small real sample, or else noise."""
    for feeds in samples:
        if synthetic.elements(feeds) <= synthetic.AFFORDABLE and not synthetic.is_blank(feeds):
            return feeds
    return synthetic.affordable_feeds(ports)


def _gains(graph: Graph, gates: list[list[Op]], feeds: Feeds, half: DType) -> list[float]:
    """Run each gate on its exact inputs, with and without rounding every operand.

    An activation that is saturated hides the error before it, and other inputs may not saturate
    it. So that error is also applied at zero, where a sigmoid is steepest.
    """
    members = {op for gate in gates for op in gate}
    ops = [op for op in graph.block.ops if op in members]
    starts, ends = tuple(free_values(ops)), tuple(flatten(g[-1].results)[0] for g in gates)
    before = prune(replace(graph.block, outputs=starts))
    given = {graph.inputs[name]: data for name, data in feeds.items()}
    pixels = dict(zip(starts, Observer(before, shown=starts).outputs(given), strict=True))
    floats = [
        (op, position)
        for op in ops
        for position, value in enumerate(op.operands)
        if isinstance(value, Value) and value.dtype == np.float32
    ]
    observer = Observer(Block(starts, ops, ends), floats, ends)
    counts, lasts = Counter(op for op, _ in floats), {gate[-1] for gate in gates}
    activations = {op for op in lasts if counts[op] == 1}
    logits = dict[Use, Array]()

    def rounded(_: object, data: Array) -> Array:
        return data.astype(half).astype(np.float32)

    def at_zero(use: Use, data: Array) -> Array:
        logits[use] = data
        return np.zeros_like(data) if use[0] in activations else data

    def error_at_zero(use: Use, data: Array) -> Array:
        return rounded(use, data) - (logits[use] if use[0] in activations else 0)

    def gain(exact: Array, actual: Array, centre: Array, beside: Array) -> float:
        errors = rounded(None, actual) - exact, HIDDEN_WEIGHT * (beside - centre)
        error = np.max([np.linalg.norm(error) for error in errors])
        return float(error and error / (np.linalg.norm(exact) * unit))

    unit = float(np.nextafter(half.type(1), half.type(2)) - 1) / 4  # a typical rounding error
    with np.errstate(all="ignore"):
        altered = [observer.outputs(pixels, how) for how in (rounded, at_zero, error_at_zero)]
        return list(map(gain, observer.outputs(pixels), *altered))
