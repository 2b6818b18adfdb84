"""Choosing the float type that each layer computes in, from what is known of its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from paddle2trt_compiler.tensor.dim import Dim
from paddle2trt_compiler.tensor.node import (
    BOOL,
    DECAYING,
    FLOAT16,
    FLOAT32,
    FOREIGN,
    GATHER,
    JOINS,
    MATMUL,
    MOVES,
    PAIR,
    SELECT,
    SQUARE,
    SWAMPS,
    Node,
    is_float,
)
from paddle2trt_runtime.dtypes import DType

if TYPE_CHECKING:
    from paddle2trt_compiler.tensor.network_builder import NetworkBuilder
    from paddle2trt_compiler.tensor.tensor import Tensor

# Their results are small where their operands are, or they choose by such operands.
POINTWISE = (
    *(("source",), DECAYING, SELECT, GATHER, SQUARE, ("unary", "abs")),
    *(("binary", name) for name in ("PROD", "POW", "MIN", "EQUAL", "LESS")),
)
COPIES = (("transpose",), ("slice",), ("concat",))


@dataclass(frozen=True)
class LayerPrecision:
    """The float type that a layer computes in, and the flags of `Tensor` for its result."""

    compute: DType
    exact: bool
    wide: bool
    ids: bool
    summed: bool
    fused: bool

    @classmethod
    def choose(
        cls, builder: NetworkBuilder, inputs: Sequence[Tensor], dtype: DType, kind: tuple[Any, ...]
    ) -> LayerPrecision:
        heavy = kind in (FOREIGN, MATMUL)
        ids = any(tensor.ids for tensor in inputs)
        wide = not heavy and (any(map(is_wide, inputs)) or (ids and kind[:1] in JOINS))
        compute, exact = _precision(builder, inputs, dtype, wide)
        exact = exact and not heavy
        summed = heavy or any(tensor.summed for tensor in inputs)
        fused = kind == FOREIGN or any(tensor.fused for tensor in inputs)
        return cls(compute, exact, wide, ids and exact, summed, fused)

    def mark(self, result: Tensor) -> None:
        result.exact = self.exact
        if is_float(result.dtype):
            result.wide, result.ids = self.wide, self.ids
            result.summed, result.fused = self.summed, self.fused


def widen_history(x: Tensor) -> bool:
    """Compute `x` in float32 all the way from the inputs, and say whether that is possible.

    It is not after a matmul or its like, whose rounding remains.
    """
    if x.summed or x.dtype != FLOAT32:
        return False
    pending, seen = [x], set()
    while pending:
        node = pending.pop().node
        if node is None or node.compute is None or node.kind == PAIR or node in seen:
            continue
        seen.add(node)
        floats = [one for one in node.inputs if not isinstance(one, Dim) and is_float(one.dtype)]
        if all(one.dtype == FLOAT32 for one in floats):
            node.compute = FLOAT32
            pending += floats
    return True


def widen_small_numbers(x: Tensor) -> bool:
    """Compute in float32 the layers that make or pass on the small numbers of `x`.

    They would underflow float16, and a logarithm tells them apart. Say whether `x` is then wide.
    """
    if x.builder.precision != FLOAT16 or x.dtype != FLOAT32:
        return False
    pending, seen = [x], set[Node]()
    while pending:
        node = pending.pop().node
        if node is None or node in seen or not _keeps_small_numbers(node):
            continue
        seen.add(node)
        operands = [one for one in node.inputs if not isinstance(one, Dim) and one.constant is None]
        if all(one.dtype != FLOAT16 for one in operands):
            node.compute = node.compute and FLOAT32
            followed = (one for one in operands if one.dtype in (FLOAT32, BOOL))
            pending += followed if node.kind != DECAYING else ()
    x.builder.copies_small_numbers |= any(_copies(node, seen) for node in seen)
    return x.node in seen


def _copies(node: Node, small: set[Node]) -> bool:
    sources = (one.node for one in node.inputs if not isinstance(one, Dim))
    return node.kind[:1] in COPIES and not small.isdisjoint(sources)


def _keeps_small_numbers(node: Node) -> bool:
    if node.kind in (("binary", "SUM"), ("binary", "MAX")):
        constants = (one.constant for one in node.inputs if not isinstance(one, Dim))
        return all(data is None or data.max(initial=0) < SWAMPS for data in constants)
    return node.kind in POINTWISE or (bool(node.kind) and node.kind[0] in MOVES)


def _overflows_half(tensor: Tensor) -> bool:
    data = tensor.constant
    if data is None or max(data.max(initial=0), -data.min(initial=0)) <= 65504:
        return False
    return bool((abs(data[np.isfinite(data)]) > 65504).any())


def is_wide(tensor: Tensor) -> bool:
    """Say whether a tensor is, or comes from, a constant too small or too large for float16."""
    data = tensor.constant
    if data is None or not data.size or tensor.dtype != FLOAT32:
        return tensor.wide
    tiny = abs(data.flat[0]) < 2**-14 and 0 < abs(data).max() < 2**-14
    return bool(tiny) or _overflows_half(tensor)


def _is_weights(tensor: Tensor) -> bool:
    """Say whether a constant is an array of fractions, such as an embedding table."""
    data = tensor.constant
    if data is None or data.size <= 1:
        return False
    return any((part != np.trunc(part)).any() for part in (data.flat[:64], data))


def _precision(
    builder: NetworkBuilder, inputs: Sequence[Tensor], to: DType, wide: bool
) -> tuple[DType, bool]:
    """Return the type to compute in, and whether the result should stay in float32."""
    floats = [tensor for tensor in inputs if is_float(tensor.dtype)]
    if builder.scope.compute is None or builder.only_float32:
        return FLOAT32, False
    if FLOAT16 in (to, *(tensor.dtype for tensor in floats)):
        return (FLOAT16 if all(t.dtype == FLOAT16 for t in floats) else FLOAT32), False
    if builder.scope.compute == FLOAT32:
        return FLOAT32, False
    # Floats that come from integers are sizes or indices, which half precision would round.
    computed = [tensor for tensor in floats if tensor.constant is None]
    exact = all(t.exact for t in computed) if computed else not any(map(_is_weights, floats))
    if exact or (builder.scope.compute == FLOAT16 and (wide or any(map(_overflows_half, floats)))):
        return FLOAT32, exact
    return builder.scope.compute, False
