"""The nn family's graph rewrites: results are unchanged, and each fires only where it is exact."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from core.testing import Case, Input

IMAGE = Input((1, 4, 4, 5), (2, 4, 7, 6), (2, 4, 9, 11))
TOKENS = Input((1, 1, 8), (2, 5, 8), (3, 7, 8))
CONVOLUTION, TRANSPOSED = "nn.convolution", "nn.transposed_convolution"


def weight(*shape, low=-1, high=1):
    return Input(shape, low=low, high=high, constant=True)


def number(value):
    return paddle.assign(np.float32([value]))


DENSE, POINTWISE = weight(4, 4, 3, 3), weight(4, 4, 1, 1)
CHANNELS, GAINS = weight(1, 4, 1, 1), weight(4, 1, 1, low=0.5, high=2)
STATISTICS = (weight(4), weight(4, low=0.2), weight(4), weight(4))


def chain(name, function, *inputs, rewritten, remaining):
    """A row: the ops that rewrites must emit, and the original ops that must run as they are."""
    case = Case([], function, *inputs)
    return pytest.param(case, rewritten, remaining, id=name)


def shared_result(x, w, b):
    y = F.conv2d(x, w)
    return y + b, F.relu(y)


def shared_step(x, w, g):
    y = x * g
    return F.conv2d(y, w), F.relu(y)


def lcnet_block(x, depthwise, pointwise, b):
    for w, options in ((depthwise, {"padding": 1, "groups": 4}), (pointwise, {})) * 2:
        x = number(0.9) * (F.conv2d(x, w, **options) + b) + number(0.1)
        x = number(0.7) * F.hardswish(x) + number(-0.3)
    return x


def spelled_layer_norm(x, axis=-1, square=lambda d: d.pow(2)):
    centred = x - x.mean(axis, keepdim=True)
    return centred / (square(centred).mean(axis, keepdim=True) + 1e-5).sqrt()


def squeeze_and_excite(x, widening, bias, squeezing):
    y = F.conv2d(x, widening, bias)
    return y, F.conv2d(F.adaptive_avg_pool2d(y, 1), squeezing)


def upsampled(x, first, bias, second, strides=(2, 3), **options):
    y = F.relu(F.conv2d_transpose(x, first, bias, stride=strides[0], **options))
    return F.conv2d_transpose(y, second, stride=strides[1])


CHAINS = [
    chain(
        "steps_after_convolution",
        lambda x, w, b, g, *statistics: paddle.scale(
            (b - F.batch_norm(F.conv2d(x, w, padding=1) + b, *statistics)) / g - b, 0.5, 2, False
        ),
        *(IMAGE, DENSE, CHANNELS, GAINS, *STATISTICS),
        rewritten=[CONVOLUTION],
        remaining=[],
    ),
    chain(
        "steps_after_grouped_transposed_convolution",
        lambda x, w, b, *statistics: F.batch_norm(
            F.conv2d_transpose(x, w, stride=2, output_padding=1, groups=2) + b, *statistics
        ),
        *(IMAGE, weight(4, 2, 2, 2), CHANNELS, *STATISTICS),
        rewritten=[TRANSPOSED],
        remaining=[],
    ),
    chain(
        "channels_last_and_volumes",
        lambda x, volume, w, w3, g: [
            F.conv2d(x * g + g, w, data_format="NHWC") * g,
            F.conv3d_transpose(volume, w3, g, stride=2, output_size=[5, 6, 7]),
        ],
        *(Input((1, 4, 4, 4)), Input((1, 4, 2, 3, 3)), DENSE, weight(4, 4, 2, 2, 2), weight(4)),
        rewritten=[CONVOLUTION, TRANSPOSED],
        remaining=[],
    ),
    chain(
        "steps_along_the_width_stay",
        lambda x, w, g: F.conv2d(x * g, w) * g,
        *(Input((1, 4, 4, 4)), POINTWISE, weight(4)),
        rewritten=[],
        remaining=["multiply", "conv2d", "multiply"],
    ),
    chain(
        "broadcasting_and_reciprocals_stay",
        lambda x, w, b: [F.conv2d(x, w) + b, b / F.conv2d(x.abs() + 1, w.abs())],
        *(IMAGE, weight(1, 4, 1, 1, low=0.5), CHANNELS),
        rewritten=[CONVOLUTION],
        remaining=["conv2d", "add", "abs", "divide"],
    ),
    chain(
        "shared_result_stays",
        shared_result,
        *(IMAGE, DENSE, CHANNELS),
        rewritten=[],
        remaining=["conv2d", "add", "relu"],
    ),
    chain(
        "shared_step_stays",
        shared_step,
        *(IMAGE, DENSE, GAINS),
        rewritten=[],
        remaining=["multiply", "conv2d", "relu"],
    ),
    chain(
        "weights_beyond_fp16_run_in_fp32",
        lambda small, large, heavy, light: [
            F.conv2d(small, heavy) * number(400),
            F.conv2d(large, light) * number(1e-4),
        ],
        Input((1, 4, 3, 3), low=-0.01, high=0.01),
        Input((1, 4, 3, 3), low=-3e4, high=3e4),
        weight(4, 4, 1, 1, low=-900, high=900),
        weight(4, 4, 1, 1, low=-0.01, high=0.01),
        rewritten=[CONVOLUTION] * 2,
        remaining=[],
    ),
    chain(
        "steps_before_unpadded_convolution",
        lambda x, w, g, b: F.conv2d(x * g + b, w, stride=2, groups=2),
        *(IMAGE, weight(6, 2, 2, 3), GAINS, CHANNELS),
        rewritten=[CONVOLUTION],
        remaining=[],
    ),
    chain(
        "only_the_scale_passes_padding",
        lambda x, w, g, b: [
            F.conv2d(x * g + b, w, padding=1),
            F.conv2d(x * g + b, w, padding="SAME"),
            F.conv2d_transpose(x * g + b, w, groups=2),
        ],
        *(IMAGE, DENSE, GAINS, CHANNELS),
        rewritten=[CONVOLUTION, CONVOLUTION, TRANSPOSED],
        remaining=[],
    ),
    chain(
        "shift_or_zero_scale_before_padding_stays",
        lambda x, w, g, b: [F.conv2d(x + b, w, padding=1), F.conv2d(x * g + b, w, padding=1)],
        IMAGE,
        DENSE,
        Input(data=np.float32([1, 0, 2, 3]).reshape(4, 1, 1), constant=True),
        CHANNELS,
        rewritten=[],
        remaining=["add", "conv2d", "multiply", "add", "conv2d"],
    ),
    chain(
        "lcnet_blocks",
        lcnet_block,
        *(IMAGE, weight(4, 1, 3, 3, low=-0.4, high=0.4), POINTWISE, CHANNELS),
        rewritten=[CONVOLUTION] * 4 + ["nn.affine"],
        remaining=["hardswish"] * 4 + ["multiply", "add"],
    ),
    chain(
        "steps_collapse",
        lambda x, g, b, *statistics: [
            F.batch_norm(x * g + b, *statistics) * number(2),
            F.relu(x * number(4) / number(4)),
        ],
        *(IMAGE, GAINS, CHANNELS, *STATISTICS),
        rewritten=["nn.affine"],
        remaining=["relu"],
    ),
    chain(
        "steps_pass_a_global_average",
        lambda x, w, g, b: F.conv2d(F.adaptive_avg_pool2d(x * g + b, 1), w),
        *(IMAGE, POINTWISE, GAINS, CHANNELS),
        rewritten=["pd_op.pool2d", CONVOLUTION],
        remaining=[],
    ),
    chain(
        "steps_before_other_pooling_stay",
        lambda x, g: [F.avg_pool2d(x + g, 3, 1, 1, exclusive=False), F.max_pool2d(x * -g, 2)],
        *(IMAGE, GAINS),
        rewritten=[],
        remaining=["add", "pool2d", "multiply", "pool2d"],
    ),
    chain(
        "parallel_convolutions",
        lambda x, full, row, point, b: (
            F.conv2d(x, row, b, stride=2, padding=(0, 2), dilation=2)
            + F.conv2d(x, full, b, stride=2, padding=2, dilation=2)
            + F.conv2d(x, point, stride=2, dilation=2)
        ),
        *(IMAGE, DENSE, weight(4, 4, 1, 3), POINTWISE, weight(4)),
        rewritten=[CONVOLUTION],
        remaining=[],
    ),
    chain(
        "unlike_convolutions_stay",
        lambda x, y, w, row, column: [
            F.conv2d(x, w) + F.conv2d(y, w),
            F.conv2d(x, w, padding=1) + F.conv2d(x, w, padding=[0, 2, 1, 1]),
            F.conv2d(x, row, padding=(0, 1)) + F.conv2d(x, column, padding=(1, 0)),
        ],
        *(IMAGE, IMAGE, DENSE, weight(4, 4, 1, 3), weight(4, 4, 3, 1)),
        rewritten=[],
        remaining=["conv2d", "conv2d", "add"] * 3,
    ),
    chain(
        "pointwise_convolution_joins_the_one_before",
        lambda x, dense, point, b: F.conv2d(F.conv2d(x, dense, b, stride=2, padding=1), point, b),
        *(IMAGE, DENSE, POINTWISE, weight(4)),
        rewritten=[CONVOLUTION],
        remaining=[],
    ),
    chain(
        "other_convolution_chains_stay",
        lambda x, wide, point, depthwise, narrowing, widening: [
            F.conv2d(F.conv2d(x, point), point, padding=1),
            F.conv2d(F.conv2d(x, point), point, stride=2),
            F.conv2d(F.conv2d(x, depthwise, groups=4), point),
            F.conv2d(F.conv2d(wide, narrowing), widening),
        ],
        *(IMAGE, Input((1, 40, 2, 2)), POINTWISE, weight(4, 1, 3, 3)),
        *(weight(1, 40, 1, 1), weight(40, 1, 1, 1)),
        rewritten=[],
        remaining=["conv2d"] * 7 + ["depthwise_conv2d"],
    ),
    chain(
        "average_before_widening",
        squeeze_and_excite,
        *(IMAGE, weight(6, 4, 1, 1), weight(6), weight(2, 6, 1, 1)),
        rewritten=[CONVOLUTION, "pd_op.pool2d", CONVOLUTION],
        remaining=[],
    ),
    chain(
        "other_pooling_after_convolution_stays",
        lambda x, point, dense: [
            F.adaptive_max_pool2d(F.conv2d(x, point), 1),
            F.adaptive_avg_pool2d(F.conv2d(x, point, padding=1), 1),
            F.adaptive_avg_pool2d(F.conv2d(x, dense), 1),
        ],
        *(IMAGE, weight(6, 4, 1, 1), weight(6, 4, 3, 3)),
        rewritten=[],
        remaining=["conv2d"] * 3 + ["max_pool2d_with_index", "pool2d", "pool2d"],
    ),
    chain(
        "upsampling_comes_last",
        upsampled,
        *(IMAGE, weight(4, 18, 2, 2), weight(18), weight(18, 2, 3, 3)),
        rewritten=["pd_op.pixel_shuffle"],
        remaining=[],
    ),
    chain(
        "overlapping_or_padded_upsampling_stays",
        lambda x, first, second: [
            upsampled(x, first, None, second, (1, 2)),
            upsampled(x, first, None, second, (2, 2), padding=1),
            upsampled(x, first, None, second, (2, 2), output_padding=1),
        ],
        *(IMAGE, weight(4, 4, 2, 2), weight(4, 1, 2, 2)),
        rewritten=[],
        remaining=["conv2d_transpose", "relu", "conv2d_transpose"] * 3,
    ),
    chain(
        "hard_swish",
        lambda x: [
            F.relu(x * paddle.clip(x + number(3), 0, 6) / number(6)),
            F.relu6(x + 3) / 6 * x,
        ],
        Input((2, 4, 5, 5), low=-6, high=6),
        rewritten=["pd_op.hardswish"] * 2,
        remaining=["relu"],
    ),
    chain(
        "other_gates_stay",
        lambda x, y: [x * paddle.clip(x + 3, 0, 5), x * F.relu6(x + 2), y * F.relu6(x + 3)],
        *[Input((2, 4, 5), low=-6, high=6)] * 2,
        rewritten=[],
        remaining=["scale", "multiply"] * 3 + ["clip", "relu6", "relu6"],
    ),
    chain(
        "layer_norm",
        lambda x, gain, bias: [
            spelled_layer_norm(x) * gain + bias,
            spelled_layer_norm(x, 2, lambda d: d * d),
            spelled_layer_norm(x, -1, lambda d: d ** number(2)),
        ],
        *(TOKENS, weight(8), weight(8)),
        rewritten=["pd_op.layer_norm"] * 3,
        remaining=[],
    ),
    chain(
        "other_normalizations_stay",
        lambda x: [spelled_layer_norm(x, 1), spelled_layer_norm(x, -1, lambda d: d.pow(4))],
        Input((2, 6, 8)),
        rewritten=[],
        remaining=["mean", "subtract", "pow", "mean", "scale", "sqrt", "divide"] * 2,
    ),
]


@pytest.mark.parametrize(("case", "rewritten", "remaining"), CHAINS)
def test_rewrite(prove, case, rewritten, remaining):
    rows = [row for row in prove(case).to_dict()["ops"] if row["placement"] != "folded"]
    assert {row["placement"] for row in rows} == {"tensorrt"}
    reasons = [row["reason"] for row in rows if (row["reason"] or "").startswith("rewritten")]
    assert sorted(reasons) == sorted(f"rewritten to {name}" for name in rewritten)
    untouched = [row["name"].removeprefix("pd_op.") for row in rows if not row["reason"]]
    assert sorted(untouched) == sorted(remaining)
