"""Sums, differences, products, extremes and affine maps, element by element."""

import operator
from functools import reduce

from core import Context, Tensor

from .logic import keeping_nan
from .registry import family

FLOAT16_MAX = 65504


@family.converter("pd_op.add", "pd_op.add_")
def add(x: Tensor, y: Tensor) -> Tensor:
    return x + y


@family.converter("pd_op.subtract", "pd_op.subtract_")
def subtract(x: Tensor, y: Tensor) -> Tensor:
    return x - y


@family.converter("pd_op.multiply", "pd_op.multiply_")
def multiply(x: Tensor, y: Tensor) -> Tensor:
    return x * y


@family.converter("pd_op.maximum")
def maximum(x: Tensor, y: Tensor) -> Tensor:
    return keeping_nan(x.maximum(y), x, y)


@family.converter("pd_op.minimum")
def minimum(x: Tensor, y: Tensor) -> Tensor:
    return keeping_nan(x.minimum(y), x, y)


@family.converter("pd_op.add_n")
def add_n(inputs: list[Tensor]) -> Tensor:
    return reduce(operator.add, [x for x in inputs if x.size != 0] or inputs[:1])


@family.converter("pd_op.scale", "pd_op.scale_")
def scale(
    x: Tensor, factor: Tensor, *, bias: float, bias_after_scale: bool, ctx: Context
) -> Tensor:
    """Paddle gives the factor and the bias the dtype of `x`, so integers stay exact."""
    factor, offset = factor.reshape().cast(x.dtype), ctx.constant(bias, x.dtype)
    if x.dtype.kind == "f" and not bias and not bias_after_scale and not x.is_shape:
        return x.equal(0).where(x * x, x) * factor  # adding 0 makes 0 of -0
    if x.dtype.kind == "f" and not bias and factor.constant is not None and factor.item() < 0:
        return 0 - x * -factor  # Paddle adds its bias of 0, so it does not make -0 of 0
    return x * factor + offset if bias_after_scale else (x + offset) * factor


@family.converter("pd_op.increment", "pd_op.increment_")
def increment(x: Tensor, *, value: float, ctx: Context) -> Tensor:
    return x + ctx.constant(value, x.dtype)


@family.converter("pd_op.clip", "pd_op.clip_")
def clip(x: Tensor, low: Tensor, high: Tensor, *, ctx: Context) -> Tensor:
    low, high = low.reshape(), high.reshape()
    if not (x.is_shape and low.is_shape and high.is_shape):  # a check would take it off the host
        x = x.checked(low <= high, "the lower bound is above the upper bound")
    clipped = x
    if not _is_open(low, -1, x, ctx):
        clipped = clipped.maximum(low.cast(x.dtype))
    if not _is_open(high, 1, x, ctx):
        clipped = clipped.minimum(high.cast(x.dtype))
    known = [bound.item() for bound in (low, high) if bound.constant is not None]
    with ctx.fp32(any(abs(bound) > FLOAT16_MAX for bound in known)):
        return keeping_nan(clipped, x)


def _is_open(bound: Tensor, side: int, x: Tensor, ctx: Context) -> bool:
    """Say whether a bound lies beyond every integer that TensorRT can hold for `x`."""
    if bound.constant is None or x.dtype.kind == "f":
        return False
    wide = x.dtype == "int64" and (x.is_shape or ctx.trt_version.matches(">=10"))
    return bool(side * bound.item() >= (2**63 if wide else 2**31))


@family.converter("pd_op.lerp", "pd_op.lerp_")
def lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return x + weight * (y - x)
