"""Float32 data stays exact in an engine that also holds float16, where TensorRT 8 may choose."""

import numpy as np
import paddle
import pytest
from paddle.static.nn import cond, while_loop

import core
from core.testing import Case, Input

INEXACT = 2049.0  # float16 has 2048 and 2050
TABLE = np.full((4, 3), INEXACT, "float32") + np.float32([0, 2, 4])
X = Input((1, 3), (2, 3), (4, 3), data=lambda _, shape: TABLE[: shape[0]] + 6)


def table():
    return paddle.assign(TABLE)


def looped(x):
    def body(i, kept, other):
        return i + 1, other, kept

    start = paddle.full([1], 0, "int64")
    return while_loop(lambda i, *_: i < paddle.shape(x)[0], body, [start, table(), -table()])[1:]


def raw_copy(x, *, ctx):
    """Return `x`, by way of raw layers that only copy."""
    network = ctx.network
    shuffle = network.add_shuffle(ctx.constant(TABLE.ravel()).raw)
    shuffle.reshape_dims = TABLE.shape
    joined = network.add_concatenation([x.raw, shuffle.get_output(0)])
    joined.axis = 0
    return ctx.wrap(joined.get_output(0))[: x.shape[0]]


RAW = core.Family("raw")
RAW.converter("pd_op.abs", priority=1)(raw_copy)


def beside_half(op, function, **options):
    def both(x):
        return [*paddle.utils.flatten(function(x)), (x * 0).cast("float16")]

    return Case(f"pd_op.{op}", both, X, precisions=["fp32"], tolerance={"fp32": 1e-6}, **options)


CASES = [
    beside_half("full", lambda _: paddle.full([2, 3], INEXACT)),
    beside_half("full_like", lambda x: paddle.full_like(x, INEXACT)),
    beside_half("concat", lambda x: paddle.concat([x, table()])),
    beside_half("slice", lambda x: table()[: paddle.shape(x)[0]]),
    beside_half("gather", lambda x: paddle.gather(table(), x.argmax(1))),
    beside_half("where", lambda x: paddle.where(x > INEXACT + 7, x, table()[0])),
    beside_half("pad", lambda x: paddle.nn.functional.pad(x, [1, 1, 0, 2], value=INEXACT)),
    beside_half("transpose", lambda x: x.T),
    beside_half("maximum", lambda x: paddle.maximum(x - 8, table()[0])),
    beside_half("if", lambda x: cond(x.sum() > 7000, table, lambda: -table() * x.max() / x.max())),
    beside_half("while", looped),
    beside_half("abs", paddle.abs, plugins=[RAW], name="raw"),
]


@pytest.mark.parametrize("case", CASES)
def test_float32_is_not_rounded(case, prove):
    prove(case)
