import numpy as np
import paddle
import pytest
from paddle import _C_ops as ops

from core.testing import Case, Input

CPU = paddle.CPUPlace()
X = Input((1, 2), (3, 4), (6, 5))
DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32")
VALUES = [
    np.array([[1.5, 0], [100, 7]]).astype(dtype) for dtype in ("bool", "int32", "int64", "float32")
]
VALUES += [
    np.array([2**24 + 1, -(2**31)]),
    np.array([-np.inf, 1e-8, 1e30], "float32"),
    np.array(3, "int32"),
]


def kind(name):
    return getattr(paddle, name)


def assign_value(data):
    return ops.assign_value(list(data.shape), kind(data.dtype.name), data.ravel().tolist(), CPU)


def arange(dtype):
    return lambda start, end, step: ops.arange(start, end, step, kind(dtype), CPU)


def closed_range(dtype):
    return lambda start, end, step: ops.range_v2(start, end, step, kind(dtype), CPU)


def linspace(dtype):
    return lambda start, stop, number: ops.linspace(start, stop, number, kind(dtype), CPU)


def fixed(value, dtype="int64"):
    return Input(data=np.array([value], dtype), constant=True)


def varying(*values, dtype="int64"):
    return Input(values=[[value] for value in values], dtype=dtype)


def diagonals(op, *offsets):
    return lambda x: [op(x, offset) for offset in offsets]


CASES = [
    Case(
        "pd_op.assign",
        lambda *items: [ops.assign(x) for x in items],
        X,
        Input((), dtype="int64"),
        Input((3,), dtype="bool"),
    ),
    Case("pd_op.assign_", ops.assign_, X),
    Case(
        "pd_op.assign_out_",
        lambda x, y: [ops.assign(y), ops.assign_out_(x, y), ops.assign(y)],
        X,
        X,
    ),
    Case("pd_op.share_data", ops.share_data, X),
    Case("pd_op.share_data_", ops.share_data_, X),
    Case("pd_op.assign_value", lambda: [assign_value(data) for data in VALUES]),
    Case("pd_op.assign_value_", lambda: [paddle.assign(data) for data in VALUES]),
    Case(
        "pd_op.assign_value_",
        lambda: [
            ops.assign_value_(paddle.zeros([2], name), [2], kind(name), [1, 100], CPU)
            for name in ("int8", "float16")
        ],
        name="narrow",
    ),
    Case(
        "pd_op.assign_value",
        lambda: assign_value(np.array([2**53 + 1])),
        refuses={"8.x": "does not fit in int32"},
        name="wide",
    ),
    Case(
        "pd_op.full", lambda: [paddle.full([2, 3], 2.7, dtype) for dtype in DTYPES], name="dtypes"
    ),
    Case(
        "pd_op.full",
        lambda: [
            paddle.full(shape, value)
            for shape, value in [
                ([], -1),
                ([0, 2], 1),
                ([2], -np.inf),
                ([1, 2, 1, 2, 1, 2], 1e9),
                ([300, 300], 0.1),
            ]
        ],
        name="shapes",
    ),
    Case("pd_op.full", lambda: paddle.full([2], 2**24 + 1, "int64"), name="exact"),
    Case(
        "pd_op.full",
        lambda: paddle.full([100], 2**40, "int64"),
        refuses={"8.x": "does not fit in int32"},
        name="wide",
    ),
    Case("pd_op.full_", lambda x: ops.full_(x, [2, 2], 3.0, paddle.float32, CPU), Input((2, 2))),
    Case(
        "pd_op.full_int_array",
        lambda: [ops.full_int_array(value, paddle.int64, CPU) for value in ([3, -1, 0], [])],
    ),
    Case(
        "pd_op.full_like",
        lambda x: [paddle.full_like(x, 2.7, dtype) for dtype in (None, *DTYPES[1:-1])],
        X,
    ),
    Case(
        "pd_op.full_like",
        lambda x, y: [paddle.full_like(x, 2**24 + 1), paddle.full_like(y, -np.inf)],
        Input((0, 2), (1, 2), (3, 2), dtype="int64"),
        Input(()),
        name="empty-and-0-D",
    ),
    Case(
        "pd_op.full_like",
        lambda x, value: ops.full_like(x, value, paddle.float32, CPU),
        X,
        Input((1,)),
        name="value-tensor",
    ),
    Case(
        "pd_op.full_with_tensor",
        lambda value, shape: [
            ops.full_with_tensor(value, shape, kind(name)) for name in ("float32", "int64", "bool")
        ],
        Input((1,), low=1),
        Input(values=([0, 1], [2, 3], [4, 5])),
    ),
    Case(
        "pd_op.full_with_tensor",
        lambda value: [ops.full_with_tensor(value, shape, paddle.int32) for shape in ([], [2, 3])],
        Input((), dtype="int32"),
        name="fixed-shape",
    ),
    Case(
        "pd_op.full_with_tensor",
        lambda value, shape: ops.full_with_tensor(value, shape, paddle.float32),
        Input((1,)),
        np.array([2, 3]),
        refuses="depends on tensor data",
        name="shape-data",
    ),
    Case(
        "pd_op.arange",
        lambda: [
            paddle.arange(*limits)
            for limits in [(5,), (7, -3, -3), (5, 0), (0.0, 0.3, 0.1), (1.0, -2.0, -0.75)]
        ],
        name="constant",
    ),
    Case("pd_op.arange", arange("int64"), fixed(2), varying(0, 7, 12), fixed(3), name="end"),
    Case(
        "pd_op.arange",
        arange("int32"),
        varying(4, 6, 9, dtype="int32"),
        fixed(-2, "int32"),
        varying(-3, -2, -1, dtype="int32"),
        name="start-and-step",
    ),
    Case(
        "pd_op.arange",
        arange("float32"),
        fixed(0.5, "float32"),
        varying(1, 4, 3000),
        fixed(0.75, "float32"),
        name="float",
    ),
    Case(
        "pd_op.arange",
        arange("int64"),
        fixed(0.5, "float32"),
        fixed(4.7, "float32"),
        fixed(1.9, "float32"),
        name="truncated",
    ),
    Case(
        "pd_op.arange",
        arange("int64"),
        fixed(0),
        np.array([4]),
        fixed(1),
        refuses="depends on tensor data",
        name="data",
    ),
    Case("pd_op.range_v2", closed_range("int64"), fixed(3), varying(1, 2, 9), fixed(2), name="end"),
    Case(
        "pd_op.range_v2",
        closed_range("int32"),
        varying(4, 6, 9, dtype="int32"),
        fixed(-2, "int32"),
        varying(-3, -2, -1, dtype="int32"),
        name="start-and-step",
    ),
    Case(
        "pd_op.range_v2",
        closed_range("float32"),
        fixed(1, "float32"),
        varying(0, 4, 3000),
        fixed(0.75, "float32"),
        name="float",
    ),
    Case(
        "pd_op.range_v2",
        closed_range("int64"),
        fixed(5),
        varying(0, 1, 2),
        fixed(1),
        refuses="does not lead to the end",
        name="backwards",
    ),
    Case(
        "pd_op.linspace",
        lambda: [
            paddle.linspace(0.5, -10.7, count, dtype)
            for count in (1, 2, 7)
            for dtype in ("float32", "int64")
        ],
        name="constant",
    ),
    Case(
        "pd_op.linspace",
        linspace("float32"),
        Input((1,)),
        Input((1,)),
        varying(1, 4, 9, dtype="int32"),
        name="tensors",
    ),
    Case(
        "pd_op.linspace",
        linspace("int32"),
        Input((1,)),
        Input((1,)),
        fixed(4, "int32"),
        refuses="truncated from float64",
        name="integers",
    ),
    Case(
        "pd_op.meshgrid",
        paddle.meshgrid,
        Input((1,), (2,), (4,)),
        Input((3,)),
        Input((2,), (3,), (5,)),
    ),
    Case(
        "pd_op.meshgrid",
        paddle.meshgrid,
        Input((), dtype="int64"),
        Input((3,), dtype="int64"),
        name="0-D",
    ),
    Case("pd_op.tril", diagonals(ops.tril, 0, 1, -2, 99), Input((2, 1, 2), (2, 3, 4), (2, 6, 5))),
    Case("pd_op.tril", diagonals(ops.tril, 0), Input((4, 3), dtype="bool"), name="bool"),
    Case("pd_op.tril_", diagonals(ops.tril_, -1), Input((3, 3), dtype="int64")),
    Case("pd_op.triu", diagonals(ops.triu, 0, 1, -2, 99), X),
    Case(
        "pd_op.triu", diagonals(ops.triu, 1), np.full((3, 3), -np.inf, "float32"), name="infinite"
    ),
    Case("pd_op.triu_", diagonals(ops.triu_, 1), Input((2, 3, 3), dtype="int32")),
    Case("pd_op.diag", diagonals(paddle.diag, 0, 1, -2, 4), X, name="of-a-matrix"),
    Case(
        "pd_op.diag",
        lambda x: [paddle.diag(x, *rest) for rest in [(0, 0), (2, 7.5), (-1, -1)]],
        Input((1,), (3,), (4,)),
        name="of-a-vector",
    ),
    Case("pd_op.diag", lambda x: paddle.diag(x, 1, 2.5), Input((), dtype="int64"), name="0-D"),
    Case(
        "pd_op.one_hot",
        lambda x, y: [ops.one_hot(x, 5), ops.one_hot(y, 3)],
        Input((1, 1), (2, 3), (4, 5), dtype="int64", low=0, high=4),
        np.array(2, "int32"),
    ),
    Case(
        "pd_op.one_hot",
        ops.one_hot,
        Input((6,), dtype="int32", low=0, high=2),
        varying(3, 4, 7),
        name="classes-tensor",
    ),
    Case(
        "pd_op.one_hot",
        lambda x: ops.one_hot(x, 3),
        np.array([1, 3]),
        raises="out of range",
        name="too-large",
    ),
    Case(
        "pd_op.one_hot",
        lambda x: ops.one_hot(x, 3),
        np.array([-1, 2]),
        raises="out of range",
        name="negative",
    ),
    Case("pd_op.logspace", lambda x: paddle.logspace(x, 2.0, 7, 3.0), Input((1,))),
    Case("pd_op.memcpy", lambda x: x.cpu() + 1, X),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_matches_paddle(prove, case):
    prove(case)
