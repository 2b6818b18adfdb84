"""Layers that compute: pointwise functions, reductions, matmuls and normalizations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from paddle2trt_compiler.reference.layers.base import (
    along,
    implements,
    mask_axes,
    pad,
    require_same_rank,
    single_axis,
)
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error

# NumPy has no erf, so it is expanded to second order around the nearest of these points. That is
# exact to float32, in which erf is 1 from the last point on.
_ERF_STEP, _ERF_END = 2.0**-10, 4.0
_ERF_POINTS = np.arange(0, _ERF_END + _ERF_STEP, _ERF_STEP)
_ERF_VALUES = np.array([math.erf(point) for point in _ERF_POINTS], np.float32)
_ERF_SLOPES = (2 / math.sqrt(math.pi) * np.exp(-(_ERF_POINTS**2))).astype(np.float32)


def _erf(x: Array) -> Array:
    size = np.minimum(np.abs(x), np.float32(_ERF_END))
    nearest = np.rint(size / np.float32(_ERF_STEP))
    index, point = nearest.astype(np.intp), nearest * np.float32(_ERF_STEP)
    offset = size - point
    value, slope = (table.take(index, mode="clip") for table in (_ERF_VALUES, _ERF_SLOPES))
    return np.copysign(value + slope * offset * (1 - point * offset), x)


def _flushed(x: Array) -> Array:
    """A kernel that is generated with fast math takes a subnormal operand for zero."""
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, x * np.zeros((), x.dtype), x)


def _fast_wave(wave: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """It also rounds an angle to a float32 number of turns."""
    return lambda x: wave((x * np.float32(1 / math.tau)).astype(np.float64) * math.tau)


def _divide(a: Array, b: Array) -> Array:
    return _flushed(a) / _flushed(b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f" or b.dtype.kind == "f":
        # For a lone exponent of 0.5 NumPy takes a square root, which differs at -inf and at -0.
        if (root := b == 0.5).any():
            a = np.where(root & ((a == -np.inf) | (a == 0)), np.abs(a), a)
        return np.power(a, b)
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.abs(b)))


_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "SUM": np.add,
    "SUB": np.subtract,
    "PROD": np.multiply,
    "DIV": _divide,
    "FLOOR_DIV": lambda a, b: np.floor(a / b) if a.dtype.kind == "f" else a // b,
    "POW": _power,
    "MAX": np.fmax,  # an engine's extremes and clips pass over NaN
    "MIN": np.fmin,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LESS": np.less,
}

_UNARY: dict[str, Callable[[Array], Array]] = {
    "EXP": np.exp,
    "LOG": np.log,
    "SQRT": np.sqrt,
    "RECIP": np.reciprocal,
    "ABS": np.abs,
    "NEG": np.negative,
    "SIN": _fast_wave(np.sin),
    "COS": _fast_wave(np.cos),
    "TAN": _fast_wave(np.tan),
    "SINH": np.sinh,
    "COSH": np.cosh,
    "ASIN": np.arcsin,
    "ACOS": np.arccos,
    "ATAN": np.arctan,
    "ASINH": np.arcsinh,
    "ACOSH": np.arccosh,
    "ATANH": np.arctanh,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "ROUND": np.rint,
    "ERF": _erf,
    "NOT": np.logical_not,
    "SIGN": np.sign,
    "ISINF": np.isinf,
    "ISNAN": np.isnan,
}

# Each takes the input, alpha and beta.
_ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "RELU": lambda x, a, b: np.maximum(x, 0),
    "SIGMOID": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "TANH": lambda x, a, b: np.tanh(x),
    "LEAKY_RELU": lambda x, a, b: np.where(x >= 0, x, a * x),
    "ELU": lambda x, a, b: np.where(x >= 0, x, a * np.expm1(x)),
    "SELU": lambda x, a, b: b * np.where(x > 0, x, a * np.expm1(x)),
    "SOFTSIGN": lambda x, a, b: x / (1 + np.abs(x)),
    "SOFTPLUS": lambda x, a, b: a * np.log(np.exp(b * x) + 1),
    "CLIP": lambda x, a, b: np.fmin(b, np.fmax(a, x)),
    "HARD_SIGMOID": lambda x, a, b: np.fmin(1, np.fmax(0, a * x + b)),
    "SCALED_TANH": lambda x, a, b: a * np.tanh(b * x),
    "THRESHOLDED_RELU": lambda x, a, b: np.where(x > a, x, 0),
    "GELU_ERF": lambda x, a, b: 0.5 * x * (1 + _erf(math.sqrt(0.5) * x)),
    "GELU_TANH": lambda x, a, b: (
        0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    ),
}


@implements("ELEMENTWISE")
def elementwise(a: Array, b: Array, *, op: str, through_float: bool = False) -> Array:
    require_same_rank(a, b)
    if through_float:
        return np.asarray(np.floor(a.astype("float32") / b.astype("float32"))).astype(a.dtype)
    return _BINARY[op](a, b)


@implements("UNARY")
def unary(x: Array, *, op: str, by_select: bool = False) -> Array:
    if by_select:
        return np.where(x > 0, x, -x)
    return _UNARY[op](_flushed(x) if op in ("LOG", "RECIP", "SIGN", "CEIL", "FLOOR") else x)


@implements("ACTIVATION")
def activation(x: Array, *, type: str, alpha: float, beta: float) -> Array:
    # NumPy 1 would widen a 0-D array that meets a Python float.
    return _ACTIVATIONS[type](np.atleast_1d(x), alpha, beta).reshape(x.shape)


@implements("SELECT")
def select(condition: Array, then: Array, otherwise: Array) -> Array:
    require_same_rank(condition, then, otherwise)
    return np.where(condition, then, otherwise)


@implements("PARAMETRIC_RELU")
def parametric_relu(x: Array, slopes: Array) -> Array:
    require_same_rank(x, slopes)
    return np.where(x >= 0, x, x * np.broadcast_to(slopes, x.shape))


@implements("SCALE")
def scale_shift_power(
    x: Array, *, mode: str, scale: Array, shift: Array, power: Array, channel_axis: int
) -> Array:
    for function, weights in ((np.multiply, scale), (np.add, shift), (np.power, power)):
        if weights is None or weights.size == 0:
            continue
        if mode == "CHANNEL":
            x = function(x, along(weights, channel_axis, x.ndim))
        else:
            x = function(x, weights.reshape(() if mode == "UNIFORM" else x.shape[channel_axis:]))
    return x


def _mean(x: Array, axes: tuple[int, ...], keep: bool = True) -> Array:
    total = x.sum(axes, np.float64, keepdims=keep)
    return (total / math.prod(x.shape[axis] for axis in axes)).astype(np.float32)


@implements("REDUCE")
def reduce(x: Array, *, op: str, axes: int, keep_dims: bool, through_float: bool = False) -> Array:
    if through_float and x.size:
        rounded = reduce(x.astype("float32"), op=op, axes=axes, keep_dims=keep_dims)
        return (
            np.asarray(rounded, "float32").astype(float).clip(-(2**31), 2**31 - 1).astype(x.dtype)
        )
    over, floating = mask_axes(axes, x.ndim), x.dtype.kind == "f"
    if op in ("MAX", "MIN"):
        low, high = (
            (-np.inf, np.inf) if floating else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        )
        extreme: Any = _BINARY[op]
        return extreme.reduce(x, over, keepdims=keep_dims, initial=low if op == "MAX" else high)
    if op == "AVG" and floating:
        return _mean(x, over, keep_dims)
    if op == "PROD":
        return x.prod(over, x.dtype, keepdims=keep_dims)
    if op not in ("SUM", "AVG"):
        raise Error(f"{op} is not a reduction.")
    total = np.asarray(x.sum(over, np.float64 if floating else x.dtype, keepdims=keep_dims))
    return total if op == "SUM" else _divide(total, np.array(math.prod(x.shape[i] for i in over)))


@implements("CUMULATIVE")
def cumulative(x: Array, axis: Array, *, op: str, exclusive: bool, reverse: bool) -> Array:
    direction = -1 if reverse else 1
    rows = np.moveaxis(x, axis.item(), -1)[..., ::direction]
    sums = rows.cumsum(-1, np.float64 if x.dtype.kind == "f" else x.dtype)
    if exclusive:
        sums = pad(sums, [1], [-1])
    return np.moveaxis(sums[..., ::direction], -1, axis.item())


@implements("SOFTMAX")
def softmax(x: Array, *, axes: int) -> Array:
    axis = single_axis(axes, x.ndim)
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


@implements("MATRIX_MULTIPLY")
def matrix_multiply(a: Array, b: Array, *, op0: str, op1: str) -> Array:
    a = a[..., None, :] if op0 == "VECTOR" else a.swapaxes(-1, -2) if op0 == "TRANSPOSE" else a
    b = b[..., :, None] if op1 == "VECTOR" else b.swapaxes(-1, -2) if op1 == "TRANSPOSE" else b
    require_same_rank(a, b)
    product = np.matmul(_for_blas(a), _for_blas(b))
    return product.squeeze(tuple(i for i, op in ((-2, op0), (-1, op1)) if op == "VECTOR"))


def _for_blas(x: Array) -> Array:
    """NumPy falls back to a slow loop for matrices whose rows and columns are both strided."""
    dense = x.itemsize in x.strides[-2:] and all(stride > 0 for stride in x.strides[-2:])
    return x if dense else np.ascontiguousarray(x)


@implements("EINSUM")
def einsum(*operands: Array, equation: str) -> Array:
    return np.einsum(equation.replace(" ", ""), *operands, optimize=len(operands) > 1)


@implements("NORMALIZATION")
def normalization(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    axes: int,
    epsilon: float,
    num_groups: int,
    is_v2: bool = False,
) -> Array:
    require_same_rank(x, scale, bias)
    over, shape = mask_axes(axes, x.ndim), x.shape
    if num_groups > 1:
        members = shape[1] // num_groups
        x = x.reshape(shape[0], num_groups, members, *shape[2:])
        over = (2, *(axis + 1 for axis in over if axis >= 2))
        if not is_v2:  # The first version takes one coefficient per group, not per channel.
            if {scale.shape[1], bias.shape[1]} - {1, num_groups}:
                raise Error(f"scale and bias must have one entry for each of {num_groups} groups.")
            scale, bias = (w.repeat(members, 1) if w.shape[1] > 1 else w for w in (scale, bias))
    centred = x - _mean(x, over)
    normal = centred / np.sqrt(_mean(centred * centred, over) + np.float32(epsilon))
    return normal.reshape(shape) * scale + bias


@implements("LRN")
def lrn(x: Array, *, window_size: int, alpha: float, beta: float, k: float) -> Array:
    channels, half = x.shape[-3], window_size // 2
    squares = pad(x * x, [half, 0, 0], [half, 0, 0])
    total: Any = sum(squares[..., i : i + channels, :, :] for i in range(window_size))
    return x / (k + alpha / window_size * total) ** beta


def _steps(scale: Array, axis: int, rank: int) -> Array:
    return along(scale.ravel(), axis, rank) if scale.size > 1 else scale.reshape(())


@implements("QUANTIZE")
def quantize(x: Array, scale: Array, _zero: Array | None = None, *, axis: int) -> Array:
    """NVIDIA's guide has it multiply by the reciprocal."""
    return np.rint(x * np.reciprocal(_steps(scale, axis, x.ndim))).clip(-128, 127)


@implements("DEQUANTIZE")
def dequantize(x: Array, scale: Array, _zero: Array | None = None, *, axis: int) -> Array:
    return x.astype(np.float32) * _steps(scale, axis, x.ndim)
