"""Losses that serve as scores."""

import numpy as np
import paddle.nn.functional as F
import pytest
from paddle import _C_ops as ops

from core.testing import Case, Input

FP32 = {"precisions": ["fp32"]}
ENTROPY = "pd_op.cross_entropy_with_softmax"
SHAPES = (1, 4, 1), (2, 4, 3), (3, 4, 5)
LOGITS, SHARES = Input(*SHAPES), Input(*SHAPES, low=0, high=1)
LABELS = Input(*[(n, 1, t) for n, _, t in SHAPES], dtype="int64", low=0, high=3)
FAR = np.float32([[0, 200, 1], [0, -np.inf, 1]])


def entropy(soft, softmax, ignored=2, axis=1):
    return lambda x, y: ops.cross_entropy_with_softmax(x, y, soft, softmax, True, ignored, axis)


def likelihoods(name, x, labels, ignored):
    def function(x, labels, weight):
        forms = [(w, ignored, how) for w in (None, weight) for how in ("none", "sum", "mean")]
        return [F.nll_loss(x, labels, *form) for form in forms]

    def reduced_apart(x, labels, weight):
        """When it reduces, Paddle's kernel writes past its result for each ignored label."""
        results = []
        for w in (None, weight):
            losses, weights = (F.nll_loss(t, labels, w, ignored, "none") for t in (x, x * 0 - 1))
            results += [losses, losses.sum(), losses.sum() / weights.sum().clip(1e-9)]
        return results

    expected = reduced_apart if ignored >= 0 else None
    weight = Input((3,), low=1)
    return Case("pd_op.nll_loss", function, x, labels, weight, expected=expected, name=name, **FP32)


def binary(x, labels, weight):
    return [ops.sigmoid_cross_entropy_with_logits(x, labels, w, False, -1) for w in (None, weight)]


def divergences(x, target):
    reductions = ("none", "sum", "mean", "batchmean")
    return [ops.kldiv_loss(x, target, how, log) for how in reductions for log in (False, True)]


CASES = [
    Case(ENTROPY, entropy(False, True), LOGITS, LABELS, name="hard"),
    Case(ENTROPY, entropy(True, True), LOGITS, SHARES, name="soft"),
    Case(ENTROPY, entropy(False, False), SHARES, LABELS, name="shares"),
    Case(ENTROPY, entropy(False, True, axis=-1), FAR, np.int64([[0], [1]]), name="far", **FP32),
    Case(ENTROPY, entropy(True, False), *np.float32([[[0, 1]], [[1, 0]]]), name="zero", **FP32),
    Case(ENTROPY, F.cross_entropy, Input((3, 4)), np.int64([3, -100, 0]), name="mean"),
    Case(ENTROPY, entropy(False, True), FAR, np.int64([[0], [3]]), raises="label", name="range"),
    likelihoods("rows", Input((4, 3)), np.int64([0, 2, 1, 1]), -100),
    likelihoods("images", Input((2, 3, 4, 5)), Input((2, 4, 5), dtype="int64", low=0, high=2), 2),
    likelihoods("one-ignored", Input((1, 3)), np.int64([-100]), -100),
    Case(
        "pd_op.sigmoid_cross_entropy_with_logits",
        binary,
        np.float32([2, -2, 1, 90, -90]),
        np.float32([0.25, 1, -1, 0, 0.5]),
        Input((5,), low=0),
    ),
    Case("pd_op.kldiv_loss", divergences, LOGITS, Input(*SHAPES, low=-0.2, high=1), **FP32),
    Case("pd_op.bce_loss", ops.bce_loss, SHARES, SHARES),
    Case("pd_op.bce_loss", ops.bce_loss, *np.float32([[0, 1, 0, 1], [0, 0, 1, 1]]), name="ends"),
    Case("pd_op.bce_loss", ops.bce_loss, *np.float32([[1.5], [1]]), raises="0..1", name="range"),
    Case("pd_op.log_loss", F.log_loss, *np.float32([[[0], [0.3], [1]], [[1], [0.5], [0]]])),
    Case("pd_op.huber_loss", lambda x, y: F.smooth_l1_loss(x, y, "none", 1.5), LOGITS, SHARES),
    Case("pd_op.label_smooth", F.label_smooth, SHARES),
    Case(
        "pd_op.label_smooth",
        lambda label, prior: F.label_smooth(label, prior, 0.3),
        Input((2, 3, 4), low=0),
        Input((1, 4), low=0),
        name="prior",
    ),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_losses(prove, case):
    prove(case)
