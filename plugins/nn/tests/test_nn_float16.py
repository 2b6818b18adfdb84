"""The rounding errors of fp16 that would shift a whole channel, and so cannot average out."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import core

TAPS = np.float32([[0, 1.0004, 0], [1.0004, -4, 1.0004], [0, 1.0004, 0]])
WEIGHTS = np.float32([1000.3, -1000.1]).reshape(1, 2, 1, 1)


@pytest.fixture(params=["8.x", "10.x", "cuda"])
def in_fp16(request):
    on_gpu = request.param == "cuda"
    request.getfixturevalue("gpu" if on_gpu else "rtx")
    options = {} if on_gpu else {"trt_version": request.param, "device": "reference"}
    options |= {"precision": "fp16", "optimization_level": 0, "check": False}
    return lambda model, **more: core.compile(model, **options, **more)


def filtered(x):
    return F.conv2d(x, paddle.assign(np.tile(TAPS, (8, 1, 1, 1))), groups=8).tanh()


def test_a_depthwise_filter_keeps_its_sum(rtx, program):
    """With each tap rounded by itself, the sum is 0."""
    model = program(filtered, x=[1, 8, 4, 4])
    compiled = core.compile(model, "10.x", device="reference", precision="fp16")
    np.testing.assert_allclose(compiled(np.ones((1, 8, 4, 4), "f4"))[0], TAPS.sum(), rtol=1e-3)


def test_a_pinned_filter_is_not_rounded(rtx, program):
    model, x = program(filtered, x=[1, 8, 3, 3]), np.zeros((1, 8, 3, 3), "float32")
    x[..., 0, 0] = 100
    pins = ["depthwise_conv2d"]
    compiled = core.compile(model, "10.x", device="reference", precision="fp16", keep_fp32=pins)
    assert not compiled(x)[0].any()


def test_a_convolution_of_one_pixel_is_not_rounded(in_fp16, program):
    """Its weights differ by 0.2, and by 0.5 in float16."""

    def gated(x):
        return x * F.hardsigmoid(F.conv2d(F.adaptive_avg_pool2d(x, 1), paddle.assign(WEIGHTS)))

    (y,) = in_fp16(program(gated, x=[1, 2, 4, 4]))(np.ones((1, 2, 4, 4), "float32"))
    np.testing.assert_allclose(y, 0.2 / 6 + 0.5, rtol=2e-3)


@pytest.mark.parametrize("activation", [F.relu, F.silu])
def test_the_activation_inside_a_gate_is_not_rounded(activation, in_fp16, program):
    """Its results differ by 0.2, and by 0.5 in float16."""

    def gated(x):
        squeezed = F.conv2d(x.mean([2, 3], keepdim=True), paddle.assign(abs(WEIGHTS)[0, :, None]))
        signs = paddle.assign(np.sign(WEIGHTS))
        return x * F.hardsigmoid(F.conv2d(activation(squeezed), signs))

    (y,) = in_fp16(program(gated, x=[1, 1, 4, 4]))(np.ones((1, 1, 4, 4), "float32"))
    np.testing.assert_allclose(y, 0.2 / 6 + 0.5, rtol=2e-3)


def squeezed(weights):
    def gated(x):
        return x * F.hardsigmoid(F.conv2d(F.adaptive_avg_pool2d(x, 1), paddle.assign(weights)))

    return gated


def convolutions_in_fp32(made):
    network = made.emitter.network
    layers = map(network.get_layer, made.emitter.fp32_layers)
    return sum(layer.type.name == "CONVOLUTION" for layer in layers)


@pytest.mark.parametrize(
    ("weights", "options", "kept"),
    [
        ([0.7, -0.2], {}, 0),
        ([1000.3, -1000.1], {}, 1),
        (
            [1000.3, -1000.1],
            {"calibration": {"x": np.float32([1, 2, 2, 3]).reshape(1, 2, 1, 2)}},
            1,
        ),
        ([0.7, -0.2], {"refittable": True}, 1),
    ],
    ids=["mild", "cancelling", "saturated on its samples", "refittable"],
)
def test_a_gate_stays_in_fp32_only_if_it_amplifies_rounding(
    weights, options, kept, rtx, program, networks
):
    gated = squeezed(np.float32(weights).reshape(1, 2, 1, 1))
    model = program(lambda x: gated(x if options else x * 1e-4 + 1), x=[1, 2, 1, 2])
    core.compile(model, "8.x", device="reference", precision="fp16", cache=False, **options)
    assert convolutions_in_fp32(networks[-1][0]) == kept
