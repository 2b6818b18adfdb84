"""Reductions, running sums and matrix products."""

from itertools import product

import numpy as np
import paddle
import pytest
from paddle import _C_ops as ops

from core.testing import Case, Input

SHAPES = (1, 2, 3), (2, 3, 5), (3, 6, 7)
X, MASK = Input(*SHAPES), Input(*SHAPES, dtype="bool")
NEAR_ONE = Input(*SHAPES, low=0.9, high=1.1)
INTS = Input(*SHAPES, dtype="int64", low=-(2**23), high=2**25)
SOMETIMES_EMPTY = (2, 0), (2, 3), (2, 4)
FORMS = (None, False), (0, False), ([-1, 0], True), ([], True)
BATCH = (1, 2, 4), (2, 3, 4), (3, 6, 4)


def reductions(names, *inputs, forms=FORMS, **options):
    def function(*values):
        calls = product(names.split(), values, forms)
        return [getattr(paddle, op)(x, axis=axis, keepdim=keep) for op, x, (axis, keep) in calls]

    return Case([f"pd_op.{name}" for name in names.split()], function, *inputs, **options)


def running_sums(axis, flatten=False):
    both = (False, True)
    return lambda x: [ops.cumsum(x, axis, flatten, *flags) for flags in product(both, both)]


def einsums(equations, *inputs, **options):
    def function(*values):
        return [paddle.einsum(equation, *values) for equation in equations.split()]

    return Case("pd_op.einsum", function, *inputs, **options)


def small(*shape):
    return Input(shape, dtype="int64", low=-2000, high=2000)


CASES = [
    reductions("sum mean max min", X),
    reductions("prod", NEAR_ONE),
    reductions("sum max min", INTS, forms=FORMS[1:3], name="int64"),
    reductions("mean", small(2, 3, 4), name="int64"),
    reductions("prod", Input((2, 2), dtype="int64", low=-200, high=200), name="int64"),
    reductions("sum", MASK, Input(*SHAPES, dtype="int32"), name="widens"),
    reductions("sum mean prod max min", Input(()), forms=FORMS[:2], name="0d"),
    reductions("sum max", Input((2, 1, 2, 3, 2, 2)), forms=[([0, 3, 5], False)], name="rank6"),
    reductions("sum prod", Input(*SOMETIMES_EMPTY), forms=[(1, False)], name="empty"),
    reductions("sum", np.array([[2**30] * 3]), raises={"8.x": "fit in int32"}, name="overflow"),
    reductions("all any", MASK),
    reductions("all any", X, refuses="cast to bool", name="floats"),
    reductions("all any", Input(*SOMETIMES_EMPTY, dtype="bool"), forms=[(1, True)], name="empty"),
    Case(
        "pd_op.sum",
        lambda x, m: [ops.sum(x, [1], paddle.int32, False), ops.sum(m, [], paddle.float32, True)],
        *(X, MASK),
        name="dtype",
    ),
    Case(
        "pd_op.sum",
        lambda x, axis: paddle.sum(x, axis, keepdim=True),
        *(X, np.array([1])),
        refuses="axis is chosen at run time",
        name="device-axis",
    ),
    Case("pd_op.prod", lambda x: ops.prod(x, [0], False, True), NEAR_ONE, name="reduce_all"),
    Case("pd_op.mean_all", ops.mean_all, NEAR_ONE),
    Case(
        "pd_op.p_norm",
        lambda x: [
            ops.p_norm(x, p, 1, 1.0, False, False) for p in (0, 1, 2, 2.5, -1, np.inf, -np.inf)
        ],
        X,
    ),
    Case(
        "pd_op.p_norm",
        lambda x: [ops.p_norm(x, 2, -1, 0.0, *flags) for flags in product((False, True), repeat=2)],
        Input(*SHAPES, low=-900, high=900),
        name="squares-beyond-fp16",
    ),
    reductions("logsumexp", X),
    reductions("logsumexp", Input(*SHAPES, low=-900, high=900), name="beyond-exp"),
    reductions("logsumexp", Input(()), forms=FORMS[:2], name="0d"),
    reductions("logsumexp", np.float32([[-np.inf, 1, 2]]), forms=[(1, False)], name="masked"),
    Case("pd_op.cumsum", running_sums(1), X),
    Case(
        "pd_op.cumsum", running_sums(-1, flatten=True), Input((1, 2), (2, 2), (2, 4)), name="flat"
    ),
    Case("pd_op.cumsum", running_sums(-1), INTS, name="int64"),
    Case(
        "pd_op.cumsum",
        lambda x: running_sums(0)(x) + running_sums(-1, True)(x),
        Input(()),
        name="0d",
    ),
    Case("pd_op.cumsum_", lambda x: ops.cumsum_(x + x, 0, False, False, False), X),
    Case(
        "pd_op.matmul",
        lambda x, w: [
            x @ w,
            paddle.matmul(x, x, True),
            paddle.matmul(x, x, False, True),
            paddle.matmul(w, x, True, True),
        ],
        *(Input(*BATCH), Input((4, 5), constant=True)),
    ),
    Case(
        "pd_op.matmul",
        lambda x, v, m: [
            x @ v,
            v @ m,
            paddle.matmul(v, v, True, True),
            paddle.matmul(v, x, True, True),
        ],
        *(Input(*BATCH), Input((4,), low=0), Input((2, 4, 3))),
        name="vectors",
    ),
    Case(
        "pd_op.matmul", paddle.matmul, Input((2, 1, 1, 2, 3, 4)), Input((3, 1, 4, 2)), name="rank6"
    ),
    Case(
        "pd_op.matmul",
        lambda x, y, v: [x @ y, x @ v, v @ y, paddle.matmul(y, x, True, True)],
        *(small(2, 3, 4), small(4, 5), small(4)),
        name="int64",
    ),
    Case("pd_op.bmm", paddle.bmm, Input(*BATCH), Input((1, 4, 1), (2, 4, 3), (3, 4, 5))),
    einsums("ijk->kji ijk->j ijk-> kji ...k->k...", X, name="one"),
    einsums("iji->ji iii->i ijj->i", Input((2, 2, 2), (3, 3, 3), (4, 4, 4)), name="diagonals"),
    einsums("bik,bjk->bij bik,bik->bi bik,cjk->jcib bik,bjl->l ...k,...k->...", X, X, name="two"),
    einsums("...ij,...jk->...ik", Input((2, 1, 3, 4)), Input((5, 4, 2)), name="ellipsis"),
    einsums("ij,jk->ik", Input((2, 1)), Input((3, 2)), name="broadcast-inner"),
    einsums("ij,jk,kl->li", Input((2, 3)), Input((3, 4)), Input((4, 5)), name="three"),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_reductions(prove, case):
    prove(case)
