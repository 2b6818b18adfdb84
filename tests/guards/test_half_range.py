"""What fp16 is known not to hold stays in fp32: masks, sums of squares and ids."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from core.testing import Case, Input

SCORES = [Input((2, 6, 8), low=-1, high=1)] * 2
KEPT = np.int64([[[1, 1, 1, 0, 0, 0]], [[0] * 6]])  # the second sequence is all padding


def attention(masked):
    return lambda q, k, mask: F.softmax(masked(paddle.matmul(q, k, transpose_y=True), mask))


def added(size):
    return attention(lambda scores, kept: scores + (1 - kept.astype("float32")) * size)


def filled(scores, kept):
    return paddle.where(kept.astype("bool"), scores, paddle.full_like(scores, -1e9))


MASKS = {
    "of -1e4": (added(-1e4), KEPT),
    "subtracted": (attention(lambda s, kept: s - (1 - kept.astype("float32")) * 1e4), KEPT),
    "selected": (attention(filled), KEPT),
    "given": (attention(paddle.add), np.float32(1 - KEPT) * -1e4),
    "before a factor": (
        attention(lambda s, kept: (s + (kept - 1).cast("float32") * 1e9) / 2),
        KEPT,
    ),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_fully_masked_row(prove, name):
    function, mask = MASKS[name]
    prove(Case("pd_op.softmax", function, *SCORES, mask))


@pytest.mark.parametrize("size", [-1e9, float(np.finfo("float32").min)])
def test_a_row_that_a_huge_mask_hides_stays_finite(prove, size):
    def function(q, k, mask):
        weights = attention(paddle.add)(q, k, mask)
        return weights[0], weights[1].sum(-1)

    prove(Case("pd_op.softmax", function, *SCORES, np.float32(1 - KEPT) * np.float32(size)))


@pytest.mark.parametrize("square", [lambda y: y * y, paddle.square, lambda y: y**2])
def test_a_sum_of_squares(prove, square):
    def function(x, weights):
        y = x @ weights
        return y / square(y).sum(-1, keepdim=True).sqrt()

    weights = Input((16, 16), low=20, high=40, constant=True)
    prove(Case("pd_op.sum", function, Input((4, 16), low=1, high=3), weights))


def test_ids_beside_scores(prove):
    def function(x, ids):
        joined = paddle.concat([ids.astype("float32"), x.tanh()], 1)
        return joined.T[0].astype("int64")

    prove(Case("pd_op.concat", function, Input((3, 4)), np.int64([[2049], [4099], [70001]])))
