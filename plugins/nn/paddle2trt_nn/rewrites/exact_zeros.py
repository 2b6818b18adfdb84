"""Giving a zero the sign that Paddle gives it, where a later op can tell.

Paddle's `x * 2` also adds 0, which makes 0 of -0. An engine leaves such additions out.
"""

from __future__ import annotations

import math

import numpy as np

from core import Op, Rewriter, Tensor, Value

from ..registry import family
from .affine import constant_of
from .rounding import BLURS, Search, decides, is_among, used

SUMS = "sum mean"
IN_PLACE_TOO = "scale add cumsum thresholded_relu"
ADDS_ZERO = f"{IN_PLACE_TOO} {SUMS} add_n selu"
KEEP_THE_SIGN = "erf sin tanh silu swish gelu mish"  # of those that blur the last digit
OPS = [f"pd_op.{name}" for name in (*ADDS_ZERO.split(), *(f"{n}_" for n in IN_PLACE_TOO.split()))]


@family.converter("nn.positive_zeros")
def positive_zeros(x: Tensor) -> Tensor:
    return x if x.is_shape else x.equal(0).where(x * x, x)


def _adds_zero(op: Op) -> bool:
    """Say whether `op` never gives -0, for a reason that an engine may leave out."""
    if is_among(op, "scale"):
        return op.attrs["bias_after_scale"] and not op.attrs["bias"]
    if is_among(op, "add"):
        constants = (data for data in map(constant_of, op.operands) if data is not None)
        return any(not data.any() and not np.signbit(data).any() for data in constants)
    if is_among(op, SUMS):  # which may have one term
        sides = (op.operands[0], op.results[0])
        return len({math.prod(filter(None, getattr(v, "shape", ()) or ())) for v in sides}) == 1
    return is_among(op, ADDS_ZERO)


def _hides_the_sign(op: Op) -> bool:
    if is_among(op, "scale") and op.attrs["bias"]:
        return True
    blurs = is_among(op, BLURS) and not is_among(op, KEEP_THE_SIGN)
    return blurs or _adds_zero(op) or is_among(op, "abs square")


def _reads_the_sign(reader: Op, value: Value) -> bool:
    if is_among(reader, "divide copysign"):
        return reader.operands[1] is value
    return is_among(reader, "atan2 reciprocal rsqrt")


def _shows_the_sign(graph: Rewriter, op: Op) -> bool:
    values = used(graph, op.results)
    return any(_reads_the_sign(one, value) for value in values for one in graph.readers(value))


_SEARCH = Search(
    lambda graph, op: not _hides_the_sign(op) and _shows_the_sign(graph, op), _hides_the_sign
)


@family.rewriter(*OPS)
def make_zeros_positive(op: Op, graph: Rewriter) -> Value | None:
    """It comes before the folds, which would absorb `op`."""
    result = op.results[0]
    if not isinstance(result, Value) or result.dtype is None or result.dtype.kind != "f":
        return None
    if not _adds_zero(op) or not (_shows_the_sign(graph, op) or _SEARCH.finds(graph, op)):
        return None
    x, *others = op.operands
    if is_among(op, "scale") and decides(graph, op):  # which the new op has no readers to show
        x = graph.emit("nn.rounded", x)
    return graph.emit("nn.positive_zeros", graph.emit(op.name, x, *others, **op.attrs))
