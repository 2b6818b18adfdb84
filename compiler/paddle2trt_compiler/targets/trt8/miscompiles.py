"""Finding the layers of a valid network that TensorRT is known to compile wrongly."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from enum import Flag, auto
from typing import Any

from paddle2trt_compiler.network.description import Layer, NetworkTensor
from paddle2trt_compiler.network.flow import VIEWS, Flow

Shapes = Callable[
    [NetworkTensor], Sequence[Any]
]  # a tensor's sizes, as far as the caller knows them
EXTREME = 1e9  # four factors within this, and its inverse, stay within float32
FLOATS = ("FLOAT", "HALF")
TRANSPARENT = ("IDENTITY", "CONDITIONAL_INPUT")
# The layers that are right on a reshaped matmul, since they are not fused into it.
UNFUSED = (
    "CONCATENATION CONDITIONAL_INPUT CONDITIONAL_OUTPUT GATHER IDENTITY LOOP_OUTPUT "
    "MATRIX_MULTIPLY RECURRENCE REDUCE SCATTER SELECT SHAPE SHUFFLE SLICE SOFTMAX TOPK"
)


class Taint(Flag):
    """The facts about how a tensor was computed that trigger a wrong fusion."""

    NONE = 0
    MATMUL = auto()  # a matmul, and any arithmetic after it
    RESHAPED_MATMUL = auto()  # a pointwise layer on this may read only its first columns
    SCALED = auto()  # after a concat, a matmul may apply this part's factor to every part
    PAIR = auto()  # a softmax over two gives 1/2 if it is fused with a mean of rows
    TWIN = auto()  # in float16, matmuls of one tensor come out wrong in a concatenation
    SELECTED = auto()  # a kernel that selects and quantizes writes its values in a wrong format
    ATTENDED = auto()  # in float16, a matmul of a softmax's result, which may lose a factor


def wrong_fusions(
    flow: Flow, shape: Shapes, half: bool
) -> Iterator[tuple[NetworkTensor, list[Layer]]]:
    """Yield each tensor, with the readers that TensorRT 8.6 must not fuse with what makes it."""
    taints: dict[NetworkTensor, Taint] = {}
    counts = bool(flow.of_type("NON_ZERO", "NMS"))
    for layer in flow.layers:
        if not layer.outputs or (result := layer.outputs[0]).dtype not in FLOATS:
            continue
        if result not in flow.on_host:
            by_data = counts and -1 in (result.shape or ())
            taint = _taint(flow, shape, layer, taints)
            if not half:
                taint &= ~Taint.TWIN
            if by_data:  # the builder may find no kernel for a barrier there
                taint &= ~Taint.PAIR
            taints[result] = taint
            factors, shared = _factors(flow, layer), by_data and _is_shared_output(flow, result)
            packs = Taint.MATMUL in taint and _packs_attention(flow, shape, result)
            readers = [
                reader
                for reader in flow.readers[result]
                if shared
                or _endangers(taint, reader)
                or (packs and reader.type != "SHAPE")
                or (half and _scales_attention(flow, taint, reader))
                or _reduces_a_square(shape, layer, reader)
                or (factors and _merges_extremes(factors, _factors(flow, reader)))
            ]
            if readers:
                yield result, readers


def _packs_attention(flow: Flow, shape: Shapes, tensor: NetworkTensor) -> bool:
    """Queries, keys and values that are sliced from one matmul are wrong at a static batch of 1."""
    slices = [layer for layer in _past_shuffles(flow, tensor) if layer.type == "SLICE"]
    sizes = (
        zip(shape(piece.operands[0]), shape(piece.outputs[0]), strict=True) for piece in slices
    )
    ends = ({layer.type for layer in _past_shuffles(flow, piece.outputs[0])} for piece in slices)
    thirds = len(slices) == 3 and all((3, 1) in pairs for pairs in sizes)
    return thirds and all("MATRIX_MULTIPLY" in end for end in ends)


def _scales_attention(flow: Flow, taint: Taint, reader: Layer) -> bool:
    """A factor beside attention's last matmul is folded into it, and the fused kernel has none."""
    if Taint.SCALED in taint and _attends(flow, reader):
        return True
    return Taint.ATTENDED in taint and _scales(flow, reader)


def _attends(flow: Flow, layer: Layer) -> bool:
    """Say whether it is a matmul of a softmax's result, perhaps moved or scaled."""
    pending = list(layer.operands) if layer.type == "MATRIX_MULTIPLY" else []
    while pending:
        source = flow.producer.get(pending.pop())
        if source and source.type == "SOFTMAX":
            return True
        if source and (source.type in VIEWS or _scales(flow, source)):
            pending += source.operands[: 1 if source.type in VIEWS else 2]
    return False


def _past_shuffles(flow: Flow, tensor: NetworkTensor) -> set[Layer]:
    """Return the layers that read `tensor`, as it is or through shuffles."""
    found, pending = set[Layer](), [tensor]
    while pending:
        for reader in flow.readers[pending.pop()]:
            if reader.type == "SHUFFLE":
                pending.append(reader.outputs[0])
            else:
                found.add(reader)
    return found


def _reduces_a_square(shape: Shapes, layer: Layer, reader: Layer) -> bool:
    """A reduced select over a static square may read a row's operand for a column's."""
    if layer.type != "SELECT" or reader.type != "REDUCE":
        return False
    table = list(shape(layer.outputs[0]))
    reduced = [size for axis, size in enumerate(table) if reader.attrs["axes"] >> axis & 1]
    return any(isinstance(size, int) and size > 1 and table.count(size) > 1 for size in reduced)


def _is_shared_output(flow: Flow, tensor: NetworkTensor) -> bool:
    """An output whose size the data decides can be garbage in a first run, if layers read it."""
    return len(flow.data_readers(tensor)) > 1 and flow.is_returned(tensor)


def _merges_extremes(first: list[float], second: list[float]) -> bool:
    """Constant factors in a row are multiplied first, which can give 0 or infinity."""
    return bool(second) and any(size > EXTREME or 0 < size < 1 / EXTREME for size in first + second)


def _factors(flow: Flow, layer: Layer) -> list[float]:
    """Return the least and the largest magnitude of a constant that `layer` scales by."""
    if layer.type != "ELEMENTWISE" or layer.attrs["op"] not in ("PROD", "DIV"):
        return []
    constants = filter(None, (flow.made_by(tensor, "CONSTANT") for tensor in layer.operands))
    sizes = [abs(constant.attrs["weights"]) for constant in constants]
    return [float(limit) for data in sizes if data.size for limit in (data.min(), data.max())]


def _endangers(taint: Taint, reader: Layer) -> bool:
    if Taint.PAIR in taint:
        return reader.type != "SHAPE"
    if Taint.SELECTED in taint and reader.type == "QUANTIZE":
        return True
    if taint & (Taint.SCALED | Taint.TWIN) and reader.type == "CONCATENATION":
        return True
    return Taint.RESHAPED_MATMUL in taint and reader.type not in UNFUSED.split()


def _taint(flow: Flow, shape: Shapes, layer: Layer, taints: dict[NetworkTensor, Taint]) -> Taint:
    before = [
        taints.get(tensor, Taint.NONE) & ~(Taint.PAIR | Taint.SELECTED) for tensor in layer.operands
    ]
    if layer.type == "MATRIX_MULTIPLY":
        matmuls = sum(one.type == layer.type for one in flow.readers[layer.operands[0]])
        attended = Taint.ATTENDED if _attends(flow, layer) else Taint.NONE
        return Taint.MATMUL | attended | (Taint.TWIN if matmuls > 1 else Taint.NONE)
    if layer.type == "SELECT":
        return Taint.SELECTED
    if layer.type == "ELEMENTWISE":
        kept = (before[0] | before[1]) & (Taint.MATMUL | Taint.TWIN)
        return kept | (Taint.SCALED if _scales(flow, layer) else Taint.NONE)
    if layer.type in ("SHUFFLE", "SLICE"):
        reshapes = layer.type == "SHUFFLE" and layer.attrs.get("reshape_dims", ()) is not None
        matmul = reshapes and before[0] & (Taint.MATMUL | Taint.RESHAPED_MATMUL)
        kept = before[0] & (Taint.SCALED | Taint.TWIN | Taint.ATTENDED)
        return kept | (Taint.RESHAPED_MATMUL if matmul else Taint.NONE)
    # The bug also shows where a softmax is written with a maximum and a sum.
    if layer.type == "SOFTMAX" or (layer.type == "REDUCE" and layer.attrs["op"] != "PROD"):
        sizes = enumerate(shape(layer.operands[0]))
        count = math.prod(size for axis, size in sizes if layer.attrs["axes"] >> axis & 1)
        return Taint.PAIR if count == 2 else Taint.NONE
    return before[0] if layer.type in TRANSPARENT else Taint.NONE


def _scales(flow: Flow, layer: Layer) -> bool:
    """Say whether it multiplies a whole tensor by one constant number."""
    if layer.type != "ELEMENTWISE":
        return False
    constants = (flow.made_by(tensor, "CONSTANT") for tensor in layer.operands)
    by_number = any(source and math.prod(source.attrs["shape"]) == 1 for source in constants)
    return by_number and (layer.attrs["op"] in ("PROD", "DIV") or _negates(flow, layer))


def _negates(flow: Flow, layer: Layer) -> bool:
    minuend = flow.made_by(layer.operands[0], "CONSTANT")
    return layer.attrs["op"] == "SUB" and minuend is not None and not minuend.attrs["weights"].any()


def wrong_aliases(flow: Flow) -> Iterator[Layer]:
    """Yield the layers that need a copy of their first operand, and not its memory.

    A scatter into a view loses track of its result, and another tensor overwrites it.
    """
    for layer in flow.of_type("SCATTER"):
        if any(flow.made_by(layer.operands[0], kind) for kind in VIEWS):
            yield layer


def batched_matmuls(flow: Flow, shape: Shapes) -> list[Layer]:
    """Return the matmuls that TensorRT 8.6 must not tune at a batch of 1."""
    return [p for p in flow.of_type("MATRIX_MULTIPLY") if not _is_linear_layer(flow, shape, p)]


def is_row(bias: Sequence[Any], matmul: Sequence[Any]) -> bool:
    return bias[-1] != 1 and bias[-1] == math.prod(bias) == matmul[-1]


def _is_linear_layer(flow: Flow, shape: Shapes, layer: Layer) -> bool:
    """Say whether a matmul has one constant matrix on its right, and only a bias after it."""
    weights, result = layer.operands[1], layer.outputs[0]
    if not flow.made_by(weights, "CONSTANT") or math.prod(shape(weights)[:-2]) != 1:
        return False
    return all(
        reader.attrs.get("op") == "SUM"
        and flow.made_by(reader.operands[-1], "CONSTANT")
        and is_row(shape(reader.operands[-1]), shape(result))
        for reader in flow.data_readers(result)
    )
