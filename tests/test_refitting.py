"""New weights for a compiled model."""

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose
from paddle import nn

import core

SHAPES = {"x": ((1, 3, 6, 6), (2, 3, 6, 6), (4, 3, 6, 6))}
SPEC = [paddle.static.InputSpec([None, 3, 6, 6], "float32", "x")]
X = np.random.default_rng(0).standard_normal((2, 3, 6, 6), "float32")


def network(seed, gain=1, activation=nn.ReLU, twin_biases=False):
    layers = nn.Conv2D(3, 8, 3), nn.BatchNorm2D(8), activation(), nn.Flatten(), nn.Linear(128, 5)
    layer, rng = nn.Sequential(*layers, nn.Tanh(), nn.Linear(5, 5)), np.random.default_rng(seed)
    for name, weights in layer.state_dict().items():
        data = (
            rng.uniform(0.5, 1, weights.shape)
            if "variance" in name
            else rng.normal(0, 0.2, weights.shape)
        )
        weights.set_value(np.float32(data * (gain if name == "0.weight" else 1)))
    if twin_biases:
        layer[6].bias.set_value(layer[4].bias)
    layer.eval()
    return layer


def saved(layer, folder):
    paddle.jit.save(layer, str(folder / "inference"), input_spec=SPEC)
    return folder


def assert_runs_like(model, layer, tolerance=1e-5):
    assert_allclose(model(X)[0], layer(paddle.to_tensor(X)).numpy(), atol=tolerance)


@pytest.fixture(params=["8.x", "rtx", "cuda"])
def build(request):
    request.getfixturevalue("gpu" if request.param == "cuda" else "rtx")
    target = (
        {} if request.param == "cuda" else {"trt_version": request.param, "device": "reference"}
    )
    options = {"shapes": SHAPES, "input_spec": SPEC, "refittable": True, "optimization_level": 0}
    return lambda layer, **more: core.compile(layer, **options | target | more)


@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "fp16", "keep_fp32": ["matmul"]}, {"disable_ops": ["matmul"]}],
    ids=str,
)
def test_new_weights_go_through_folds_and_into_files(build, tmp_path, options):
    tolerance = 1e-2 if "precision" in options else 1e-5
    model = build(network(0, twin_biases=True), **options)
    model.refit(second := network(1), check=True)
    assert_runs_like(model, second, tolerance)
    assert model.report.to_dict()["check"]["compared"] and model.verify({"x": X})
    model.save(tmp_path / "a")
    loaded = core.load(tmp_path / "a")
    assert_runs_like(loaded, second, tolerance)
    loaded.refit(saved(third := network(2), tmp_path))
    assert_runs_like(loaded, third, tolerance)
    assert_runs_like(model, second, tolerance)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: network(1, activation=nn.Sigmoid), "another network at pd_op.sigmoid"),
        (lambda: network(1, gain=1e7), "another network at"),
        (lambda: network(1, gain=6e4), "wrong, as after an overflow|another network"),
        (lambda: nn.Conv2D(3, 2, 1), "another network"),
    ],
)
def test_what_does_not_fit_leaves_the_model_as_it_was(build, other, message):
    model = build(first := network(0), precision="fp16")
    with pytest.raises(core.Error, match=message):
        model.refit(other(), check={"x": 50 * X})
    assert_runs_like(model, first, 1e-2)


def test_made_up_inputs_for_the_check_are_small(rtx):
    shapes = {"x": [(batch, 3, 6, 6) for batch in (1, 5000, 5001)]}
    options = {"shapes": shapes, "input_spec": SPEC, "device": "reference", "refittable": True}
    model = core.compile(network(0), "8.x", check=True, **options)
    assert model.report.to_dict()["check"]["samples"] == 4
    model.refit(network(1), check=True)
    assert model.report.to_dict()["check"]["samples"] == 2


@pytest.mark.parametrize(("was_checked", "samples"), [(True, 1), (False, 2)])
def test_more_rows_of_a_large_input_are_checked_only_once(rtx, was_checked, samples):
    shapes = {"x": [(batch, 100_000) for batch in (1, 8, 16)]}
    spec = [paddle.static.InputSpec([None, 100_000], "float32", "x")]
    options = {"shapes": shapes, "input_spec": spec, "device": "reference", "refittable": True}
    model = core.compile(paddle.nn.Linear(100_000, 1), "8.x", check=was_checked, **options)
    model.refit(paddle.nn.Linear(100_000, 1), check=True)
    assert model.report.to_dict()["check"]["samples"] == samples


def test_each_of_several_profiles_is_checked(rtx):
    least, large, most = ((batch, 3, 6, 6) for batch in (1, 5000, 5001))
    options = {"input_spec": SPEC, "device": "reference", "refittable": True, "check": True}
    model = core.compile(network(0), "10.x", shapes={"x": (least, [least, large], most)}, **options)
    built = model.report.to_dict()["check"]["samples"]
    model.refit(network(1), check=True)
    assert model.report.to_dict()["check"]["samples"] == built == 4


def test_several_profiles_need_tensorrt_10(rtx):
    shapes = {"x": ((1, 3, 6, 6), [(1, 3, 6, 6), (4, 3, 6, 6)], (4, 3, 6, 6))}
    options = {"shapes": shapes, "input_spec": SPEC, "device": "reference", "refittable": True}
    with pytest.raises(core.Error, match="refits only one profile"):
        core.compile(network(0), "8.x", **options)
    model = core.compile(network(0), "10.x", **options)
    model.refit(second := network(1))
    assert_runs_like(model, second)


def test_it_is_opt_in(build):
    with pytest.raises(core.Error, match="refittable=True"):
        build(network(0), refittable=False).refit(network(1))
    with pytest.raises(core.Error, match="no argument 'shapes'"):
        build(network(0)).refit(network(1), shapes={})


def test_it_needs_a_gpu_on_tensorrt_rtx(rtx):
    options = {"shapes": SHAPES, "input_spec": SPEC, "device": "offline", "refittable": True}
    with pytest.raises(core.Error, match="only on a GPU"):
        core.compile(network(0), "rtx", **options)


def test_a_refit_is_checked_on_the_calibration_samples(rtx):
    def weighing(*factors):
        weights = (paddle.nn.initializer.Assign(np.eye(2, dtype="float32") * n) for n in factors)
        first, second = (paddle.nn.Linear(2, 2, weight_attr=weight) for weight in weights)
        return paddle.nn.Sequential(first, paddle.nn.ReLU(), second)

    sample, spec = {"x": np.float32([[200, 100]])}, [paddle.static.InputSpec([1, 2], name="x")]
    options = {"precision": "fp16", "calibration": sample, "refittable": True}
    model = core.compile(weighing(2, 3), input_spec=spec, device="reference", **options)
    sample["x"][:] = 1
    with pytest.raises(core.Error, match="fp16 overflows"):
        model.refit(weighing(500, 0.001), check=True)
    assert model(np.float32([[200, 100]]))[0].tolist() == [[1200, 600]]
