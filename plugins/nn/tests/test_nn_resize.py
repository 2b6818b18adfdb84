"""Resizing under each of Paddle's ways to place its samples."""

from functools import partial

import numpy as np
import paddle.nn.functional as F
import pytest
from paddle import _C_ops as ops

from core.testing import Case, Input

FIVE = Input((1, 2, 5, 5))
IMAGE = Input((1, 2, 3, 4), (2, 2, 5, 5), (2, 2, 9, 14))
LINE = Input((1, 2, 3), (2, 2, 5), (2, 2, 14))
VOLUME = Input((1, 2, 2, 3, 4), (1, 2, 3, 5, 5), (2, 2, 4, 6, 7))
ALIGNMENTS = ((False, 0), (False, 1), (True, 0))  # align_corners, align_mode
PLANAR = ("nearest", "bilinear", "bicubic")


def resize(method, x, size=(), scale=(), tensors=(None,) * 3, at="NCHW", alignments=ALIGNMENTS):
    sizes = [*[-1] * (3 - len(size)), *size]
    op = getattr(ops, f"{method}_interp")
    return [op(x, *tensors, at, *sizes, list(scale), method, *how) for how in alignments]


def fixed(method, x):
    return [
        *(resize(method, x, size) for size in ((8, 8), (3, 1), (10, 20))),
        *(resize(method, x, scale=scale) for scale in ((1.5, 1.5), (1.1, 1.1), (0.3, 1.1))),
    ]


def dynamic_size(method, x):
    return resize(method, x, (8, 7))


def dynamic_scale(method, x):
    return [
        resize(method, x, scale=(2.0, 4.0)),
        resize(method, x, scale=(1.5, 0.5), alignments=ALIGNMENTS[:2]),
        resize(method, x, scale=(1.125, 1.125), alignments=ALIGNMENTS[:1]),
    ]


def from_tensors(method, x, size, height, width, scale):
    one = partial(resize, method, x, alignments=ALIGNMENTS[:1])
    return [
        one(tensors=(size, None, None)),
        one(tensors=(None, [height, width], None), scale=(2.0, 2.0)),
        one(tensors=(None, None, scale)),
        one(tensors=(size, None, None), scale=(1.5, 1.5)),
    ]


def channels_last(method, x):
    return [
        resize(method, x, (8, 3), at="NHWC"),
        resize(method, x, scale=(2.0, 2.0), at="NHWC", alignments=ALIGNMENTS[:1]),
    ]


TENSORS = (
    Input(values=([1, 5], [8, 8], [11, 20]), dtype="int32"),
    Input(values=([2], [8], [13]), dtype="int32"),
    Input(values=([1], [7], [9]), dtype="int32"),
    Input(data=np.float32([1.5, 2]), constant=True),
)
FORMS = {
    fixed: [FIVE],
    dynamic_size: [IMAGE],
    dynamic_scale: [IMAGE],
    from_tensors: [IMAGE, *TENSORS],
    channels_last: [Input((2, 5, 5, 3))],
}

CASES = [
    *(
        Case(f"pd_op.{method}_interp", partial(form, method), *inputs, name=form.__name__)
        for method in PLANAR
        for form, inputs in FORMS.items()
    ),
    Case(
        "pd_op.linear_interp",
        lambda x, last: [
            *(resize("linear", x, size) for size in ([8], [1])),
            resize("linear", x, scale=[1.5]),
            resize("linear", last, [8], at="NHWC"),
        ],
        LINE,
        Input((2, 5, 3)),
    ),
    Case("pd_op.trilinear_interp", lambda x: resize("trilinear", x, (4, 1, 8)), VOLUME),
    Case(
        "pd_op.trilinear_interp",
        lambda x: resize("trilinear", x, scale=[1.5, 0.4, 1.5], alignments=ALIGNMENTS[:1]),
        Input((1, 2, 3, 3, 5)),
        name="scale",
    ),
    Case(
        "pd_op.nearest_interp",
        lambda x, small: [
            resize("nearest", x, scale=[2.0] * 3, alignments=ALIGNMENTS[:1]),
            resize("nearest", small, (4, 1, 8), alignments=ALIGNMENTS[1:]),
        ],
        VOLUME,
        Input((1, 2, 3, 3, 5)),
        name="volume",
    ),
    Case(
        "pd_op.nearest_interp",
        lambda x, wide: [resize("nearest", x, (82, 7)), resize("nearest", wide, scale=(1.0, 0.29))],
        Input((1, 1, 2, 3), dtype="int32", low=-99, high=99),
        Input((1, 1, 1, 100)),
        name="rounding_and_integers",
    ),
    Case(
        "pd_op.bilinear_interp",
        lambda x: F.interpolate(x, scale_factor=0.29, mode="bilinear"),
        Input((1, 1, 8, 8), (1, 1, 8, 50), (1, 1, 8, 120)),
        refuses="Paddle's rounding",
        name="inexact_scale",
    ),
    Case(
        "pd_op.bilinear_interp",
        lambda x, scale: resize("bilinear", x, tensors=(None, None, scale))[0],
        FIVE,
        np.float32([2, 2]),
        refuses="needs a constant",
        name="fed_scale",
    ),
    Case(
        "pd_op.trilinear_interp",
        lambda x: resize("trilinear", x, (4, 4, 4), at="NCDHW")[0],
        VOLUME,
        refuses="data format",
        name="misread_format",
    ),
    Case(
        "pd_op.pixel_shuffle",
        lambda x, last: [F.pixel_shuffle(x, 2), F.pixel_shuffle(last, 3, "NHWC")],
        Input((1, 8, 1, 2), (2, 8, 3, 4), (2, 8, 5, 5)),
        Input((2, 3, 2, 18)),
    ),
]


@pytest.mark.parametrize("case", CASES)
def test_matches_paddle(prove, case):
    prove(case)
