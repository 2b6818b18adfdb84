"""A later call gets Paddle's result or an error that names the cause, and never a wrong number."""

from functools import partial

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from numpy.testing import assert_allclose

import core
from paddle2trt_compiler.guards.intervals import Intervals
from paddle2trt_compiler.guards.overflows import Overflows
from paddle2trt_compiler.network.description import decode
from paddle2trt_compiler.network.flow import Flow
from paddle2trt_runtime.execution.pipeline import Pipeline

RNG = np.random.default_rng(0)
WEIGHTS = RNG.uniform(0.5, 1.5, (16, 16)).astype("float32")
SIGNED = (RNG.standard_normal((16, 16)) / 2).astype("float32")
FILTERS = (RNG.standard_normal((8, 8, 3, 3)) / 4).astype("float32")
QUIET = RNG.uniform(0.5, 1, (4, 16)).astype("float32")
IMAGE = RNG.standard_normal((1, 8, 32, 32)).astype("float32")


def eager(function, *arrays):
    return function(*map(paddle.to_tensor, arrays)).numpy()


def linear(x, weights=WEIGHTS):
    return x @ paddle.assign(weights)


def convolved(x):
    return F.conv2d(x, paddle.assign(FILTERS), padding=1)


def right_or_refused(model, function, *arrays):
    """An engine may fuse the layers that would overflow, and then compute them in float32."""
    try:
        (actual,) = model(*arrays)
    except core.Error as error:
        assert "fp16" in str(error) and "calibration" in str(error)
    else:
        expected = eager(function, *arrays)
        assert_allclose(actual, expected, rtol=2e-2, atol=2e-2 * np.abs(expected).max())


OVERFLOWS = {
    "in the output": linear,
    "in a divisor": lambda x: x * 100 / linear(x),
    "before a reciprocal root": lambda x: x * linear(x).rsqrt(),
    "before a comparison": lambda x: linear(x) < linear(x, WEIGHTS[::-1] * 2),
    "before an argmax": lambda x: linear(x, WEIGHTS + np.arange(16, dtype="f4") / 4).argmax(1),
    "before a cast to integers": lambda x: (linear(x) * 0 + linear(x).sign()).astype("int32"),
    "scaled down into a tanh": lambda x: (linear(x) / 2e4 - 3).tanh(),
    "before a minimum": lambda x: (linear(x) / 1e3).clip(max=500),
    "between two ReLUs": lambda x: F.relu(linear(F.relu(linear(x)), SIGNED / 100)),
    "before a mask": lambda x: linear(x).masked_fill(x < 0, -np.inf).max(1),
    "after a mask has ended": lambda x: x.masked_fill(x < 0, -np.inf).max(1) * 20,
    "beside a mask": lambda x: (x.masked_fill(x < 0.6, -np.inf) * 20).clip(min=0),
    "in a loop": lambda x: paddle.static.nn.while_loop(
        lambda i, y: i < 2, lambda i, y: [i + 1, linear(y) / 16], [paddle.zeros([], "int32"), x]
    )[1],
}


@pytest.mark.parametrize("name", OVERFLOWS)
def test_an_overflow_of_fp16(build, name):
    function = OVERFLOWS[name]
    model = build(function, QUIET, precision="fp16")
    expected = eager(function, QUIET)
    assert_allclose(model(QUIET)[0], expected, rtol=2e-2, atol=2e-3)
    right_or_refused(model, function, QUIET * 8000)


TAKEN_FOR_INFINITE = {
    "by the open end of a clip": lambda x: x.clip(min=0.5),
    "by the other end": lambda x: (-x).clip(max=-0.5),
    "by nan_to_num": lambda x: paddle.nan_to_num(-x),
    "by a test for equality": lambda x: (-x == -np.inf).astype("float32") + 1,
    "by a comparison": lambda x: (-x > -np.inf).astype("float32") + 1,
}


@pytest.mark.parametrize("name", TAKEN_FOR_INFINITE)
def test_a_large_input_is_not_taken_for_an_infinity(build, name):
    function = TAKEN_FOR_INFINITE[name]
    right_or_refused(build(function, QUIET, precision="fp16"), function, QUIET * 2e5)


def deep(x):
    for _ in range(12):
        x = F.relu(convolved(x))
    return x.mean([2, 3]) / 1000


def test_inputs_are_limited_where_every_relu_could_hide_an_overflow(build):
    model = build(deep, IMAGE, precision="fp16")
    assert_allclose(model(IMAGE * 4)[0], eager(deep, IMAGE * 4), rtol=2e-2)
    with pytest.raises(core.Error, match=r'input "x0" exceeds \d+, and so may overflow fp16'):
        model(IMAGE * 5000)
    calibrated = build(deep, IMAGE, precision="fp16", calibration={"x0": IMAGE * 5000})
    assert_allclose(calibrated(IMAGE * 5000)[0], eager(deep, IMAGE * 5000), rtol=2e-2)


def test_inputs_are_limited_where_a_softmax_could_hide_the_score_of_a_loud_token(build):
    """That token's score with itself is the only one to overflow, and -inf leaves no NaN."""

    def function(x):
        return F.softmax(paddle.matmul(x, -x, transpose_y=True)) @ x.tanh()

    x = np.random.default_rng(0).uniform(-1, 1, (1, 6, 16)).astype("float32")
    model = build(function, x, precision="fp16")
    assert_allclose(model(x)[0], eager(function, x), atol=2e-2)
    x[0, 3] *= 1000
    with pytest.raises(core.Error, match=r'input "x0" exceeds [\d.]+, and so may overflow fp16'):
        model(x)


def test_inputs_are_limited_to_the_samples_where_paddle_rejects_others(build):
    def function(x, rows):
        return deep(paddle.gather(x, rows - 5))

    rows = np.int64([5])
    model = build(function, IMAGE, rows, precision="fp16", check={"x0": IMAGE * 4, "x1": rows})
    assert_allclose(model(IMAGE * 5, rows)[0], eager(deep, IMAGE * 5), rtol=2e-2)
    with pytest.raises(core.Error, match='input "x0" exceeds'):
        model(IMAGE * 5000, rows)


def test_an_input_is_limited_behind_a_step_on_paddle(build):
    model = build(lambda x: deep(x.abs()), IMAGE, precision="fp16", disable_ops=["abs"])
    with pytest.raises(core.Error, match='input "x0" exceeds'):
        model(IMAGE * 5000)


MEANT = {
    "a mask in the output": (lambda x: linear(x).masked_fill(x > 0.75, -np.inf), QUIET),
    "a mask before an argmax": (lambda x: (x * 1).masked_fill(x > 0.9, -np.inf).argmax(1), QUIET),
    "a masked input that is moved": (lambda x: x.T, np.where(QUIET > 0.75, -np.inf, QUIET)),
    "an input's own, replaced": (
        partial(paddle.nan_to_num, neginf=-1),
        np.where(QUIET > 0.75, -np.inf, QUIET),
    ),
    "a test for a mask": (lambda x: linear(x).masked_fill(x > 0.75, -np.inf) == -np.inf, QUIET),
    "the logarithm of 0": (lambda x: F.sigmoid(x).floor().log(), QUIET),
}


@pytest.mark.parametrize("name", MEANT)
def test_an_infinity_that_is_meant_raises_no_alarm(build, name):
    function, x = MEANT[name]
    assert_allclose(build(function, x, precision="fp16")(x)[0], eager(function, x), rtol=2e-2)


def test_an_input_that_is_only_moved_must_fit_fp16(build):
    right_or_refused(build(lambda x: x.T, QUIET, precision="fp16"), lambda x: x.T, QUIET * 1e6)


LOSE_NAN = {
    "relu6": lambda x: F.relu6(convolved(x)),
    "hardsigmoid": lambda x: F.hardsigmoid(convolved(x)),
    "relu": lambda x: F.relu(convolved(x)),
    "max pooling": lambda x: F.max_pool2d(convolved(x), 2),
}


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", LOSE_NAN)
def test_an_input_that_a_fused_kernel_would_swallow(build, name, value):
    model, x = build(LOSE_NAN[name], IMAGE), IMAGE.copy()
    x[0, 3, 5, 7] = value
    with pytest.raises(core.Error, match='input "x0" holds NaN or an infinity'):
        model(x)


def test_nan_that_the_model_itself_makes(build):
    def function(x):
        return F.relu6(convolved(x.sqrt()))

    model = build(function, IMAGE)
    assert_allclose(model(abs(IMAGE))[0], eager(function, abs(IMAGE)), atol=1e-4)
    with pytest.raises(core.Error, match=r"a result of pd_op.sqrt#\d+ holds NaN"):
        model(IMAGE)


def test_nan_that_the_model_discards_raises_no_alarm(build):
    def function(x):
        return F.relu6(convolved(paddle.where(x > 0, x.sqrt(), paddle.zeros_like(x))))

    x = np.where(IMAGE > 3, np.nan, IMAGE)
    assert_allclose(build(function, x)(x)[0], eager(function, x), atol=1e-4)


def test_nan_that_nothing_swallows_or_spreads_is_passed_on(build):
    x = np.where(QUIET > 0.98, np.nan, QUIET)
    assert_allclose(build(linear, x)(x)[0], eager(linear, x), atol=1e-4)


def branches(x):
    """They merge into one filter, which has zeros around the smaller one."""
    return convolved(x) + F.conv2d(x, paddle.assign(FILTERS[..., :1, :1]))


def on_complex(function):
    return lambda x: paddle.as_real(function(paddle.complex(x[0, 0], x[0, 1])))


def aligned(x):
    boxes, counts = paddle.assign(np.float32([[0, 0, 2, 2]])), paddle.assign(np.int32([1]))
    return paddle.vision.ops.roi_align(x, boxes, counts, 2, sampling_ratio=2)


SPREAD = {
    "merged filters": branches,
    "a resize layer": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "a resize by gathers": lambda x: F.interpolate(x, scale_factor=1.3, mode="bilinear"),
    "roi_align": aligned,
    "complex times real": on_complex(lambda z: z * 2.0),
    "a complex matmul": on_complex(lambda z: z @ z),
    "a Fourier transform": lambda x: paddle.as_real(paddle.fft.rfft(x)),
    "an elimination": lambda x: paddle.linalg.det(x[0, 0]),
    "a product of weight 0": lambda x: paddle.addmm(x[0, 1], x[0, 0], x[0, 2], alpha=0.0),
    "a loss": lambda x: F.binary_cross_entropy_with_logits(x, x.sigmoid(), reduction="none"),
}


@pytest.mark.parametrize("name", SPREAD)
def test_an_input_that_would_spoil_other_elements_than_in_paddle(build, name):
    x = IMAGE[..., :4, :4].copy()
    model = build(SPREAD[name], x, check=False)
    assert_allclose(model(x)[0], eager(SPREAD[name], x), atol=1e-4)
    for x[0, 0, 1, 1] in (np.inf, np.nan):
        with pytest.raises(core.Error, match='input "x0" holds NaN or an infinity'):
            model(x)


def hidden_above(x, limit):
    return x.masked_fill(x > limit, -np.inf)


@pytest.mark.parametrize("before", [lambda x: hidden_above(x, 50), paddle.exp], ids=["mask", "exp"])
def test_an_infinity_that_the_model_brings_to_a_filter(build, before):
    def function(x):
        return branches(before(x))

    model = build(function, IMAGE, check=False)
    assert_allclose(model(IMAGE)[0], eager(function, IMAGE), atol=1e-3)
    with pytest.raises(core.Error, match=r"a result of pd_op\.\S+ holds NaN or an infinity"):
        model(IMAGE * 50)


def test_a_mask_that_ends_before_a_filter_raises_no_alarm(build):
    def function(x):
        y = hidden_above(x, 1)
        return branches(F.softmax(y) + y.sigmoid() + y.exp() + y.clip(-2, 2) + F.relu(y))

    assert_allclose(build(function, IMAGE)(IMAGE)[0], eager(function, IMAGE), atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_an_input_beyond_the_int8_calibration(build, dtype):
    weights = RNG.standard_normal((512, 512)).astype("float32") / 22
    samples = RNG.uniform(0, 40, (3, 4, 512)).astype(dtype)

    def function(x):
        return linear(x.astype("float32") - 20, weights)

    calibration = [{"x0": data} for data in samples[:2]]
    model = build(function, samples[0], precision="int8", calibration=calibration)
    assert model.report.to_dict()["int8_ops"]
    assert_allclose(model(samples[2])[0], eager(function, samples[2]), atol=2)
    with pytest.raises(core.Error, match=r'input "x0" exceeds [\d.]+, the reach of its INT8'):
        model(samples[2] * 3)


def test_a_saved_model_keeps_its_guards(build, tmp_path):
    build(LOSE_NAN["relu6"], IMAGE).save(tmp_path / "model.p2trt")
    model = core.load(tmp_path / "model.p2trt")
    assert [output["name"] for output in model.outputs] == ["out0"]
    with pytest.raises(core.Error, match="NaN"):
        model(IMAGE * np.nan)


SEALED = {
    "an input": (LOSE_NAN["relu6"], IMAGE, np.where(IMAGE > 3, np.nan, IMAGE), np.nan),
    "a limit": (deep, IMAGE, IMAGE * 5000, np.nan),
    "a divisor": (OVERFLOWS["in a divisor"], QUIET, QUIET * 8000, np.nan),
    "labels": (OVERFLOWS["before an argmax"], QUIET, QUIET * 8000, -1),
}


@pytest.mark.parametrize("name", SEALED)
def test_an_engine_for_other_runtimes_shows_a_failure_in_its_outputs(build, name):
    function, good, bad, shown = SEALED[name]
    sealed = build(function, good, precision="fp16").source.sealed()
    (step,) = sealed.steps
    assert (step.guards, [port.name for port in step.outputs]) == ([], ["out0"])
    plain, expected = Pipeline(sealed, 0), eager(function, good)
    assert_allclose(plain.run({"x0": good})[0], expected, rtol=2e-2, atol=2e-2)
    np.testing.assert_array_equal(plain.run({"x0": bad})[0], np.full(expected.shape, shown))


@pytest.mark.parametrize(
    ("function", "watched"),
    [(lambda x: F.sigmoid(x).floor().log(), []), (F.softsign, ["x", "output"])],
    ids=["saturated", "made NaN of"],
)
def test_an_input_is_narrowed_without_a_cast_under_weak_typing(rtx, program, function, watched):
    model = core.compile(program(function, x=[4]), "10.x", device="reference", cache=False)
    network = decode(model.model.steps[0].blob)
    flow = Flow(network)
    known = Intervals(flow, False), network.outputs, lambda _: True, lambda _: 4
    found = Overflows(flow, *known, copies_narrow=True)
    assert ["output" if t in network.outputs else t.name for t in found.watched] == watched


@pytest.mark.parametrize("weak", [True, False])
def test_an_fp32_concat_is_watched_under_weak_typing(rtx, program, weak):
    source = program(lambda x: paddle.concat([x * 3, x.tanh()]), x=[4])
    network = decode(core.compile(source, "10.x", device="reference").model.steps[0].blob)
    flow = Flow(network)
    known = Intervals(flow, False), network.outputs, lambda _: False, lambda _: 4
    assert Overflows(flow, *known, copies_narrow=weak).watched == (network.outputs if weak else [])


@pytest.mark.parametrize(("least", "watched"), [(1, 1), (2, 0)])
def test_a_divisor_that_the_ranges_keep_from_zero_is_not_watched(rtx, program, least, watched):
    def function(x):
        width = paddle.shape(x)[3].astype("float32")
        return convolved(x / (width - 1))

    shapes = {"x": [(1, 8, 4, width) for width in (least, 4, 8)]}
    options = {"shapes": shapes, "device": "reference", "cache": False, "check": False}
    (step,) = core.compile(program(function, x=[1, 8, 4, -1]), "8.x", **options).model.steps
    assert sum(not guard.is_input for guard in step.guards) == watched


def test_what_is_picked_from_guarded_data_is_not_watched_again(rtx, program):
    def function(x):
        return convolved(paddle.gather(convolved(x.log()), paddle.assign(np.int32([1, 0]))))

    options = {"device": "reference", "cache": False, "check": False}
    (step,) = core.compile(program(function, x=[2, 8, 4, 4]), "8.x", **options).model.steps
    assert [guard.subject.split("#")[0] for guard in step.guards if not guard.is_input] == [
        "a result of pd_op.log"
    ]


def test_large_angles_keep_their_digits_in_fp16(build):
    """A diffusion model embeds its time step so."""

    def function(steps):
        angles = (steps * 1000).unsqueeze(1) * paddle.assign(np.geomspace(7, 0.01, 8, dtype="f4"))
        return linear(paddle.concat([angles.sin(), angles.cos()], 1), SIGNED)

    model = build(function, QUIET[0], precision="fp16")
    assert_allclose(model(QUIET[0])[0], eager(function, QUIET[0]), atol=2e-2)
