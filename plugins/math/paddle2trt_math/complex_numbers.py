"""Complex arithmetic, rewritten on real and imaginary parts.

Each op that makes a complex64 value is replaced by `math.pair(real, imag)`, and the ops that read
it take the parts from there. So no pair is left once the result is real again. If one is left,
nothing converts it, the rewrites are undone, and the arithmetic stays on Paddle.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from core import Context, Op, Rewriter, Tensor, Unsupported, Value

from .isclose_trunc_atan2 import is_infinite
from .registry import family

Parts = tuple[Value, Value]
Rule = Callable[["Step"], Value]
COMPLEX, REAL = np.dtype("complex64"), np.dtype("float32")

# These treat both parts alike, given the positions of the operands that hold data.
LINEAR = {
    **dict.fromkeys(("reshape", "flatten", "squeeze", "unsqueeze", "transpose", "assign"), (0,)),
    **dict.fromkeys(("slice", "strided_slice", "gather", "index_select", "flip", "roll"), (0,)),
    **dict.fromkeys(("concat", "stack", "tile", "expand", "sum", "mean", "add_n"), (0,)),
    **dict.fromkeys(("add", "subtract", "pad", "set_value_with_tensor"), (0, 1)),
    "where": (1, 2),
}
# Paddle multiplies the parts of their operands in its own order, or by the zero of a real factor.
# That decides which parts an infinity or a NaN spoils, so these take finite numbers only.
PRODUCTS = ("multiply", "matmul", "bmm", "einsum", "scale", "mean")
IN_PLACE = (
    *("reshape", "flatten", "squeeze", "unsqueeze", "transpose", "assign", "where", "cast"),
    *("add", "subtract", "multiply", "divide", "scale", "exp"),
    *("set_value", "set_value_with_tensor"),
)


class Step:
    """An op that reads or makes complex64, and the means to write it on reals."""

    def __init__(self, op: Op, graph: Rewriter, result: Value) -> None:
        self.op, self.graph, self.result = op, graph, result
        self.kind = op.name.removeprefix("pd_op.").removesuffix("_")
        self.attrs = dict(op.attrs)
        if self.attrs.get("dtype") is not None:
            self.attrs["dtype"] = REAL

    def emit(self, name: str, *operands: Any, **attrs: Any) -> Value:
        """Add an op of Paddle's, whose result is real and has the shape of this step's."""
        results = 3 if name == "einsum" else 1
        made = self.graph.emit(f"pd_op.{name}", *operands, results=results, **attrs)
        return self.typed(made if results == 1 else made[0])

    def typed(self, value: Value) -> Value:
        value.dtype, value.shape = REAL, self.result.shape
        return value

    def again(self, operands: dict[int, Any], **attrs: Any) -> Value:
        """Add this op once more, with some of its operands and attributes replaced."""
        given = [operands.get(index, item) for index, item in enumerate(self.op.operands)]
        return self.emit(self.op.name.removeprefix("pd_op."), *given, **self.attrs | attrs)

    def parts(self, operand: Any) -> tuple[Any, Any]:
        """Return the parts of a value, or a tuple of each part for a list of values."""
        if isinstance(operand, tuple):
            real, imag = zip(*map(self.parts, operand), strict=True)
            return real, imag
        if (data := operand.constant) is not None:  # a weight, or a number that may be wider
            return self.graph.constant(data.real, REAL), self.graph.constant(data.imag, REAL)
        if operand.dtype == REAL:
            zeros = self.emit("full_like", operand, self.graph.constant(0, REAL), dtype=REAL)
            zeros.shape = operand.shape
            return self._admitted(operand), zeros
        maker = self.graph.producer(operand, "math.pair")
        if maker is None or operand.dtype != COMPLEX:
            raise Unsupported("its operand comes from Paddle")
        return self._admitted(maker.operands[0]), self._admitted(maker.operands[1])

    def _admitted(self, part: Any) -> Any:
        if self.kind not in PRODUCTS:
            return part
        checked = self.graph.emit("math.finite", part)
        checked.dtype, checked.shape = REAL, part.shape
        return checked

    def part(self, which: int, position: int = 0) -> Value:
        return self.parts(self.op.operands[position])[which]

    def joined(self, real: Value, imag: Value) -> Value:
        return self.graph.emit("math.pair", real, imag)


def _is_complex(operand: Any) -> bool:
    return isinstance(operand, Value) and operand.dtype is not None and operand.dtype == COMPLEX


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        def rewrite(op: Op, graph: Rewriter) -> Value | None:
            result = op.results[0]
            involved = _is_complex(op.operands[0]) or _is_complex(result)
            return rule(Step(op, graph, result)) if involved and isinstance(result, Value) else None

        twins = [f"{name}_" for name in names if name in IN_PLACE]
        family.rewriter(*(f"pd_op.{name}" for name in (*names, *twins)))(rewrite)
        return rule

    return register


@_rule(*LINEAR)
def _linear(step: Step) -> Value:
    if not _is_complex(step.result):
        raise Unsupported("it takes a complex result")
    positions = LINEAR[step.kind]
    real, imag = ({at: step.part(which, at) for at in positions} for which in (0, 1))
    return step.joined(step.again(real), step.again(imag))


def _product(step: Step, x: Parts, y: Parts, times: Callable[[Value, Value], Value]) -> Parts:
    real = step.emit("subtract", times(x[0], y[0]), times(x[1], y[1]))
    return real, step.emit("add", times(x[0], y[1]), times(x[1], y[0]))


@_rule("multiply", "matmul", "bmm")
def _multiply(step: Step) -> Value:
    x, y = map(step.parts, step.op.operands)
    return step.joined(*_product(step, x, y, lambda a, b: step.again({0: a, 1: b})))


@_rule("einsum")
def _einsum(step: Step) -> Value:
    operands = step.op.operands[0]
    if not isinstance(operands, tuple) or len(operands) != 2:
        raise Unsupported("it takes a complex sum of two operands")
    x, y = map(step.parts, operands)
    return step.joined(*_product(step, x, y, lambda a, b: step.again({0: (a, b)})))


@_rule("square")
def _square(step: Step) -> Value:
    x = step.parts(step.op.operands[0])
    return step.joined(*_product(step, x, x, lambda a, b: step.emit("multiply", a, b)))


@_rule("set_value")
def _set_value(step: Step) -> Value:
    numbers = np.asarray(step.attrs["values"])
    parts = enumerate((numbers.real, numbers.imag))
    real, imag = (step.again({0: step.part(i)}, values=part.tolist()) for i, part in parts)
    return step.joined(real, imag)


@_rule("divide")
def _divide(step: Step) -> Value:
    x, y = map(step.parts, step.op.operands)
    return step.joined(*map(step.typed, step.graph.emit("math.complex_divide", *x, *y, results=2)))


@_rule("conj")
def _conj(step: Step) -> Value:
    negated = step.emit("multiply", step.part(1), step.graph.constant(-1, REAL))
    return step.joined(step.part(0), negated)


@_rule("exp")
def _exp(step: Step) -> Value:
    size, angle = step.emit("exp", step.part(0)), step.part(1)
    return step.joined(*(step.emit("multiply", size, step.emit(f, angle)) for f in ("cos", "sin")))


@_rule("scale")
def _scale(step: Step) -> Value:
    factor = step.op.operands[1]
    if isinstance(step.attrs["bias"], complex) or _is_complex(factor):
        raise Unsupported("it takes a real factor and a real bias")
    return step.joined(step.again({0: step.part(0)}), step.again({0: step.part(1)}, bias=0.0))


@_rule("full_like", "full_with_tensor")
def _fill(step: Step) -> Value:
    like = step.op.name == "pd_op.full_like"
    model = {0: step.part(0)} if like else {}
    real, imag = (model | {int(like): step.part(which, int(like))} for which in (0, 1))
    if step.result.dtype != COMPLEX:
        raise Unsupported("it takes a complex result")
    return step.joined(step.again(real), step.again(imag))


@_rule("cast")
def _cast(step: Step) -> Value:
    (x,) = step.op.operands
    if step.result.dtype == COMPLEX:
        return step.joined(*step.parts(x))
    if step.result.dtype != REAL:
        raise Unsupported("it casts between complex64 and float32")
    return step.emit("assign", step.part(0))


@_rule("shape", "shape64")
def _shape(step: Step) -> Value:
    return step.graph.emit(step.op.name, step.part(0))


@_rule("real", "imag")
def _part(step: Step) -> Value:
    return step.emit("assign", step.part(step.op.name == "pd_op.imag"))


@_rule("abs")
def _abs(step: Step) -> Value:
    return step.graph.emit("math.complex_abs", step.part(0), step.part(1))


@_rule("angle")
def _angle(step: Step) -> Value:
    return step.emit("atan2", step.part(1), step.part(0))


@_rule("as_real")
def _as_real(step: Step) -> Value:
    return step.emit("stack", (step.part(0), step.part(1)), axis=-1)


@_rule("as_complex", "complex")
def _from_parts(step: Step) -> Value:
    pair = step.graph.emit("math.complex_parts", *step.op.operands, results=2)
    return step.joined(*map(step.typed, pair))


@_rule("fft_r2c", "fft_c2c", "fft_c2r")
def _transform(step: Step) -> Value:
    name, (x,) = step.op.name.replace("pd_op", "math"), step.op.operands
    if name == "math.fft_c2r":
        return step.graph.emit(name, *step.parts(x), **step.attrs)
    operands = [x] if name == "math.fft_r2c" else step.parts(x)
    return step.joined(*map(step.typed, step.graph.emit(name, *operands, results=2, **step.attrs)))


@family.converter("pd_op.conj")
def real_conjugate(x: Tensor) -> Tensor:
    return x


@family.converter("math.finite")
def finite(x: Tensor) -> Tensor:
    return x.finite()


@family.converter("math.complex_parts")
def complex_parts(x: Tensor, imag: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return parts of one shape, from a last axis of two or from two tensors that broadcast."""
    if imag is None:
        return x[..., 0], x[..., 1]
    shape = (x + imag).shape
    return x.expand(shape), imag.expand(shape)


@family.converter("math.complex_abs")
def complex_abs(real: Tensor, imag: Tensor, *, ctx: Context) -> Tensor:
    """Only the ratio of the parts is squared, so nothing overflows. Infinity outweighs NaN."""
    with ctx.fp32():
        a, b = abs(real), abs(imag)
        large, small = (a < b).where(b, a), (a < b).where(a, b)
        ratio = a.equal(b).where(1.0, small / large)
        size = large * (1 + ratio * ratio).unary("sqrt")
        return is_infinite(a).where(a, is_infinite(b).where(b, size))


@family.converter("math.complex_divide")
def complex_divide(
    a: Tensor, b: Tensor, c: Tensor, d: Tensor, *, ctx: Context
) -> tuple[Tensor, Tensor]:
    """Return (a + bi) / (c + di) by Smith's method, which squares nothing."""
    with ctx.fp32():
        steep = abs(c) < abs(d)  # then both numbers are multiplied by -i
        a, b, c, d = (steep.where(*pair) for pair in ((b, a), (-a, b), (d, c), (-c, d)))
        ratio = d / c
        factor = 1 / (c + d * ratio)
        return (a + b * ratio) * factor, (b - a * ratio) * factor
