"""precision="auto" takes the fastest precision that matches Paddle on real samples."""

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose

import core
from paddle2trt_compiler.builder.engine import BuildError
from paddle2trt_compiler.verify import build_failures

RNG = np.random.default_rng(0)
W = RNG.standard_normal((16, 16)).astype("float32")
X = RNG.standard_normal((4, 16)).astype("float32")


@pytest.fixture(params=[("reference", "rtx"), ("cuda", "gpu")], ids=lambda param: param[0])
def build(request, program):
    device, needs = request.param
    request.getfixturevalue(needs)
    version = "10.x" if device == "reference" else None
    defaults = {"precision": "auto", "device": device, "optimization_level": 0}
    return lambda function, **options: core.compile(
        program(function, x=[4, 16]), version, **defaults | options
    )


def plain(x):
    return (x @ paddle.assign(W)).tanh()


def centred(x):
    """On rows with a large mean, this cancels all the digits that fp16 and TF32 have."""
    y = x @ paddle.assign(np.eye(16, dtype="float32") + np.eye(16, k=1, dtype="float32"))
    return y[:, 2:] - y[:, 1:-1]


def test_fp16_is_taken_where_it_matches(build):
    model = build(plain, calibration=[{"x": X}])
    report = model.report.to_dict()
    assert report["precision"] == "fp16"
    assert report["precision_reason"] == "fp16 is within 0.02 of Paddle on every sample"
    assert "Precision:\n  fp16 is within 0.02" in str(core.Report(report))
    assert_allclose(model(X)[0], np.tanh(X @ W), atol=2e-2)
    assert model.verify({"x": X})


def test_one_sample_that_needs_more_digits_decides(build):
    loud = 3000 + X
    samples = [{"x": X}] * 3 + [{"x": loud}] + [{"x": X * 2000}] * 3
    model = build(centred, calibration=samples)
    report = model.report.to_dict()
    assert report["precision"] in ("tf32", "fp32")
    assert report["precision_reason"].startswith('in fp16, output "out0" is beyond 0.02')
    assert_allclose(model(loud)[0], loud[:, 2:] - loud[:, :-2], atol=0.02)
    assert model.verify({"x": loud})


def test_a_precision_that_cannot_be_built_is_passed_over(build, monkeypatch):
    def build_model(plan, backend, options, *rest, build_model=build_failures.build_model):
        if options.precision in failing:
            raise BuildError(f"no kernel for {options.precision}")
        return build_model(plan, backend, options, *rest)

    monkeypatch.setattr(build_failures, "build_model", build_model)
    failing = ["fp16"]
    model = build(plain, calibration=[{"x": X}], cache=False)
    assert model.report.to_dict()["precision_reason"].startswith("in fp16, no engine is built")
    assert_allclose(model(X)[0], np.tanh(X @ W), atol=2e-2)
    failing.append("fp32")
    with pytest.raises(core.Error, match="no kernel for fp32"):
        build(plain, calibration=[{"x": X}], cache=False)


def test_the_choice_is_cached_and_saved(build, networks, tmp_path):
    build(plain, check=[{"x": X}])
    networks.clear()
    build(plain, check=[{"x": X}]).save(tmp_path / "model.p2trt")
    assert not networks
    assert core.load(tmp_path / "model.p2trt").report.to_dict()["precision"] == "fp16"


@pytest.mark.parametrize("samples", [None, [{"x": np.zeros_like(X)}]], ids=["none", "blank"])
def test_it_needs_real_samples(build, samples):
    with pytest.raises(core.Error, match=r"needs real inputs[\s\S]*calibration="):
        build(plain, calibration=samples)


def test_a_plan_cannot_choose(program):
    with pytest.raises(core.Error, match='Plan with "fp16" or "fp32"'):
        core.plan(program(plain, x=[4, 16]), "8.x", precision="auto")
