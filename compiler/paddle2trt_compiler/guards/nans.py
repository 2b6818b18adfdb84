"""Where a NaN or an infinity can come from that TensorRT would treat otherwise than Paddle."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from paddle2trt_compiler.guards.intervals import FLOATS, MOVES, Intervals, moved, operation
from paddle2trt_compiler.network.description import Layer, NetworkTensor
from paddle2trt_compiler.network.flow import Flow
from paddle2trt_runtime.format.guards import FP16_MAX, FP32_MAX

HEAVY = ("CONVOLUTION", "DECONVOLUTION", "MATRIX_MULTIPLY", "EINSUM", "NORMALIZATION")
CLAMPS = ("RELU", "CLIP", "HARD_SIGMOID")
SQUASHING = ("SOFTMAX", "SIGMOID", "TANH")  # before these, an infinity belongs to a mask
TESTS = ("LESS", "GREATER", "EQUAL", "ISNAN")
DISCARDING = ("SELECT", "GATHER", "SLICE", "SCATTER", "MIN", "MAX", "TOPK", "CONDITIONAL_OUTPUT")
PARTIAL = ("ASIN", "ACOS", "ACOSH", "ATANH", "PLUGIN_V2", "PLUGIN_V3")  # undefined somewhere


def origins(
    flow: Flow, intervals: Intervals, finite: Iterable[NetworkTensor]
) -> dict[NetworkTensor, bool]:
    """Return the tensors to watch for NaN, and whether to watch each for infinities too.

    They are the inputs, the masks and the results of undefined operations, behind a layer that
    loses or spreads NaN, or behind a tensor that a converter needs to be `finite`. Where a layer on
    the way may discard the NaN, as a select does, its result is watched instead.
    """
    spread = [*finite, *(layer.operands[0] for layer in flow.layers if _spreads(layer))]
    pending = [_Path(layer.operands[0]) for layer in flow.layers if _loses_nan(flow, layer)]
    pending += [_Path(tensor, summed=True) for tensor in spread]
    weighted = {tensor for layer in flow.of_type(*HEAVY) for tensor in layer.operands}
    masks = masked(flow, intervals) & {*spread, *weighted}
    seen, found = set[_Path](), dict[NetworkTensor, bool]()
    while pending:
        tensor, summed, selected, picked = path = pending.pop()
        if path in seen or tensor.dtype not in FLOATS or tensor in flow.on_host:
            continue
        seen.add(path)
        layer = flow.producer.get(tensor)
        outside = layer is None or flow.regions.innermost(layer) is None
        mask = summed and tensor in masks
        if layer is None or (outside and (mask or _is_origin(layer, intervals, summed))):
            watched, summed = (selected if layer is None else picked) or (tensor, summed)
            found[watched] = found.get(watched, False) or summed
        elif operation(layer) not in ("CLIP", "HARD_SIGMOID") or not _loses_nan(flow, layer):
            pending += _before(flow, layer, path, outside)
    return found


def masked(flow: Flow, intervals: Intervals) -> set[NetworkTensor]:
    """Return the tensors that are meant to hold infinities.

    An infinity is a constant or, on TensorRT 8, comes from dividing by a constant 0.
    """
    found, literal = set[NetworkTensor](), set[NetworkTensor]()
    for layer in flow.layers:
        operands = moved(layer) if layer.type in MOVES else layer.operands
        pointwise = layer.type in (*MOVES, "CONSTANT", "ELEMENTWISE")
        if pointwise and all(t in literal or t.dtype == "BOOL" for t in operands):
            literal.update(layer.outputs)
            found.update(t for t in layer.outputs if intervals[t].peak == math.inf)
        elif (
            operation(layer) == "DIV"
            and operands[1] in literal
            and intervals[operands[1]].holds_zero
        ):
            found.update(layer.outputs)
        elif layer.type not in HEAVY and not found.isdisjoint(layer.operands):
            floats = (tensor for tensor in layer.outputs if tensor.dtype in FLOATS)
            found.update(tensor for tensor in floats if intervals[tensor].peak > FP16_MAX)
    return found


class _Path(NamedTuple):
    """The way back from a layer that loses or spreads NaN, as far as `tensor`."""

    tensor: NetworkTensor
    summed: bool = False  # whether an infinity may meet one of the other sign, or a weight of 0
    selected: tuple[NetworkTensor, bool] | None = (
        None  # the last select's result, and `summed` there
    )
    picked: tuple[NetworkTensor, bool] | None = (
        None  # the same, of any layer that discards elements
    )


def _before(flow: Flow, layer: Layer, path: _Path, outside: bool) -> list[_Path]:
    tensor, summed, selected, picked = path
    if _restores_nan(flow, layer):  # a ReLU's select gives 0, and the others pass NaN on
        return [path._replace(tensor=layer.operands[2])]
    if outside and operation(layer) in DISCARDING:
        picked = picked or (tensor, summed)
        selected = selected or ((tensor, summed) if layer.type == "SELECT" else None)
    summed = layer.type in HEAVY or (summed and operation(layer) not in SQUASHING)
    operands = layer.operands[_spreads(layer) :]  # its data is kept finite for its own sake
    paths = [_Path(operand, summed, selected, picked) for operand in operands]
    if operation(layer) in ("DIV", "RECIP"):  # an infinite divisor gives 0
        paths[-1] = paths[-1]._replace(summed=False)
    return paths


def _spreads(layer: Layer) -> bool:
    """Say whether a layer may multiply by zeros where Paddle does not, or the other way round.

    Filters get them from rewrites, and from kernels that pad or transform their tiles.
    """
    if layer.type == "RESIZE":
        return layer.attrs["resize_mode"] != "NEAREST"
    return layer.type in ("CONVOLUTION", "DECONVOLUTION", "GRID_SAMPLE")


def _loses_nan(flow: Flow, layer: Layer) -> bool:
    if operation(layer) in CLAMPS:
        readers = flow.readers[layer.outputs[0]]
        return not (readers and all(_restores_nan(flow, reader) for reader in readers))
    if layer.type == "QUANTIZE":
        return True
    if layer.type == "REDUCE" and layer.attrs["op"] in ("MAX", "MIN"):  # unless it is tested for
        return not any(operation(one) in TESTS for one in flow.readers[layer.operands[0]])
    return layer.type == "POOLING" and layer.attrs["type"] != "AVERAGE"


def _restores_nan(flow: Flow, layer: Layer) -> bool:
    """Say whether this is the select that follows a clamp which is fused with nothing."""
    if layer.type != "SELECT":
        return False
    test, clamp = flow.producer.get(layer.operands[0]), flow.producer.get(layer.operands[1])
    return bool(test and clamp and operation(test) == "OR" and operation(clamp) in CLAMPS)


def _is_origin(layer: Layer, intervals: Intervals, summed: bool) -> bool:
    """Say whether finite operands can give NaN, or an infinity where that is `summed`."""
    name = operation(layer)
    if name in ("EXP", "SINH", "COSH"):
        return summed and intervals[layer.outputs[0]].peak > FP32_MAX
    if name in ("DIV", "FLOOR_DIV", "RECIP"):
        return intervals[layer.operands[-1]].holds_zero
    if name in ("SQRT", "LOG"):
        least = intervals[layer.operands[0]].lo
        return least < 0 or (least == 0 and name == "LOG")
    if name == "POW":
        base, exponent = (intervals[tensor] for tensor in layer.operands)
        natural = exponent.lo == exponent.hi and exponent.lo >= 0 and exponent.lo % 1 == 0
        return not (natural or base.lo > 0 or (base.lo == 0 and exponent.lo >= 0))
    return name in PARTIAL
