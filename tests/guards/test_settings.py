"""A few numbers beside an image, such as its scale, are as safe in fp16 as the image is."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from numpy.testing import assert_allclose

import core

RNG = np.random.default_rng(0)
IMAGE = RNG.uniform(0.5, 1, (2, 4, 8, 8)).astype("float32")
SETTING = RNG.uniform(0.5, 1, (2, 4)).astype("float32")
WEIGHTS = (RNG.standard_normal((4, 4)) * 2).astype("float32")
FILTERS = (RNG.standard_normal((4, 4, 3, 3)) / 4).astype("float32")


def projected(setting):
    return setting @ paddle.assign(WEIGHTS)


def per_channel(setting):
    return setting.reshape([2, 4, 1, 1])


def assert_right(actual, function, setting):
    expected = function(paddle.to_tensor(IMAGE), paddle.to_tensor(setting)).numpy()
    assert_allclose(actual, expected, rtol=2e-2, atol=2e-2 * np.abs(expected).max())


@pytest.mark.parametrize("scale", [1e-9, 1e-5, 1, 1e7])
def test_arithmetic_with_a_setting_holds_any_magnitude(build, scale):
    def rescaled(image, setting):
        return (image / per_channel(setting)).clip(0, 1e12) * per_channel(setting)

    model, setting = build(rescaled, IMAGE, SETTING, precision="fp16"), SETTING * np.float32(scale)
    assert_right(model(IMAGE, setting)[0], rescaled, setting)


def test_a_setting_that_underflows_in_a_matmul_is_refused(build):
    def styled(image, setting):
        return image * per_channel(F.normalize(projected(setting)))

    model = build(styled, IMAGE, SETTING, precision="fp16")
    assert_right(model(IMAGE, SETTING)[0], styled, SETTING)
    with pytest.raises(core.Error, match='input "x1" is wholly below'):
        model(IMAGE, SETTING * np.float32(1e-8))


def test_a_setting_is_limited_where_every_relu_could_hide_an_overflow(build):
    def deep(image, setting):
        x = image * per_channel(setting)
        for _ in range(12):
            x = F.relu(F.conv2d(x, paddle.assign(FILTERS), padding=1))
        return x.mean([2, 3]) / 1000

    model = build(deep, IMAGE, SETTING, precision="fp16")
    assert_right(model(IMAGE, SETTING * 4)[0], deep, SETTING * 4)
    with pytest.raises(core.Error, match='input "x1" exceeds'):
        model(IMAGE, SETTING * 20_000)


@pytest.mark.parametrize("scale", [1, 1e6])
def test_boxes_that_are_joined_with_scores_are_right_or_refused(build, scale):
    """TensorRT 8 may copy the parts of a concat in fp16, whatever it is told."""

    def detections(image, setting):
        pooled = projected(image.mean([2, 3]))
        return paddle.concat([F.sigmoid(pooled), F.sigmoid(pooled) * setting], 1)

    model, setting = (
        build(detections, IMAGE, SETTING, precision="fp16"),
        SETTING * np.float32(scale),
    )
    try:
        assert_right(model(IMAGE, setting)[0], detections, setting)
    except core.Error as error:
        assert scale > 1 and "overflows fp16" in str(error)
