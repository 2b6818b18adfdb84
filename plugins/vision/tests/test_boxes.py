import pytest
from paddle import _C_ops
from paddle.vision import ops

from core.testing import Case, Input

VARIANCES = [0.1, 0.1, 0.2, 0.3]
FEATURES = Input((1, 2, 1, 1), (1, 2, 3, 5), (2, 2, 7, 6))
IMAGE = Input((1, 1, 9, 9), (1, 1, 30, 48), (2, 1, 75, 61))
SIZES = Input((1, 2), (2, 2), (3, 2), dtype="int32", low=200, high=3000)


def priors(x, image):
    common = {"min_sizes": [4.0, 9.0], "variance": VARIANCES}
    ratios = {"max_sizes": [8.0, 20.0], "aspect_ratios": [2.0, 1.0, 0.5, 3.0]}
    return [
        ops.prior_box(x, image, **common, steps=[0.0, 4.0]),
        ops.prior_box(x, image, **common, **ratios, flip=True, clip=True),
        ops.prior_box(
            x, image, **common, **ratios, steps=[8, 6], offset=0.2, min_max_aspect_ratios_order=True
        ),
    ]


def anchors(x):
    return [
        _C_ops.anchor_generator(x, [32.0, 64.0], [0.5, 1.0, 2.0], VARIANCES, [16.0, 16.0], 0.5),
        _C_ops.anchor_generator(x, [20.0], [0.3, 1.5], VARIANCES, [8.0, 5.0], 0.1),
    ]


def head(channels):
    return Input((1, channels, 1, 1), (2, channels, 3, 5), (3, channels, 6, 7))


def yolo(**options):
    return lambda x, sizes: [
        ops.yolo_box(x, sizes, [10, 13, 33, 23], 3, 0.3, 32, **options),
        ops.yolo_box(x, sizes, [5, 7, 9, 4], 3, 0.0, 8, False, scale_x_y=1.2, **options),
    ]


CASES = [
    Case("pd_op.prior_box", priors, FEATURES, IMAGE, name="dynamic"),
    Case("pd_op.prior_box", priors, Input((1, 2, 3, 5)), Input((1, 1, 30, 48)), name="static"),
    Case("pd_op.anchor_generator", anchors, FEATURES, name="dynamic"),
    Case("pd_op.anchor_generator", anchors, Input((1, 2, 3, 5)), name="static"),
    Case("pd_op.yolo_box", yolo(), head(16), SIZES, name="plain"),
    Case("pd_op.yolo_box", yolo(iou_aware=True, iou_aware_factor=0.4), head(18), SIZES, name="iou"),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_boxes(case, prove):
    prove(case)
