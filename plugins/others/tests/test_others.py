"""Channel ops and batch-sized fills."""

import paddle
import pytest
from paddle import _C_ops as ops

from core.testing import Case, Input

NCHW = Input((2, 12, 1, 2), (4, 12, 3, 3), (6, 12, 4, 5))
NHWC = Input((2, 1, 2, 12), (4, 3, 3, 12), (6, 4, 5, 12))
ANY_CHANNELS = Input((1, 6, 2, 2), (2, 12, 2, 3), (3, 18, 2, 4))
PER_CHANNEL = Input((12,)), Input((12,), constant=True)
DTYPES = paddle.bool, paddle.int32, paddle.int64, paddle.float32


def fills(shape, value, source, target, dtypes=DTYPES):
    return lambda x: [
        ops.full_batch_size_like(x, shape, dtype, value, source, target, paddle.CPUPlace())
        for dtype in dtypes
    ]


def shifts(layout, segments=2):
    return lambda x: [ops.temporal_shift(x, segments, ratio, layout) for ratio in (0.05, 0.25, 0.3)]


def affine(layout, op=ops.affine_channel):
    return lambda *operands: op(*operands, layout)


CASES = [
    Case("pd_op.shuffle_channel", lambda x: [ops.shuffle_channel(x, g) for g in (1, 3, 4)], NCHW),
    Case(
        "pd_op.shuffle_channel", lambda x: ops.shuffle_channel(x, 2), ANY_CHANNELS, name="dynamic"
    ),
    Case("pd_op.full_batch_size_like", fills([-1, 3], -2.75, 0, 0, DTYPES[1:]), NCHW),
    Case("pd_op.full_batch_size_like", fills([2, 1, 3], 0, 3, 1), NCHW, name="other-axis"),
    Case("pd_op.full_batch_size_like", fills([1], 1, 0, 0), Input((0,), (1,), (2,)), name="empty"),
    Case("pd_op.temporal_shift", shifts("NCHW"), NCHW),
    Case("pd_op.temporal_shift", shifts("NHWC"), NHWC, name="NHWC"),
    Case("pd_op.temporal_shift", shifts("NCHW", 1), NCHW, name="one-frame"),
    Case(
        "pd_op.temporal_shift", shifts("NCHW", 1), ANY_CHANNELS, refuses="channels", name="dynamic"
    ),
    Case("pd_op.affine_channel", affine("NCHW"), NCHW, *PER_CHANNEL),
    Case("pd_op.affine_channel", affine("NHWC"), NHWC, *PER_CHANNEL, name="NHWC"),
    Case("pd_op.affine_channel", affine("NCHW"), Input((3, 12)), *PER_CHANNEL, name="2d"),
    Case("pd_op.affine_channel_", affine("AnyLayout", ops.affine_channel_), NHWC, *PER_CHANNEL),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_others(prove, case):
    prove(case)
