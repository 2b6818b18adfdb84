"""Ops that have no CPU kernel, compared with their unfused forms."""

import paddle
import paddle.nn.functional as F
import pytest
from gpu_ops import append
from paddle.base import libpaddle

from core.testing import Case, Input

IMAGE = Input((1, 4, 3, 4), (2, 4, 5, 5), (2, 4, 6, 8), low=-1, high=1)
TOKENS = Input((1, 1, 4), (2, 5, 4), (3, 9, 4))
FILTER = Input((4, 4, 3, 3), low=-1, high=1, constant=True)
VECTOR = Input((4,), constant=True)
ACTIVATIONS = {
    "identity": lambda y: y,
    "relu": F.relu,
    "sigmoid": F.sigmoid,
    "swish": F.swish,
    "tanh": paddle.tanh,
    "leaky_relu": lambda y: F.leaky_relu(y, 0.2),
}


def fused_conv(x, w, bias, residual, activation, split=(), at="NCHW"):
    shapes = [[x.shape[0], size, *x.shape[2:]] for size in split]
    parts = [libpaddle.pir.create_shaped_type(x.type(), shape) for shape in shapes]
    return append(
        "fused_conv2d_add_act",
        [x, w, bias, residual],
        [x.type(), libpaddle.pir.create_vec_type(parts) if parts else None],
        strides=[1, 1],
        paddings=[1, 1],
        padding_algorithm="EXPLICIT",
        dilations=[1, 1],
        groups=1,
        data_format=at,
        activation=activation,
        split_channels=list(split),
        exhaustive_search=False,
        workspace_size_MB=32,
        fuse_alpha=0.2,
    )


def fused_norm(x, residual, bias, gain, shift, mode, test=True):
    return append(
        "fused_bias_dropout_residual_layer_norm",
        [x, residual, bias, gain, shift],
        [x.type(), x.type(), None, None, None],
        dropout_rate=0.25,
        is_test=test,
        dropout_fix_seed=False,
        dropout_seed=0,
        dropout_implementation=mode,
        ln_epsilon=1e-3,
    )[:2]


def sync_batch_norm(x, *statistics):
    return append(
        "sync_batch_norm_",
        [x, *statistics],
        [x.type(), statistics[0].type(), statistics[1].type(), None, None, None],
        is_test=True,
        momentum=0.9,
        epsilon=0.01,
        data_format="NCHW",
        use_global_stats=False,
        trainable_statistics=False,
    )[0]


def rms_norm(x, gain, shape, epsilon):
    attributes = {"normalized_shape": shape, "epsilon": epsilon}
    return append("rms_norm", [x, gain], [x.type(), None], **attributes)[0]


CASES = [
    Case(
        "pd_op.rms_norm",
        lambda x, gain: [rms_norm(x, gain, [4], 0.01), rms_norm(x, None, [3, 4], 0.5)],
        Input((1, 3, 4), (2, 3, 4), (5, 3, 4), low=-400, high=400),
        VECTOR,
        expected=lambda x, gain: [
            x * paddle.rsqrt(x.square().mean(-1, True) + 0.01) * gain,
            x * paddle.rsqrt(x.square().mean([1, 2], True) + 0.5),
        ],
    ),
    Case(
        "pd_op.fused_conv2d_add_act",
        lambda x, w, b: [fused_conv(x, w, b, x, name)[0] for name in ACTIVATIONS],
        IMAGE,
        FILTER,
        VECTOR,
        expected=lambda x, w, b: [
            f(F.conv2d(x, w, b, padding=1) + x) for f in ACTIVATIONS.values()
        ],
    ),
    Case(
        "pd_op.fused_conv2d_add_act",
        lambda x, w, b: paddle._C_ops.builtin_split(fused_conv(x, w, b, None, "relu", [1, 3])[1]),
        IMAGE,
        FILTER,
        Input((4,)),
        expected=lambda x, w, b: paddle.split(F.relu(F.conv2d(x, w, b, padding=1)), [1, 3], 1),
        name="split",
    ),
    Case(
        "pd_op.fused_conv2d_add_act",
        lambda x, w, b: fused_conv(x, w, b, None, "identity", at="NHWC")[0],
        Input((2, 5, 6, 4)),
        Input((4, 3, 3, 4), constant=True),
        VECTOR,
        expected=lambda x, w, b: F.conv2d(
            x, w.transpose([0, 3, 1, 2]), b, padding=1, data_format="NHWC"
        ),
        name="nhwc",
    ),
    Case(
        "pd_op.fused_conv2d_add_act",
        lambda x, w, b: fused_conv(x, w, b, None, "relux")[0],
        IMAGE,
        FILTER,
        VECTOR,
        refuses="fused activation",
        name="unknown_activation",
    ),
    Case(
        "pd_op.sync_batch_norm_",
        sync_batch_norm,
        IMAGE,
        VECTOR,
        Input((4,), low=0.1, constant=True),
        VECTOR,
        VECTOR,
        expected=lambda *operands: F.batch_norm(*operands, epsilon=0.01),
    ),
    Case(
        "pd_op.fused_bias_dropout_residual_layer_norm",
        lambda x, r, b, gain, shift: [
            fused_norm(x, r, b, gain, shift, "upscale_in_train"),
            fused_norm(x, r, None, None, None, "downgrade_in_infer")[0],
        ],
        TOKENS,
        TOKENS,
        *[VECTOR] * 3,
        expected=lambda x, r, b, gain, shift: [
            F.layer_norm(x + b + r, [4], gain, shift, 1e-3),
            x + b + r,
            F.layer_norm(x * 0.75 + r, [4], epsilon=1e-3),
        ],
    ),
    Case(
        "pd_op.fused_bias_dropout_residual_layer_norm",
        lambda x: fused_norm(x, x, None, None, None, "upscale_in_train", test=False)[0],
        TOKENS,
        refuses="training",
        name="training",
    ),
]


@pytest.mark.parametrize("case", CASES)
def test_matches_paddle(prove, case):
    prove(case)


UNFUSED = [
    Case(
        "pd_op.fused_conv2d_add_act",
        lambda x, w, b: [fused_conv(x, w, b, x, name)[0] for name in ACTIVATIONS],
        *(IMAGE, FILTER, VECTOR),
    ),
    Case(
        "pd_op.fused_conv2d_add_act",
        lambda x, w, b: fused_conv(x, w, b, None, "relu", at="NHWC")[0],
        *(Input((2, 5, 6, 4)), Input((4, 3, 3, 4), constant=True), VECTOR),
        name="nhwc",
    ),
    Case(
        "pd_op.sync_batch_norm_",
        sync_batch_norm,
        *(IMAGE, VECTOR, Input((4,), low=0.1, constant=True), VECTOR, VECTOR),
    ),
]


@pytest.mark.parametrize("case", UNFUSED)
def test_matches_what_the_check_runs_in_its_place(prove, case):
    prove(case)
