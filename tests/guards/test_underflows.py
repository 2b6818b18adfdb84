"""Inputs that are too small for fp16 get Paddle's result, or an error that names the cause."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from numpy.testing import assert_allclose

import core
from paddle2trt_runtime.execution.pipeline import Pipeline

RNG = np.random.default_rng(0)
SIGNED = (RNG.standard_normal((16, 16)) / 4).astype("float32")
USUAL = RNG.uniform(0.5, 1, (4, 16)).astype("float32")
USUAL[range(4), range(4)] = 2  # so that no argmax is a near tie
TOO_SMALL = 'input "x0" is wholly below .* fp16 underflows'


def linear(x, weights=SIGNED):
    return x @ paddle.assign(weights)


def normalized(x):
    return F.normalize(linear(x))


def assert_right(actual, function, *arrays):
    expected = function(*map(paddle.to_tensor, arrays)).numpy().astype("float64")
    assert_allclose(actual, expected, rtol=2e-2, atol=2e-2 * np.abs(expected).max() + 2**-13)


AMPLIFYING = {
    "a logarithm": lambda x: linear(x, abs(SIGNED)).log(),
    "a division by the peak": lambda x: x / x.max(),
    "a comparison with 0": lambda x: x > 0,
    "a sign": paddle.sign,
    "an argmax": lambda x: x.argmax(1),
    "a large factor": lambda x: x * 2e4,
    "large weights": lambda x: linear(linear(x, SIGNED * 200), SIGNED * 100),
    "a norm after a matmul": normalized,
    "a norm with a tiny epsilon": lambda x: F.layer_norm(linear(x), 16, epsilon=1e-12),
    "a factor after a norm": lambda x: F.layer_norm(linear(x), 16) * 200,
    "a log spectrum": lambda x: (linear(x * x, abs(SIGNED)) + 1e-20).log(),
    "an argmax in a branch": lambda x: paddle.static.nn.cond(
        x.max() > -9, lambda: x.argmax(1), lambda: x.argmin(1)
    ),
    "a logarithm in a loop": lambda x: paddle.static.nn.while_loop(
        lambda i, y: i < 1, lambda i, y: [i + 1, y.log()], [paddle.zeros([], "int32"), x * 3]
    )[1],
}


@pytest.mark.parametrize("name", AMPLIFYING)
def test_each_magnitude_is_right_or_refused(build, name):
    function = AMPLIFYING[name]
    model = build(function, USUAL, precision="fp16")
    for exponent in range(13):
        try:
            (actual,) = model(x := USUAL * np.float32(10.0**-exponent))
        except core.Error as error:
            assert exponent > 2 and "fp16" in str(error) and "calibration" in str(error)
        else:
            assert_right(actual, function, x)


HARMLESS = {
    "a plain matmul": linear,
    "a bias before a norm": lambda x: F.normalize(linear(x) + 0.1),
    "a usual epsilon": lambda x: F.layer_norm(linear(x), 16),
    "a cube in an activation": lambda x: F.gelu(linear(x), approximate=True),
    "a logarithm in fp32": paddle.log,
    "a norm in fp32": F.normalize,
    "a choice between small numbers": lambda x: paddle.where(x > 0, x, x / 10),
    "a threshold": lambda x: x > 0.3,
}


@pytest.mark.parametrize("name", HARMLESS)
def test_no_call_is_refused_where_underflow_does_no_harm(build, name):
    model = build(HARMLESS[name], USUAL, precision="fp16")
    for scale in np.float32([1e-4, 1e-7, 1e-10]):
        assert_right(model(USUAL * scale)[0], HARMLESS[name], USUAL * scale)


def test_squares_that_stay_in_fp32_do_not_raise_the_floor(build):
    def standardized(x):
        centred = x - x.mean(1, keepdim=True)
        return centred / (centred * centred).sum(1, keepdim=True).sqrt()

    x = SIGNED[:4] / 2000
    assert_right(build(standardized, USUAL, precision="fp16")(x)[0], standardized, x)


def with_row(scale):
    return USUAL * np.float32([[1], [1], [scale], [1]])


def test_a_small_row_is_refused_only_where_rows_are_scaled_apart(build):
    with pytest.raises(core.Error, match=f"a row of {TOO_SMALL}"):
        build(normalized, USUAL, precision="fp16")(with_row(1e-8))
    together = AMPLIFYING["a division by the peak"]
    model = build(together, USUAL, precision="fp16")
    assert_right(model(with_row(1e-8))[0], together, with_row(1e-8))


def test_zeros_are_exact(build):
    model = build(normalized, USUAL, precision="fp16")
    for x in (with_row(0), USUAL * 0, np.where(np.arange(16) < 3, 0, USUAL)):
        assert_right(model(x)[0], normalized, x)


def test_inputs_that_are_small_together(build):
    model = build(lambda x, y: normalized(x + y), USUAL, USUAL, precision="fp16")
    with pytest.raises(core.Error, match=TOO_SMALL):
        model(USUAL * 1e-8, USUAL * 1e-8)


def test_an_input_behind_a_step_on_paddle(build):
    model = build(lambda x: normalized(x.abs()), USUAL, precision="fp16", disable_ops=["abs"])
    with pytest.raises(core.Error, match=TOO_SMALL):
        model(USUAL * 1e-8)


@pytest.mark.parametrize("option", ["calibration", "check"])
@pytest.mark.parametrize("name", ["a norm after a matmul", "a log spectrum", "an argmax"])
def test_a_small_sample_keeps_its_ops_in_fp32(build, name, option):
    function, x = AMPLIFYING[name], with_row(1e-8)
    model = build(function, USUAL, precision="fp16", **{option: {"x0": x}})
    assert_right(model(x)[0], function, x)


def test_a_saved_model_keeps_its_floor(build, tmp_path):
    build(normalized, USUAL, precision="fp16").save(tmp_path / "model.p2trt")
    with pytest.raises(core.Error, match=TOO_SMALL):
        core.load(tmp_path / "model.p2trt")(USUAL * 1e-8)


def test_an_engine_for_other_runtimes_shows_a_small_row_in_its_outputs(build):
    plain = Pipeline(build(normalized, USUAL, precision="fp16").source.sealed(), 0)
    for x in (USUAL, with_row(0)):
        assert_right(plain.run({"x0": x})[0], normalized, x)
    assert np.isnan(plain.run({"x0": with_row(1e-7)})[0]).all()


TAILS = {
    "softmax": lambda y: (F.softmax(y) + 1e-20).log(),
    "softmax with no epsilon": lambda y: F.softmax(y).T[1:].log(),
    "a clipped sigmoid": lambda y: F.sigmoid(y).clip(min=1e-20).log10(),
    "a product of two": lambda y: (F.sigmoid(y) * (y - 30).exp() + 1e-30).log(),
    "picked probabilities": lambda y: (
        paddle.take_along_axis(F.softmax(y), paddle.assign(np.int64([[5]] * 4)), 1) + 1e-20
    ).log(),
}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", TAILS)
def test_the_logarithm_of_a_small_probability(build, name, precision):
    def function(x):
        return TAILS[name](linear(x))

    model = build(function, USUAL, precision=precision)
    assert_right(model(USUAL * 12)[0], function, USUAL * 12)


@pytest.mark.parametrize("power", [paddle.square, lambda x: (x**3).abs()], ids=["square", "cube"])
def test_the_logarithm_of_one_small_power(build, power):
    def function(x):
        return (power(x) + 1e-20).log()

    x = np.where(np.arange(16) == 5, 1e-4, USUAL).astype("float32")
    assert_right(build(function, USUAL, precision="fp16")(x)[0], function, x)
