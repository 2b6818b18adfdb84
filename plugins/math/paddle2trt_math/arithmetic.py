"""Sums, differences, products, extremes and affine maps, element by element."""

import operator
from functools import reduce

import numpy as np

from core import Context, Tensor

from .registry import family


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
    return x.maximum(y)


@family.converter("pd_op.minimum")
def minimum(x: Tensor, y: Tensor) -> Tensor:
    return x.minimum(y)


@family.converter("pd_op.add_n")
def add_n(inputs: list[Tensor]) -> Tensor:
    return reduce(operator.add, [x for x in inputs if x.size != 0] or inputs[:1])


@family.converter("pd_op.scale", "pd_op.scale_")
def scale(
    x: Tensor, factor: Tensor, *, bias: float, bias_after_scale: bool, ctx: Context
) -> Tensor:
    """Paddle gives the factor and the bias the dtype of `x`, so integers stay exact."""
    factor, offset = factor.reshape().cast(x.dtype), ctx.constant(bias).cast(x.dtype)
    return x * factor + offset if bias_after_scale else (x + offset) * factor


@family.converter("pd_op.clip", "pd_op.clip_")
def clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    low, high = low.reshape(), high.reshape()
    x = x.checked(~(low > high), "the lower bound is above the upper bound")
    if not _is_open(low, -1, x):
        x = x.maximum(low.cast(x.dtype))
    if not _is_open(high, 1, x):
        x = x.minimum(high.cast(x.dtype))
    return x


def _is_open(bound: Tensor, side: int, x: Tensor) -> bool:
    """Say whether a bound is one that `paddle.clip` writes for integers when it is given none."""
    if bound.constant is None or x.dtype.kind == "f":
        return False
    return bool(side * bound.item() >= np.iinfo(x.dtype).max)
