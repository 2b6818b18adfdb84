"""Powers and roots."""

import operator
from functools import reduce

from core import Context, Tensor, Unsupported

from .registry import family


@family.converter("pd_op.square", "pd_op.square_")
def square(x: Tensor) -> Tensor:
    return x * x


@family.converter("pd_op.rsqrt", "pd_op.rsqrt_")
def rsqrt(x: Tensor) -> Tensor:
    return x.unary("sqrt").unary("recip")


@family.converter("pd_op.pow", "pd_op.pow_")
def power(x: Tensor, *, y: float) -> Tensor:
    if x.dtype.kind != "f":
        return _whole_power(x, int(y))
    return _whole_power(x, int(y)) if y in (2, 3) else x**y


@family.converter("pd_op.elementwise_pow")
def elementwise_pow(x: Tensor, y: Tensor, *, ctx: Context) -> Tensor:
    if x.dtype.kind == "f":
        return x**y
    if y.constant is not None and y.size == 1 and y.item() >= 0:
        return _whole_power(x, y.item()).reshape((1,) * (y.ndim - x.ndim) + x.shape)
    # Beyond 63 only the powers of 0, 1 and -1 fit, and they depend on the parity alone.
    count = y.minimum(62 + y % 2).unsqueeze(-1)
    result = (ctx.arange(63) < count).where(x.unsqueeze(-1), 1).prod(-1)
    inverse = abs(x).equal(1).where((y % 2).equal(0).where(1, x), 0)
    return (y < 0).where(inverse, result)


def _whole_power(x: Tensor, exponent: int) -> Tensor:
    """Multiply a power out, because TensorRT's own takes floats only and rounds."""
    if exponent < 0:
        raise Unsupported("Paddle does not define a negative power of integers")
    factors = []
    for bit in range(exponent.bit_length()):
        x = x * x if bit else x
        if exponent >> bit & 1:
            factors.append(x)
    return reduce(operator.mul, factors) if factors else x * 0 + 1
