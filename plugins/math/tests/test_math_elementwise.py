"""Arithmetic, functions of one number, comparisons and logic."""

import numpy as np
import paddle
import pytest
from paddle import _C_ops as ops

from core.testing import Case, Input

INF, NAN = np.inf, np.nan
SHAPES = (1, 2, 3), (2, 3, 5), (3, 6, 7)
ROWS = (2, 1), (3, 1), (6, 1)
X, ROW, SCALAR = Input(*SHAPES), Input(*ROWS), Input(())
POSITIVE, UNIT = Input(*SHAPES, low=1.25), Input(*SHAPES, low=-0.9, high=0.9)
MASK, ROW_MASK = Input(*SHAPES, dtype="bool"), Input(*ROWS, dtype="bool")
FP32 = ["fp32"]
OVERFLOWS = {"8.x": "does not fit in int32"}
ARITHMETIC = "add subtract multiply maximum minimum"
COMPARISONS = "equal not_equal less_than less_equal greater_than greater_equal"
LOGIC = "logical_and logical_or logical_xor"
BITWISE = "bitwise_and bitwise_or bitwise_xor"
ANYWHERE = "abs ceil floor exp erf sin cos sinh cosh tanh atan asinh square"
ABOVE_ONE = "sqrt rsqrt reciprocal log acosh"
BELOW_ONE = "tan asin acos atanh"


def ints(dtype="int64", limit=50, shapes=SHAPES):
    return Input(*shapes, dtype=dtype, low=-limit, high=limit)


def floats(*values):
    return np.array(values, "float32")


def divisors(dtype):
    return Input(*SHAPES, dtype=dtype, data=lambda rng, s: rng.choice([-7, -3, -1, 1, 3, 100], s))


def each(names, *inputs, **options):
    """Apply every op to the same inputs."""

    def function(*values):
        return [getattr(ops, name)(*values) for name in names.split()]

    return Case([f"pd_op.{name}" for name in names.split()], function, *inputs, **options)


def in_place(names, *inputs, **options):
    """Let the in-place twin of every op change its own copy of the first input."""
    twins = [f"{name}_" for name in names.split()]

    def function(first, *rest):
        return [getattr(ops, twin)(ops.maximum(first, first), *rest) for twin in twins]

    def on_bools(first, *rest):
        return [getattr(ops, twin)(ops.logical_and(first, first), *rest) for twin in twins]

    chosen = on_bools if inputs[0] is MASK else function
    return Case([f"pd_op.{twin}" for twin in twins], chosen, *inputs, **options)


def scales(x):
    return [
        paddle.scale(x, 2.5, 1.75),
        paddle.scale(x, -3, -1.75, bias_after_scale=False),
        paddle.scale(x, 1, 0),
    ]


def clips(x):
    return [x.clip(-1.5, 2.5), x.clip(min=1), x.clip(max=-1)]


CASES = [
    each(f"{ARITHMETIC} divide", X, Input(*ROWS, low=0.5), name="broadcast"),
    each(ARITHMETIC, Input((1, 4), (1, 4), (5, 4)), Input((1, 4), (3, 4), (5, 4)), name="either"),
    each(ARITHMETIC, SCALAR, SCALAR, name="0d"),
    each(ARITHMETIC, Input((0, 3), (2, 3), (4, 3)), Input((3,)), name="empty"),
    each(ARITHMETIC, Input((2, 1, 2, 1, 2, 3)), Input((2, 1, 3, 1, 1)), name="rank6"),
    each(ARITHMETIC, ints(limit=40000), ints(limit=40000, shapes=ROWS), name="int64"),
    each("add subtract maximum minimum", *[ints("int32", 2**29)] * 2, name="int32"),
    each("add multiply", MASK, ROW_MASK, name="bool"),
    each("add", *[ints("uint8", 255)] * 2, name="wraps"),
    each("multiply", *[np.array([2**20])] * 2, raises=OVERFLOWS, name="overflow"),
    each("add", *[Input((2,), dtype="float64")] * 2, refuses="float64", name="float64"),
    in_place("add subtract multiply divide", X, POSITIVE),
    Case("pd_op.add_n", lambda *xs: [paddle.add_n(list(xs)), ops.add_n([xs[0]])], X, X, X),
    Case("pd_op.scale", scales, X),
    Case("pd_op.scale", scales, ints(limit=2**28), name="int64"),
    Case("pd_op.scale", scales, ints("uint8", 255), name="uint8"),
    Case(
        "pd_op.scale",
        lambda x, n, by: [paddle.scale(x, by, 1), paddle.scale(n, by, 1)],
        *(SCALAR, ints("int32"), floats(-2.5)),
        name="tensor",
    ),
    Case(
        ["pd_op.increment", "pd_op.increment_"],
        lambda x, n: [ops.increment(x, 0.5), ops.increment(n, -2.5), ops.increment_(n + n, 3)],
        *(floats(1.25), np.int64([2**24 + 1])),
    ),
    Case("pd_op.clip", clips, X),
    Case("pd_op.clip", lambda *xs: [clips(x) for x in xs], ints(), ints("int32"), name="ints"),
    Case("pd_op.clip", paddle.clip, X, floats(-1), floats(0.5), name="tensors"),
    Case("pd_op.clip", paddle.clip, X, floats(2), floats(1), raises="lower bound", name="crossed"),
    Case(
        ["pd_op.scale_", "pd_op.clip_", "pd_op.pow_", "pd_op.round_"],
        lambda x, y: [
            ops.pow_(ops.clip_(ops.scale_(x + x, 2, 1, True), -4, 5), 2),
            ops.round_(y + y, 0),
        ],
        X,
        X,
    ),
    each("floor_divide remainder", ints(limit=2**30), divisors("int64"), name="int64"),
    each("floor_divide remainder", ints("int32", 9), divisors("int32"), name="int32"),
    each("floor_divide remainder", X, divisors("float32"), name="floats"),
    each(
        "floor_divide remainder",
        floats(1, 6, -1, 1, 0.3, -0.9, 1e6, 7, 0, 1, -1, 1, INF, 3e38),
        floats(0.1, 0.2, 0.1, -0.1, 0.1, 0.3, 0.7, -7, -2, 0, INF, INF, 2, 2e38),
        precisions=FP32,
        name="next-to-multiples",
    ),
    each(
        "remainder",
        Input((500,), data=lambda rng, s: rng.normal(size=s) * 10 ** rng.uniform(0, 11, s)),
        Input((500,), data=lambda rng, s: rng.uniform(1, 9, s) * rng.choice([-1, 1], s)),
        precisions=FP32,
        name="large-quotients",
    ),
    each("remainder", floats(1e30), floats(3), raises="2**43", precisions=FP32, name="too-large"),
    each("floor_divide", np.array([1]), np.array([0]), raises="divided by zero", name="zero"),
    in_place("floor_divide remainder", ints(), divisors("int64")),
    each("divide", ints(), divisors("int64"), name="ints"),
    Case("pd_op.pow", lambda x: [paddle.pow(x, y) for y in (0, 1, 2, 3, 4)], X, name="whole"),
    Case("pd_op.pow", lambda x: [paddle.pow(x, y) for y in (0.5, -1, -2.5)], POSITIVE),
    Case("pd_op.pow", lambda x: [paddle.pow(x, y) for y in (0, 2.5, 5)], ints(), name="ints"),
    Case("pd_op.pow", lambda x: paddle.pow(x, -1), ints(), refuses="negative", name="inverse"),
    each("elementwise_pow", POSITIVE, ROW),
    each("elementwise_pow", floats(-2, -2, -2, 0), floats(2, 3, 0.5, 0), name="negative"),
    each(
        "elementwise_pow",
        np.array([2, -3, 1, -1, -1, 0, 3, -1, 2]),
        np.array([-1, 3, -2, -3, -2, 0, 19, 1001, 30]),
        name="ints",
    ),
    Case("pd_op.elementwise_pow", paddle.pow, ints(), Input(data=[3], constant=True), name="fixed"),
    each(f"{ANYWHERE} sign", X),
    each(ABOVE_ONE, POSITIVE),
    each(BELOW_ONE, UNIT),
    each("abs exp tanh sign", SCALAR, name="0d"),
    each("abs sign square floor ceil", ints(limit=40000), name="ints"),
    each("exp log", ints(), refuses="does not take int64", name="of-ints"),
    each("sqrt log reciprocal", floats(-1, 0, INF), name="poles"),
    in_place(ANYWHERE, X),
    in_place(ABOVE_ONE, POSITIVE),
    in_place(BELOW_ONE, UNIT),
    Case("pd_op.round", paddle.round, floats(0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 2.4), name="halves"),
    Case(
        "pd_op.round",
        lambda x, n: [paddle.round(x, 1), paddle.round(x, -1), paddle.round(n, -1)],
        *(floats(0.25, 0.75, 15, 25, -35, 1.125), ints()),
        name="decimals",
    ),
    Case("pd_op.isnan", lambda x, n: [x.isnan(), n.isnan()], floats(NAN, INF, -INF, 0, 1), ints()),
    each(COMPARISONS, floats(NAN, 1, NAN, INF, 0, 1, 2), floats(NAN, NAN, 1, INF, -0.0, 2, 1)),
    each(COMPARISONS, floats(1e-9, 1), floats(0, 1), precisions=FP32, name="close"),
    each(COMPARISONS, ints(limit=2), ints(limit=2, shapes=ROWS), name="broadcast"),
    each(COMPARISONS, np.array([2**24, 2**24 + 1]), np.array(2**24 + 1), name="above-2**24"),
    each(COMPARISONS, MASK, ROW_MASK, name="bool"),
    in_place(COMPARISONS, MASK, MASK),
    in_place("less_equal greater_equal", X, X, name="floats"),
    each(f"{LOGIC} {BITWISE}", MASK, ROW_MASK, name="bool"),
    each(LOGIC, floats(NAN, 0, -0.5, 0), floats(1, 1, 0, 0), name="floats"),
    in_place(f"{LOGIC} {BITWISE}", MASK, MASK),
    in_place("logical_not bitwise_not", MASK),
    each(BITWISE, ints(limit=2**31 - 1), ints(limit=2**31 - 1, shapes=ROWS), name="int64"),
    each(BITWISE, ints("int8", 127), ints("int8", 127, [()]), name="int8"),
    each("bitwise_xor", *[ints("uint8", 255)] * 2, name="uint8"),
    Case(
        ["pd_op.bitwise_not", "pd_op.logical_not"],
        lambda *xs: [*map(ops.bitwise_not, xs), *map(ops.logical_not, xs[:3])],
        *(MASK, ints(), ints("int32", 1), ints("uint8", 255)),
    ),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_elementwise(prove, case):
    prove(case)
