"""Math and search ops together with other families, above all on sizes."""

import paddle
import paddle.nn.functional as F
import pytest

from core.testing import Case, Input

X = Input((1, 2, 4), (2, 3, 6), (3, 6, 10))


def reshape_by_arithmetic(x):
    shape = paddle.shape(x)
    half = (shape[2] * 3 - shape[2]) // 4
    return x.reshape([shape[:2].prod(), half, -1])


def slice_by_clipped_size(x):
    shape = paddle.shape(x)
    return x[..., shape[2] % 3 : paddle.minimum(shape[2].clip(5, 8), shape.sum()).abs()]


def top_share(x):
    return paddle.topk(x, paddle.shape(x)[2].clip(max=5))[0]


def attention(x):
    scores = F.softmax(paddle.einsum("bqd,bkd->bqk", x, x) * 0.125)
    return paddle.bmm(scores, x / x.norm(axis=-1, keepdim=True).clip(min=1e-12))


def scale_selected(x):
    selected = paddle.masked_select(x, x > 0)
    return selected * 2 + 1, selected.sum()


def waves(rows, columns):
    """Weights that fold to a constant, and so are not spelled out in the program."""
    return (paddle.arange(rows * columns, dtype="float32") ** 1.5).sin().reshape([rows, -1]) * 0.1


def projections(x, b):
    normal, w = F.layer_norm(x, x.shape[-1:]), waves(768, 384)
    return normal @ w, normal @ w + b, paddle.matmul(x[:, :96], w[:96], transpose_x=True)


def positions(ids, table):
    ones = paddle.ones_like(ids)
    return F.embedding(ids, table) + F.embedding(ones.cumsum(1) - ones, table), (ones * 3).cumsum(0)


def tuned_for_one(*shape):
    return Input((1, *shape), (1, *shape), (3, *shape), low=-1, high=1)


def weight(*shape):
    return Input(shape, low=-0.1, high=0.1, constant=True)


CASES = [
    Case("pd_op.matmul", projections, tuned_for_one(196, 768), weight(384), name="rows"),
    Case(
        "pd_op.matmul",
        lambda x, y: F.softmax(x) @ y,
        *(tuned_for_one(196, 768), tuned_for_one(768, 384)),
        name="two-stacks",
    ),
    Case(
        "pd_op.matmul",
        lambda y: waves(196, 768) @ F.layer_norm(y, [384]),
        tuned_for_one(768, 384),
        name="stack-on-the-right",
    ),
    Case(
        ["pd_op.cumsum", "pd_op.embedding"],
        positions,
        *(Input((1, 5), (2, 5), (3, 5), dtype="int64", low=0, high=7), weight(8, 4)),
    ),
    Case(
        ["pd_op.reshape", "pd_op.scale", "pd_op.floor_divide", "pd_op.prod"],
        reshape_by_arithmetic,
        X,
    ),
    Case(["pd_op.slice", "pd_op.clip", "pd_op.remainder", "pd_op.sum"], slice_by_clipped_size, X),
    Case(["pd_op.topk", "pd_op.clip"], top_share, X),
    Case(["pd_op.einsum", "pd_op.softmax", "pd_op.p_norm", "pd_op.bmm"], attention, X),
    Case("pd_op.masked_select", scale_selected, X, refuses={"rtx": "NonZero"}),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_chains(prove, case):
    prove(case)
