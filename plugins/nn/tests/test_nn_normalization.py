"""Batch, layer, group and instance normalization."""

import paddle.nn.functional as F
import pytest
from paddle import _C_ops as ops

from core.testing import Case, Input

IMAGE = Input((1, 6, 2, 3), (2, 6, 4, 5), (3, 6, 7, 6))
NHWC = Input((1, 2, 3, 6), (2, 4, 5, 6), (3, 7, 6, 6))
TOKENS = Input((1, 1, 6), (2, 5, 6), (3, 9, 6))
VECTOR = Input((6,), constant=True)
STATISTICS = (VECTOR, Input((6,), low=0.1, constant=True), VECTOR, VECTOR)


def batch_norm(x, *statistics, at="NCHW", op=ops.batch_norm, test=True, stored=False):
    return op(x, *statistics, test, 0.9, 0.01, at, stored, False)[0]


CASES = [
    Case(
        "pd_op.batch_norm",
        lambda x, last, mean, variance, gain, shift: [
            batch_norm(x, mean, variance, gain, shift),
            batch_norm(x, mean, variance, None, None),
            batch_norm(x, mean, variance, gain, shift, test=False, stored=True),
            batch_norm(last, mean, variance, gain, shift, at="NHWC"),
        ],
        IMAGE,
        NHWC,
        *STATISTICS,
    ),
    Case(
        "pd_op.batch_norm_",
        lambda a, b, c, *rest: [batch_norm(x, *rest, op=ops.batch_norm_) for x in (a, b, c)],
        Input((3, 6)),
        Input((2, 6, 4)),
        Input((1, 6, 2, 3, 4)),
        *STATISTICS,
        name="ranks",
    ),
    Case(
        "pd_op.batch_norm",
        batch_norm,
        IMAGE,
        Input((6,)),
        Input((6,), low=0.1),
        Input((6,)),
        Input((6,)),
        name="fed_statistics",
    ),
    Case(
        "pd_op.batch_norm",
        lambda *operands: batch_norm(*operands, test=False),
        IMAGE,
        *STATISTICS,
        refuses="training",
        name="training",
    ),
    Case(
        "pd_op.layer_norm",
        lambda x, gain, shift, fed: [
            ops.layer_norm(x, gain, shift, 1e-5, 2),
            ops.layer_norm(x, None, shift, 0.001, 2),
            ops.layer_norm(x, fed, None, 1e-12, 2),
            ops.layer_norm(x, None, None, 1e-5, 1),
        ],
        TOKENS,
        VECTOR,
        VECTOR,
        Input((6,)),
    ),
    Case(
        "pd_op.layer_norm",
        lambda x, rows, gain, shift: [
            F.layer_norm(x, [2, 3], gain, shift),
            F.layer_norm(rows, [6], gain, shift),
            ops.layer_norm(x, gain, shift, 1e-5, 2).get_defining_op().results()[1:],
        ],
        Input((2, 4, 2, 3)),
        Input((3, 6)),
        VECTOR,
        VECTOR,
        name="two_axes_and_moments",
    ),
    Case(
        "pd_op.layer_norm",
        lambda x: F.layer_norm(x, [32]),
        Input((2, 3, 32), low=-900, high=900),
        name="squares_exceed_fp16",
    ),
    Case(
        "pd_op.group_norm",
        lambda x, last, gain, shift: [
            *(ops.group_norm(x, gain, shift, 1e-5, groups, "NCHW") for groups in (1, 2, 6)),
            ops.group_norm(x, None, shift, 0.1, 3, "NCHW"),
            ops.group_norm(last, gain, None, 1e-5, 3, "NHWC"),
        ],
        IMAGE,
        NHWC,
        VECTOR,
        VECTOR,
    ),
    Case(
        "pd_op.group_norm",
        lambda a, b, gain, shift: [
            ops.group_norm(x, gain, shift, 1e-5, 2, "NCHW").get_defining_op().results()
            for x in (a, b)
        ],
        Input((2, 6, 5)),
        Input((2, 6, 2, 3, 2)),
        VECTOR,
        Input((6,)),
        name="ranks_and_moments",
    ),
    Case(
        "pd_op.instance_norm",
        lambda a, b, c, gain, shift: [
            *(ops.instance_norm(x, gain, shift, 1e-5) for x in (a, b, c)),
            ops.instance_norm(a, None, None, 0.1),
        ],
        IMAGE,
        Input((2, 6, 5)),
        Input((1, 6, 2, 3, 4)),
        VECTOR,
        VECTOR,
    ),
]


@pytest.mark.parametrize("case", CASES)
def test_matches_paddle(prove, case):
    prove(case)
