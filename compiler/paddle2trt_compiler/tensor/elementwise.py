"""Tensor methods that work element by element, with NumPy's broadcasting."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from paddle2trt_compiler.tensor import dim, integers
from paddle2trt_compiler.tensor.derive import derive
from paddle2trt_compiler.tensor.dim import INT32_MAX, INT32_MIN, Dim, Size
from paddle2trt_compiler.tensor.folding import Folding
from paddle2trt_compiler.tensor.movement import unexpanded, with_rank
from paddle2trt_compiler.tensor.node import (
    BOOL,
    DECAYING,
    FLOAT16,
    FLOAT32,
    INT32,
    INT64,
    MOVES,
    NARROW_INTS,
    SELECT,
    SQUARE,
    agree,
    hull,
    is_float,
)
from paddle2trt_compiler.tensor.precision import widen_history, widen_small_numbers
from paddle2trt_compiler.tensor.traits import replaceable
from paddle2trt_runtime.dtypes import DType
from paddle2trt_runtime.errors import Unsupported

if TYPE_CHECKING:
    from paddle2trt_compiler.tensor.network_builder import NetworkBuilder
    from paddle2trt_compiler.tensor.tensor import Tensor

# TensorRT's operation: the same in NumPy, and on sizes.
BINARY: dict[str, tuple[Callable[..., Any], Callable[[Any, Any], Size] | None]] = {
    "SUM": (np.add, operator.add),
    "SUB": (np.subtract, operator.sub),
    "PROD": (np.multiply, operator.mul),
    "DIV": (np.divide, None),
    "FLOOR_DIV": (np.floor_divide, operator.floordiv),
    "POW": (np.power, None),
    "MIN": (np.minimum, Dim.min),
    "MAX": (np.maximum, Dim.max),
    "LESS": (np.less, Dim.less),
    "EQUAL": (np.equal, Dim.equal),
    "AND": (np.logical_and, Dim.min),
    "OR": (np.logical_or, Dim.max),
    "XOR": (np.logical_xor, lambda a, b: 1 - Dim.equal(a, b)),
}
LOGICAL, COMPARISONS, GROWING = ("AND", "OR", "XOR"), ("LESS", "EQUAL"), ("SUM", "SUB", "PROD")
UNARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "abs", "ceil", "floor", "sign")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "round")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    "recip": np.reciprocal,
    "neg": np.negative,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "not": np.logical_not,
}
HALF_INTEGERS = 2048  # float16 holds every whole number up to this
ON_HOST = frozenset({"abs", "ceil", "floor", "neg", "not", "round"})
# TensorRT may generate a kernel with fast math. Its sin, cos and tan are inexact for large angles.
# It also flushes subnormal operands to zero, which matters where a function has a jump or a pole.
TRIGONOMETRIC, STEEP_AT_ZERO = ("sin", "cos", "tan"), ("log", "recip", "sign", "ceil", "floor")
SMALL, LIFT = 2.0**-100, 2.0**24  # their product is small too, and every subnormal is lifted enough
TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410  # 2**192 / 2 pi
ANGLE_DIGITS = (97, 66, 35, 4)  # the powers of two at which an angle is split into int32 digits


def _alike(first: Any, second: Any, home: Tensor) -> tuple[Tensor, Tensor]:
    """Return two operands as tensors of one dtype. A number takes the tensor's, if it can."""
    builder, kind = home.builder, type(home)
    dtypes = [item.dtype for item in (first, second) if isinstance(item, kind)]
    floats = [dtype for dtype in dtypes if is_float(dtype)]
    if not floats and any(
        np.asarray(i).dtype.kind == "f" for i in (first, second) if not isinstance(i, kind | Dim)
    ):
        floats = [FLOAT32]
    if not dtypes or dtypes == [BOOL]:
        dtypes = [BOOL if all(isinstance(i, bool | kind) for i in (first, second)) else INT32]
    dtype = np.result_type(*(floats or dtypes))
    return builder.operand(first, dtype).cast(dtype), builder.operand(second, dtype).cast(dtype)


def _aligned(tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[Size]]:
    ndim = max(tensor.ndim for tensor in tensors)
    ranked, shape = [with_rank(tensor, ndim) for tensor in tensors], []
    for axis, sizes in enumerate(zip(*(tensor.shape for tensor in ranked), strict=True)):
        shape.append(reduce(dim.broadcast, sizes))
        if ranked[0].builder.scope.optional and len({*sizes} - {1}) > 1:
            ranked = [t.expand(*t.shape[:axis], shape[-1], *t.shape[axis + 1 :]) for t in ranked]
        elif len({*sizes}) > 1:
            agree(ranked[0].builder, sizes, f"the sizes of broadcast axis {axis}", spare=1)
    return ranked, shape


def _surely_broadcast(x: Tensor, y: Tensor) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(x.shape, y.shape, strict=True))


def binary(name: str, first: Any, second: Any, home: Tensor, settle: bool = True) -> Tensor:
    x, y = _alike(first, second, home)
    if x.dtype == BOOL and name not in LOGICAL:
        result = binary(name, x.cast(INT32), y.cast(INT32), home)
        return result.cast(BOOL)
    if name in LOGICAL and x.dtype != BOOL:
        raise Unsupported(f"TensorRT has no bitwise operations on {x.dtype}")
    if name in ("DIV", "POW") and not is_float(x.dtype):
        raise Unsupported(f"/ and ** take floats, not {x.dtype}")
    if name == "FLOOR_DIV" and y.sizes is not None:
        x.builder.require(math.prod(y.limits or (0,)) > 0, "a size may be divided by zero")
    (x, y), shape = _aligned([x, y])
    bare = unexpanded(x), unexpanded(y)
    if (bare[0] is not x or bare[1] is not y) and _surely_broadcast(x, y):
        return binary(name, *bare, home, settle).expand(shape)
    neutral = {"SUM": 0, "SUB": 0, "PROD": 1, "DIV": 1, "POW": 1}.get(name)
    for kept, other in ((x, y), (y, x))[: 2 if name in ("SUM", "PROD") else 1]:
        if other.constant is not None and other.size == 1 and other.constant.item() == neutral:
            return kept
    if settle and (settled := integers.settled_by_limits(name, x, y, tuple(shape))) is not None:
        return settled
    result = binary_layer(x.builder, name, x, y, shape)
    if name == "DIV" and _in_float32(result) and _is_fed(y):
        with x.builder.fp32():
            lift = (abs(y) < SMALL).where(LIFT, 1.0)
            return _instead_of(result, x * lift / (y * lift))
    lo, hi = y.limits or (-1, -1)
    if name not in GROWING and not (name == "FLOOR_DIV" and lo <= -1 <= hi):
        return result
    return integers.checked_int(result, lambda: integers.fits(name, x, y, result))


@replaceable
def binary_layer(
    builder: NetworkBuilder, name: str, x: Tensor, y: Tensor, shape: Sequence[Size]
) -> Tensor:
    fold, on_sizes = BINARY[name]
    symbolic = np.frompyfunc(on_sizes, 2, 1) if on_sizes and x.dtype not in NARROW_INTS else None
    test = name in COMPARISONS or name in LOGICAL
    return derive(
        builder,
        lambda net, a, b: net.network.add_elementwise(
            a, b, getattr(net.trt.ElementWiseOperation, name)
        ),
        [x, y],
        shape,
        BOOL if test else x.dtype,
        Folding(fold, symbolic, on_host=name != "POW"),
        limits=None if test else integers.limits_of(name, x, y),
        kind=SQUARE if _is_square(name, x, y) else ("binary", name),
    )


def _is_square(name: str, x: Tensor, y: Tensor) -> bool:
    if name == "POW":
        return y.constant is not None and y.size == 1 and y.constant.item() == 2
    return name == "PROD" and x.node is not None and (x.node, x.output) == (y.node, y.output)


def operation(name: str, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(x: Tensor, other: Any) -> Tensor:
        return binary(name, other, x, x) if reflected else binary(name, x, other, x)

    return method


def remainder(x: Tensor, other: Any) -> Tensor:
    """Return the remainder with the sign of the divisor, as Python does."""
    x, y = _alike(x, other, x)
    if x.items is not None and y.items is not None:
        x.builder.require(math.prod(y.limits or (0,)) > 0, "a size may be divided by zero")
        return x.builder.symbolic(
            np.asarray(np.frompyfunc(operator.mod, 2, 1)(x.items, y.items), object), x.dtype
        )
    if is_float(x.dtype):
        return x - x // y * y
    # The intermediate values may wrap, but the result cannot, so they need no overflow checks.
    held = INT64 if x.dtype == INT64 and x.builder.target.has_int64 else INT32
    a, b = x.cast(held), y.cast(held)
    result = (a - a // b * b).retyped(x.dtype)
    if (limits := y.limits) is not None:
        result.known_limits = (min(limits[0], 0), max(limits[1], 0))
    return result


def unary(x: Tensor, name: str) -> Tensor:
    """Apply one of TensorRT's unary operations by name, such as "exp" or "round" (to even)."""
    if x.dtype != BOOL and not is_float(x.dtype):
        on_integers: dict[str, Callable[[], Tensor]] = {
            "neg": lambda: 0 - x,
            "abs": lambda: x.maximum(0 - x) if x.dtype.kind == "i" else x,
            "sign": lambda: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype),
            **dict.fromkeys(("floor", "ceil", "round"), lambda: x),
        }
        if name in on_integers:
            return on_integers[name]()
    if not (x.dtype == BOOL if name == "not" else is_float(x.dtype)):
        raise Unsupported(f"TensorRT's {name} does not take {x.dtype}")
    lifted = with_rank(x, 1)  # TensorRT 8 takes no 0-D input here
    # Half precision would round an angle of some thousands by a whole radian.
    wide = name in TRIGONOMETRIC and not x.exact and widen_history(lifted)
    with x.builder.fp32(wide or (name == "log" and widen_small_numbers(lifted))):
        result = _unary_layer(lifted, name)
    if _in_float32(result) and (name in TRIGONOMETRIC or (name in STEEP_AT_ZERO and _is_fed(x))):
        with x.builder.fp32():
            result = _instead_of(result, _despite_fast_math(lifted, name))
    return result.reshape(x.shape)


def _unary_layer(x: Tensor, name: str) -> Tensor:
    return derive(
        x.builder,
        lambda net, raw: net.network.add_unary(raw, getattr(net.trt.UnaryOperation, name.upper())),
        [x],
        x.shape,
        x.dtype,
        Folding(UNARY[name], (lambda items: 1 - items) if name == "not" else None, name in ON_HOST),
        limits=x.limits and (1 - x.limits[1], 1 - x.limits[0]),  # only bools get here
        kind=DECAYING if name == "exp" else ("unary", name),
    )


def _in_float32(x: Tensor) -> bool:
    """Say whether the GPU computes `x` in float32. Half precision rounds more than fast math."""
    return (
        x.dtype == FLOAT32 and not x.is_shape and x.node is not None and x.node.compute == FLOAT32
    )


def _is_fed(x: Tensor) -> bool:
    """Say whether `x` holds an input's own numbers. Computed ones may underflow to 0 anyway."""
    while x.node is not None and x.node.kind[:1] and x.node.kind[0] in MOVES:
        x = x.node.inputs[0]  # type: ignore[assignment]
    return x.node is not None and x.node.kind == ("source",)


def _instead_of(result: Tensor, other: Tensor) -> Tensor:
    return replace(other, exact=result.exact, wide=result.wide)


def _despite_fast_math(x: Tensor, name: str) -> Tensor:
    if name in TRIGONOMETRIC:
        return _unary_layer((abs(x) < 8).where(x, _reduced_angle(x)), name)
    small = abs(x) < SMALL
    result = _unary_layer(x * small.where(LIFT, 1.0), name)
    if name == "log":
        return small.where(result - math.log(LIFT), result)
    return small.where(result * LIFT, result) if name == "recip" else result


def _reduced_angle(x: Tensor) -> Tensor:
    """Return `x` modulo 2 pi, by Payne and Hanek's method: int32 products wrap at 2 pi.

    Unlike the terms of a split constant, they cannot be merged and rounded by the builder.
    """
    wholes = [(x * 2.0**-power).unary("round") for power in ANGLE_DIGITS]
    digits = [wholes[0], *(low - high * 2.0**31 for high, low in pairwise(wholes))]
    angle, phase = x - wholes[-1] * 2.0 ** ANGLE_DIGITS[-1], x.builder.constant(0, INT32)
    for power, digit in zip(ANGLE_DIGITS, digits, strict=True):
        turns = Fraction(TURNS_PER_RADIAN, 2 ** (192 - 32 - power))  # in units of 2**-32
        phase += digit.cast(INT32) * ((round(turns) - INT32_MIN) % 2**32 + INT32_MIN)
        angle += digit * (float(turns - round(turns)) * math.tau / 2**32)
    return angle + phase.cast(FLOAT32) * (math.tau / 2**32)


def activation(
    x: Tensor, name: str, alpha: float | None = None, beta: float | None = None
) -> Tensor:
    """Apply one of TensorRT's activations by name, such as "relu" or "hard_sigmoid"."""
    if not is_float(x.dtype):
        raise Unsupported(f"TensorRT's {name} takes floats, not {x.dtype}")

    def build(net: Any, raw: Any) -> Any:
        layer = net.network.add_activation(raw, getattr(net.trt.ActivationType, name.upper()))
        if alpha is not None:
            layer.alpha = alpha
        if beta is not None:
            layer.beta = beta
        return layer

    lifted = with_rank(x, 1)
    kind = DECAYING if name == "sigmoid" else ()
    result = derive(x.builder, build, [lifted], lifted.shape, x.dtype, kind=kind).reshape(x.shape)
    # These treat NaN as they like. A select would keep them out of a convolution's kernel, so
    # there the engine's guards refuse NaN.
    if name in ("relu", "clip", "hard_sigmoid") and (x.builder.scope.depth or not x.fused):
        return ((x < 1) | (x > 0)).where(result, 0 if name == "relu" else x)
    return result


def where(condition: Tensor, chosen: Any, other: Any) -> Tensor:
    """Return `chosen` where this tensor is true, and `other` elsewhere."""
    x, y = _alike(chosen, other, condition)
    if x.dtype == BOOL:
        return where(condition, x.cast(INT32), y.cast(INT32)).cast(BOOL)
    (test, *sides), shape = _aligned([condition.cast(BOOL), x, y])
    if (known := condition.limits) in ((0, 0), (1, 1)):
        return (x if known == (1, 1) else y).expand(shape)
    return select_layer(x.builder, test, sides[0], sides[1], shape)


@replaceable
def select_layer(
    builder: NetworkBuilder, condition: Tensor, x: Tensor, y: Tensor, shape: Sequence[Size]
) -> Tensor:
    return derive(
        builder,
        lambda net, *raws: net.network.add_select(*raws),
        [condition, x, y],
        shape,
        x.dtype,
        Folding(np.where, np.frompyfunc(Dim.select, 3, 1)),
        limits=hull([x, y]),
        kind=SELECT,
    )


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Return it as another dtype. Floats become integers by truncation."""
    to: DType = np.dtype(dtype)
    builder = x.builder
    if to == x.dtype:
        return x
    if x.constant is not None:
        return builder.constant(x.constant, to)
    if to == BOOL:
        if x.node is not None and x.node.kind == ("cast", BOOL):
            return x.node.inputs[0]  # type: ignore[return-value]
        if (x.limits or (-1, 0))[0] < 0:
            return ~x.equal(0)
        result = binary("LESS", 0, x, x, settle=False)
        result.known_limits = x.limits if x.limits in ((0, 0), (1, 1)) else None
        return result
    if x.items is not None and to in (INT32, INT64):
        return builder.symbolic(x.items, to)
    if to in NARROW_INTS:
        return integers.checked_int(x.cast(INT32).retyped(to), lambda: x)
    if x.dtype in NARROW_INTS:
        return x.retyped(INT32).cast(to)
    if {to, x.dtype} == {INT32, INT64} and not builder.target.has_int64:
        return x.retyped(to)
    return cast_layer(builder, x, to)


@replaceable
def cast_layer(builder: NetworkBuilder, x: Tensor, to: DType) -> Tensor:
    integral = not is_float(x.dtype)

    def build(net: Any, raw: Any) -> Any:
        return net.cast_layer(raw, net.compute if to == FLOAT32 else to)

    limits = x.limits if integral and not is_float(to) else None
    if limits is not None and to == INT32 and not INT32_MIN <= limits[0] <= limits[1] <= INT32_MAX:
        limits = None
    if not integral and to == INT64 and not builder.target.has_int64 and x.sampled is None:
        with builder.fp32():
            wide = x.cast(FLOAT32)
            x = x.checked(~((wide < -(2.0**31)) | (wide >= 2.0**31)), integers.OVERFLOW)
    with builder.fp32(to == FLOAT16 or not is_float(to)):
        result = derive(
            builder,
            build,
            [x],
            x.shape,
            to,
            Folding(lambda a: a),
            limits=limits,
            kind=("cast", x.dtype),
        )
    if integral and to == FLOAT32:
        result.ids = max(map(abs, x.limits or (math.inf,))) > HALF_INTEGERS
    return result
