"""Activations, dropout and embedding."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import _C_ops as ops

from core.testing import Case, Input

X = Input((1, 3, 2), (2, 3, 5), (4, 3, 9), low=-7, high=7)
SCALAR = Input(())
EXTREME = Input(data=np.float32([-200, -90, -30, -12, 12, 30, 90, 200]))
TABLE = Input((7, 4), constant=True)
IDS = Input((1, 1), (2, 9), (3, 20), dtype="int64", low=0, high=6)


def each(*names):
    return [f"pd_op.{name}" for name in names]


def plain(*xs):
    functions = (F.relu, F.relu6, F.sigmoid, F.hardswish, F.swish, F.silu, F.softsign, F.tanhshrink)
    return [function(x) for function in functions for x in xs]


def in_place(a, b, c, d, e, f, g, h):
    return [
        ops.relu_(a),
        ops.leaky_relu_(b, 0.3),
        ops.elu_(c, 0.7),
        ops.sigmoid_(d),
        ops.silu_(e),
        ops.softmax_(f, 1),
        ops.hardtanh_(g, -1.0, 2.0),
        ops.thresholded_relu_(h, 1.0, 0.0),
    ]


CASES = [
    Case(
        each("relu", "relu6", "sigmoid", "hardswish", "swish", "silu", "softsign", "tanh_shrink"),
        plain,
        X,
        SCALAR,
    ),
    Case(
        each(
            *("relu_", "leaky_relu_", "elu_", "sigmoid_", "silu_", "softmax_", "hardtanh_"),
            "thresholded_relu_",
        ),
        in_place,
        *[Input((2, 3, 4))] * 8,
    ),
    Case("pd_op.leaky_relu", lambda x: [F.leaky_relu(x, a) for a in (0.1, 0.0, 2.5, -0.5)], X),
    Case("pd_op.hardtanh", lambda x: [F.hardtanh(x), F.hardtanh(x, 0.5, 4.0)], X),
    Case(
        "pd_op.thresholded_relu",
        lambda x: [F.thresholded_relu(x), F.thresholded_relu(x, -2.0, 5.0)],
        np.float32([-3, -2, -1, 0, 1, 2]),
    ),
    Case(
        each("elu", "celu", "selu"),
        lambda x: [
            *(f(x, alpha) for f in (F.elu, F.celu) for alpha in (1.0, 0.3, -4.0)),
            F.selu(x),
            F.selu(x, 1.5, 0.4),
        ],
        X,
    ),
    Case(
        "pd_op.gelu",
        lambda *xs: [F.gelu(x, approximate) for x in xs for approximate in (False, True)],
        X,
        EXTREME,
    ),
    Case(
        each("hardsigmoid", "stanh"),
        lambda x: [F.hardsigmoid(x), F.hardsigmoid(x, 0.2, 0.3), paddle.stanh(x, 0.4, 2.0)],
        X,
    ),
    Case(
        "pd_op.softplus",
        lambda x: [F.softplus(x, *args) for args in ((1, 20), (2.5, 1), (-0.5, 20), (-2, 1))],
        X,
    ),
    Case(
        each("softplus", "mish", "logsigmoid"),
        lambda x: [F.softplus(x), F.softplus(x, 3), F.mish(x), F.log_sigmoid(x)],
        EXTREME,
        name="far_above_threshold",
    ),
    Case(each("mish", "logsigmoid"), lambda x: [F.mish(x), ops.mish(x, 0.5), F.log_sigmoid(x)], X),
    Case(
        "pd_op.prelu",
        lambda x, one, three, five, every, fed: [
            F.prelu(x, one),
            F.prelu(x, three),
            F.prelu(x, five, data_format="NHWC"),
            ops.prelu(x, every, "NCHW", "element"),
            F.prelu(x, fed),
        ],
        Input((1, 3, 4, 5), (2, 3, 4, 5), (3, 3, 4, 5)),
        *(Input(shape, constant=True) for shape in ((1,), (3,), (5,), (1, 3, 4, 5))),
        Input((3,)),
    ),
    Case(
        "pd_op.prelu",
        lambda a, b, c, alpha: [F.prelu(x, alpha) for x in (a, b, c)],
        SCALAR,
        Input((5,)),
        Input((2, 5)),
        Input((1,)),
        name="low_ranks",
    ),
    Case(
        "pd_op.swiglu",
        lambda x, y: [ops.swiglu(x, y), ops.swiglu(x, None)],
        *[Input((1, 6), (2, 6), (3, 6))] * 2,
    ),
    Case(
        each("softmax", "log_softmax"),
        lambda x, *others: [
            *(f(x, axis) for f in (F.softmax, F.log_softmax) for axis in (0, 1, -1)),
            *(f(other) for f in (F.softmax, F.log_softmax) for other in others),
        ],
        X,
        SCALAR,
        EXTREME,
    ),
    Case(
        "pd_op.dropout",
        lambda x: [
            ops.dropout(x, None, 0.25, True, "upscale_in_train", 0, False),
            ops.dropout(x, None, 0.25, True, "downgrade_in_infer", 3, True),
            ops.dropout(x, None, 0.0, False, "upscale_in_train", 0, False),
        ],
        X,
    ),
    Case("pd_op.dropout", lambda x: F.dropout(x, 0.5), X, refuses="training", name="training"),
    Case(
        "pd_op.embedding",
        lambda ids, one, table, fed: [
            F.embedding(i, weight, padding)
            for i in (ids, one)
            for weight in (table, fed)
            for padding in (None, 0, -2)
        ],
        IDS,
        np.int32(5),
        TABLE,
        Input((7, 4)),
    ),
    *(
        Case(
            "pd_op.embedding",
            lambda ids, table: ops.embedding(ids, table, 2, False),
            np.int64([1, wrong]),
            TABLE,
            raises="outside the embedding table",
            expected=lambda ids, table: table,
            name=f"id_{wrong}",
        )
        for wrong in (7, -1)
    ),
]


@pytest.mark.parametrize("case", CASES)
def test_matches_paddle(prove, case):
    prove(case)
