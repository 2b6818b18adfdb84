"""Fourier transforms, as products with tables of cosines and sines.

The ops here take and give real and imaginary parts. `pairs.py` writes Paddle's ops in them.
"""

import math

from core import Context, Dim, Size, Tensor, Unsupported

from .registry import family

MAX_LENGTH = 4096  # the tables grow with its square
ATTRIBUTES = "axes", "normalization", "forward", "onesided", "last_dim_size"

Parts = tuple[Tensor, Tensor]


def _tables(ctx: Context, rows: Size, columns: Size, length: Size, forward: bool) -> Parts:
    """Return the cosine and sine of each product of a row and a column, in turns of `length`."""
    if (longest := Dim.bounds(length)[1]) > MAX_LENGTH:
        raise Unsupported(f"it transforms up to {MAX_LENGTH} points, and this may be {longest}")
    steps = ctx.arange(length)
    angles = steps.cast("float32") * (2 * math.pi) / ctx.constant([length]).cast("float32")
    sines = (-angles if forward else angles).unary("sin")
    sines = (steps * 2).equal(length).where(0, sines)  # so that what is real stays real
    turns = ctx.arange(rows)[:, None] * ctx.arange(columns) % length
    return angles.unary("cos").gather(turns), sines.gather(turns)


def _along(x: Tensor, table: Tensor, axis: int) -> Tensor:
    return (x.moveaxis(axis, -1).finite() @ table).moveaxis(-1, axis)


def _transform(ctx: Context, parts: Parts, axes: list[int], forward: bool) -> Parts:
    real, imag = parts
    for axis in axes:
        length = real.shape[axis]
        cos, sin = _tables(ctx, length, length, length, forward)
        real, imag = (
            _along(real, cos, axis) - _along(imag, sin, axis),
            _along(real, sin, axis) + _along(imag, cos, axis),
        )
    return real, imag


def _normalized(ctx: Context, x: Tensor, points: Size, normalization: str, forward: bool) -> Tensor:
    count = ctx.constant([points]).cast("float32")
    if normalization == "ortho":
        return x / count.unary("sqrt")
    return x / count if (normalization == "forward") == forward else x


@family.converter("math.fft_r2c")
def from_reals(
    x: Tensor, *, axes: list[int], normalization: str, forward: bool, onesided: bool, ctx: Context
) -> Parts:
    *others, last = axes
    length, points = x.shape[last], math.prod(x.shape[axis] for axis in axes)
    with ctx.fp32():
        cos, sin = _tables(ctx, length, length // 2 + 1 if onesided else length, length, forward)
        x = _normalized(ctx, x, points, normalization, forward)
        return _transform(ctx, (_along(x, cos, last), _along(x, sin, last)), others, forward)


@family.converter("math.fft_c2c")
def from_complex(
    real: Tensor, imag: Tensor, *, axes: list[int], normalization: str, forward: bool, ctx: Context
) -> Parts:
    points = math.prod(real.shape[axis] for axis in axes)
    with ctx.fp32():
        real, imag = (_normalized(ctx, x, points, normalization, forward) for x in (real, imag))
        return _transform(ctx, (real, imag), axes, forward)


@family.converter("math.fft_c2r")
def to_reals(
    real: Tensor,
    imag: Tensor,
    *,
    axes: list[int],
    normalization: str,
    forward: bool,
    last_dim_size: int,
    ctx: Context,
) -> Tensor:
    """The last axis holds half of a spectrum, in which all but the ends stand for two terms."""
    *others, last = axes
    length = last_dim_size or 2 * (real.shape[last] - 1)
    kept, points = length // 2 + 1, length * math.prod(real.shape[axis] for axis in others)
    with ctx.fp32():
        halves = real.narrow(last, 0, kept), imag.narrow(last, 0, kept)
        real, imag = _transform(ctx, halves, others, forward)
        terms = ctx.arange(kept)[:, None]
        counts = (terms.equal(0) | (terms * 2).equal(length)).where(1.0, 2.0)
        cos, sin = (table * counts for table in _tables(ctx, kept, length, length, forward))
        result = _along(real, cos, last) - _along(imag, sin, last)
        return _normalized(ctx, result, points, normalization, forward)


@family.converter(
    "pd_op.fft_r2c",
    "pd_op.fft_c2c",
    "pd_op.fft_c2r",
    ignores=dict.fromkeys(ATTRIBUTES, "the rewritten op reads it"),
)
def not_rewritten(_x: Tensor) -> Tensor:
    """Paddle's own op is only left where the rewrite on pairs was undone. Say what that needs."""
    raise Unsupported(
        f"it takes up to {MAX_LENGTH} points, and complex values that the model makes from reals "
        "and turns into reals again by plain arithmetic"
    )
