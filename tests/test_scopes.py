"""Paddle keeps each scope, and the weights in it, until it is given back."""

import gc
import time
import weakref
from functools import partial

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

import core
from paddle2trt.tiering.predictors import PaddleTier
from paddle2trt_compiler.loader.load import LoadOptions, load_model

pytestmark = pytest.mark.usefixtures("rtx")
SPEC, X = [InputSpec([1, 2], "float32", "x")], np.float32([[1, -2]])


class Folding(paddle.nn.Linear):
    def forward(self, x):
        return x.cast("float32") @ self.weight.tanh()


def build(model, **options):
    return core.compile(model, "8.x", device="reference", cache=False, **options)


@pytest.fixture
def held(monkeypatch):
    """The scopes that have been made, and not given back."""
    native, scopes = paddle.base.libpaddle, []
    make, remove = native.Scope, native._Scope._remove_from_pool
    for module in (native, paddle.base.core, paddle.static):
        monkeypatch.setattr(module, "Scope", lambda: scopes.append(make()) or scopes[-1])

    def give_back(scope):
        scopes[:] = [other for other in scopes if other is not scope]
        remove(scope)

    monkeypatch.setattr(native._Scope, "_remove_from_pool", give_back)
    return scopes


def test_compiling_verifying_and_refitting(held):
    model = build(Folding(2, 2), input_spec=SPEC, refittable=True, check=True)
    assert model.verify()
    model.refit(Folding(2, 2), check=True)
    build(Folding(2, 2), input_spec=SPEC, precision="fp16", calibration={"x": X})
    gc.collect()
    assert not held


def test_a_step_on_paddle_ends_with_its_model(held, tmp_path):
    build(Folding(2, 2), input_spec=SPEC, disable_ops=["matmul"]).save(tmp_path / "a")
    gc.collect()
    with core.load(tmp_path / "a") as model:
        model(X)
        assert len(held) == 1
    assert not held


def test_calls_that_the_executor_answers_for_jit(held):
    spec = [InputSpec([1, 2], "int16", "x")]
    first_tier = PaddleTier(load_model(Folding(2, 2), LoadOptions(input_spec=spec)))
    first_tier.run({"x": X.astype("int16")})
    with pytest.raises(core.Error, match="Paddle failed"):
        first_tier.run({"x": np.ones((1, 3), "int16")})
    assert not held


@pytest.mark.parametrize("fails", [False, True])
def test_tracing_keeps_no_weights(fails):
    def trace(head):
        return core.plan(head, input_spec=SPEC, after=lambda y: head(y).reshape([2 + fails]))

    alive = weakref.ref((head := Folding(2, 2)).weight)
    if fails:
        with pytest.raises(core.Error, match="after= fails"):
            trace(head)
    else:
        trace(head)
    del head
    gc.collect()
    assert alive() is None


def test_a_step_on_paddle_keeps_no_tensor_of_a_call():
    model = build(
        paddle.nn.Tanh(), input_spec=[InputSpec([1 << 20], "float32", "x")], disable_ops=["tanh"]
    )
    allocated = partial(paddle.base.core.host_memory_stat_current_value, "Allocated", 0)
    gc.collect()
    before = allocated()
    results = [model(np.full(1 << 20, number, "float32"))[0] for number in range(3)]
    for number, result in enumerate(results):
        np.testing.assert_allclose(result, np.tanh(number), rtol=1e-6)
    del results, result
    for _ in range(100):  # Paddle frees tensors in a thread
        time.sleep(0.05 * (allocated() - before > 1 << 20))
    assert allocated() - before <= 1 << 20
