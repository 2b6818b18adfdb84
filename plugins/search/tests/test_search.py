"""Searching, sorting and selecting."""

import numpy as np
import paddle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paddle import _C_ops as ops

from core.testing import Case, Input

INF, NAN = np.inf, np.nan
SHAPES = (1, 2, 3), (2, 3, 5), (3, 6, 7)
X, MASK = Input(*SHAPES), Input(*SHAPES, dtype="bool")
TIED = Input(*SHAPES, data=lambda rng, shape: rng.integers(0, 3, shape))
LARGE = Input(*SHAPES, dtype="int64", low=2**30, high=2**30 + 9)
EXTREMES = ["pd_op.argmax", "pd_op.argmin"]
NO_NONZERO = {"rtx": "NonZero"}
SEEDED = settings(max_examples=8, derandomize=True, database=None, deadline=None)


def distinct(*shapes, dtype="float32", start=0):
    def data(rng, shape):
        return rng.permutation(int(np.prod(shape))).reshape(shape) + start

    return Input(*shapes, dtype=dtype, data=data)


def extremes(*axes, **options):
    searches = paddle.argmax, paddle.argmin
    return lambda x: [search(x, axis, **options) for search in searches for axis in axes]


def along(x, axis):
    return paddle.argmax(x, axis), paddle.argmin(x, axis)


def sorts(*axes, stable=True):
    return lambda x: [ops.argsort(x, axis, down, stable) for axis in axes for down in (False, True)]


def tops(k, *axes):
    return lambda x: [
        paddle.topk(x, k, axis, largest) for axis in axes for largest in (True, False)
    ]


CASES = [
    Case(EXTREMES, extremes(0, 1, -1, None), TIED, name="ties"),
    Case(EXTREMES, extremes(0, None, keepdim=True, dtype="int32"), LARGE, name="above-2**24"),
    Case(EXTREMES, extremes(0, None), Input(()), name="0d"),
    Case(EXTREMES, extremes(0, 5), Input((3, 1, 2, 1, 2, 3), dtype="uint8"), name="rank6"),
    Case(EXTREMES, extremes(1), Input((0, 3), (1, 3), (2, 3)), name="empty"),
    Case(
        EXTREMES,
        extremes(1),
        np.array([[NAN, 1, 3], [2, NAN, 0], [NAN] * 3, [NAN, -INF, INF], [-INF] * 3], "float32"),
        name="nan",
    ),
    Case(EXTREMES, along, X, Input(data=[-2], constant=True), name="constant-axis"),
    Case(EXTREMES, along, X, Input(values=([-1], [0], [1])), name="axis-input"),
    Case(
        "pd_op.argmin",
        lambda x, axis: paddle.argmin(x, axis, keepdim=True),
        *(Input((2, 3, 4)), Input(values=([0], [1], [2]))),
        name="axis-input-keepdims",
    ),
    Case(EXTREMES, along, Input((3, 3, 3)), np.array([-2]), name="device-axis"),
    Case(EXTREMES, along, Input((3, 3)), np.array([2]), raises="axis is outside", name="bad-axis"),
    Case(EXTREMES, along, X, np.array([1]), refuses="result's shape", name="device-axis-shape"),
    Case("pd_op.argsort", sorts(0, -1), TIED, name="stable"),
    Case("pd_op.argsort", sorts(1), LARGE, name="above-2**24"),
    Case("pd_op.argsort", sorts(0, 2, stable=False), distinct(*SHAPES), name="unstable"),
    Case("pd_op.argsort", sorts(0, stable=False), distinct((9,)), name="1d"),
    Case("pd_op.argsort", sorts(0), Input(()), name="0d"),
    Case("pd_op.argsort", sorts(0), Input((0,), (2,), (5,)), name="empty"),
    Case("pd_op.argsort", sorts(0), np.array([1, NAN, 3, NAN, INF, 1, -INF], "f4"), name="nan"),
    Case(
        "pd_op.argsort",
        lambda x: ops.argsort(x, 0, True, False),
        distinct((4000,)),
        precisions=["fp32"],
        name="4000",
    ),
    Case("pd_op.argsort", sorts(0), Input((20000,)), refuses="all pairs", name="too-long"),
    Case("pd_op.topk", tops(2, 1, -1), distinct(*SHAPES)),
    Case("pd_op.topk", tops(2, -1), distinct(*SHAPES, dtype="int64", start=2**30), name="int64"),
    Case("pd_op.topk", tops(2, 0), distinct((3, 1, 2, 1, 2, 2)), name="rank6"),
    Case(
        "pd_op.topk", tops(2, 1, 2), distinct(*[(n, 3, 4, 2, 3) for n in (1, 2, 4)]), name="rank5"
    ),
    Case(
        ["pd_op.topk", "pd_op.argsort"],
        lambda x: (tops(2, 2)(x), sorts(2, stable=False)(x)),
        distinct((2, 2, 3, 2, 2, 2)),
        name="fourth-last",
    ),
    Case("pd_op.topk", tops(1, 0), Input(()), name="0d"),
    Case(
        "pd_op.topk", paddle.topk, distinct(*SHAPES), Input(values=([1], [2], [7])), name="k-input"
    ),
    Case(
        "pd_op.topk",
        paddle.topk,
        distinct((2, 3)),
        Input(values=([1], [2], [4])),
        raises="k exceeds",
        name="k-too-large",
    ),
    Case("pd_op.topk", paddle.topk, X, np.array([2]), refuses="values=", name="device-k"),
    Case(
        "pd_op.topk", lambda x: paddle.topk(x, 1, sorted=False), distinct((2, 5)), name="unsorted"
    ),
    Case("pd_op.topk", tops(300, 1), distinct((2, 24000)), precisions=["fp32"], name="detector"),
    Case("pd_op.topk", lambda x: x.topk(3900), distinct((4000,)), precisions=["fp32"], name="3900"),
    Case(
        "pd_op.where",
        lambda m, *xs: [ops.where(m, x, y) for x, y in zip(xs[::2], xs[1::2], strict=True)],
        *(MASK, X, X, LARGE, LARGE, MASK, MASK),
    ),
    Case("pd_op.where", ops.where, np.array(False), np.array(NAN, "f4"), Input(()), name="0d"),
    Case("pd_op.where_", ops.where_, MASK, X, X),
    Case("pd_op.nonzero", paddle.nonzero, TIED, refuses=NO_NONZERO),
    Case("pd_op.nonzero", paddle.nonzero, np.zeros(4, "bool"), refuses=NO_NONZERO, name="none"),
    Case("pd_op.masked_select", ops.masked_select, X, MASK, refuses=NO_NONZERO),
    Case(
        "pd_op.masked_select",
        ops.masked_select,
        *(Input((2, 1), dtype="int64"), np.array([True, False, True])),
        refuses=NO_NONZERO,
        name="broadcast",
    ),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_search(prove, case):
    prove(case)


@st.composite
def layouts(draw):
    """Return the min, opt and max shapes, an axis, a dtype, and a first value that strains it."""
    axes = draw(st.lists(st.tuples(st.integers(1, 2), st.integers(0, 1)), min_size=1, max_size=5))
    axis = draw(st.integers(-len(axes), len(axes) - 1))
    axes[axis] = (axes[axis][0] + 2, axes[axis][1])
    shapes = [tuple(size + growth * step for size, growth in axes) for step in range(3)]
    dtype, start = draw(st.sampled_from([("float32", -9), ("int32", 2**30), ("int64", -(2**30))]))
    return shapes, axis, dtype, start


def tied(shapes, dtype, start):
    return Input(*shapes, dtype=dtype, data=lambda rng, shape: rng.integers(0, 3, shape) + start)


@SEEDED
@given(layout=layouts(), keepdim=st.booleans())
def test_the_first_extreme_is_found(prove, layout, keepdim):
    shapes, axis, dtype, start = layout
    prove(Case(EXTREMES, extremes(axis, keepdim=keepdim), tied(shapes, dtype, start)))


@SEEDED
@given(layout=layouts())
def test_a_stable_sort_keeps_ties_in_order(prove, layout):
    shapes, axis, dtype, start = layout
    prove(Case("pd_op.argsort", sorts(axis), tied(shapes, dtype, start)))


@SEEDED
@given(layout=layouts(), k=st.integers(1, 3))
def test_topk_finds_positions_and_tied_values(prove, layout, k):
    shapes, axis, dtype, start = layout

    def function(unique, repeated):
        return tops(k, axis)(unique), paddle.topk(repeated, k, axis)[0]

    inputs = distinct(*shapes, dtype=dtype, start=start), tied(shapes, dtype, start)
    prove(Case("pd_op.topk", function, *inputs))
