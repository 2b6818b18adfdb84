"""The guards as the GPU applies them, in calls that wait and in calls that do not."""

from functools import partial

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from numpy.testing import assert_allclose

import core
from paddle2trt_runtime.gpu.arrays import DeviceArray
from paddle2trt_runtime.gpu.cuda import get_gpu

WEIGHTS = np.random.default_rng(0).uniform(0.5, 1.5, (64, 32)).astype("float32")
ROWS = {"x": ((1, 64), (8, 64), (300, 64))}


def product(x):
    return x @ paddle.assign(WEIGHTS)


def quiet(rows):
    return np.random.default_rng(rows).uniform(0, 1, (rows, 64)).astype("float32")


def changed(data, index, value):
    data = data.copy()
    data[index] = value
    return data


@pytest.fixture
def model(deploy, program):
    return deploy(program(product, x=[-1, 64]), shapes=ROWS, precision="fp16")


@pytest.mark.parametrize("rows", [1, 65, 300])
def test_an_overflow_in_any_row_fails_that_call_alone(model, rows, in_step):
    for row in (0, rows // 2, rows - 1, 0):  # the later calls replay a graph
        with pytest.raises(core.Error, match=r"pd_op.matmul#\d+ overflows fp16"):
            model(changed(quiet(rows), row, 5000))
        assert_allclose(model(quiet(rows))[0], quiet(rows) @ WEIGHTS, rtol=1e-2)


def test_what_an_earlier_and_larger_call_left_behind_is_not_read(model):
    with pytest.raises(core.Error, match="overflows"):
        model(changed(quiet(300), np.s_[2:], 5000))
    assert_allclose(model(quiet(2))[0], quiet(2) @ WEIGHTS, rtol=1e-2)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("index", [0, 2047, 2048, -1])
def test_nan_in_any_element_of_an_input(deploy, program, dtype, index):
    def pooled(x):
        return F.max_pool2d(x.astype("float32"), 2)

    model = deploy(program(pooled, dtype, x=[1, 1, 50, 50]))
    x = np.linspace(-1, 1, 2500).astype(dtype)
    with pytest.raises(core.Error, match='input "x" holds NaN'):
        model(changed(x, index, np.nan).reshape(1, 1, 50, 50))
    assert model(changed(x, index, np.inf).reshape(1, 1, 50, 50))[0].max() == np.inf


def test_only_the_first_of_each_row_of_a_softmax_is_read(deploy, program):
    main = program(lambda x: F.softmax(product(x)), x=[-1, 64])
    model = deploy(main, shapes=ROWS, precision="fp16")
    with pytest.raises(core.Error, match="overflows"):
        model(changed(quiet(9), -1, 5000))
    assert_allclose(model(quiet(9))[0].sum(1), 1, rtol=1e-2)


def test_a_floor_holds_for_every_kind_of_call(deploy, program):
    model = deploy(program(lambda x: product(x).log(), x=[-1, 64]), shapes=ROWS, precision="fp16")
    small, usual = changed(quiet(8), 5, 1e-8), quiet(8)
    for place in (np.asarray, partial(DeviceArray.upload, get_gpu(0))):
        for start in (model.run, model.submit):
            with pytest.raises(core.Error, match='a row of input "x" is wholly below'):
                start({"x": place(small)})
        assert_allclose(model.run({"x": place(usual)})[0], np.log(usual @ WEIGHTS), rtol=1e-2)


def test_more_guards_than_one_launch_takes(deploy, program):
    def function(x):
        return [x[:, column] * x[:, column + 1] for column in range(0, 40, 2)]

    model = deploy(program(function, x=[8, 64]), precision="fp16")
    for column in (0, 38):
        with pytest.raises(core.Error, match="overflows"):
            model(changed(quiet(8), np.s_[3, column : column + 2], 300))
    assert len(model(quiet(8))) == 20


def test_a_call_that_does_not_wait_reports_at_the_first_wait(model):
    gpu = get_gpu(0)
    with gpu:
        stream = int(gpu.new_stream())
    inputs = [quiet(8), quiet(8) * 5000, quiet(8), quiet(8) * 5000, quiet(8)]
    results = [model.run({"x": x}, stream=stream, on_device=True)[0] for x in inputs]
    assert_allclose(model(quiet(3))[0], quiet(3) @ WEIGHTS, rtol=1e-2)
    for result in results[::2]:
        assert_allclose(result.numpy(), quiet(8) @ WEIGHTS, rtol=1e-2)
    for result in results[1::2]:
        with pytest.raises(core.Error, match="overflows fp16"):
            result.numpy()


def test_a_failed_result_is_nan_for_whoever_does_not_ask(deploy, program):
    main = program(lambda x: x[:, :32] / product(x), x=[-1, 64])
    model, gpu = deploy(main, shapes=ROWS, precision="fp16"), get_gpu(0)
    with gpu:
        stream = int(gpu.new_stream())
    (result,) = model.run({"x": changed(quiet(8), 3, 5000)}, stream=stream, on_device=True)
    result.guard_flags = ()
    assert np.isnan(result.numpy()).all()


def test_a_later_call_on_a_failed_result_reports_it(model, deploy, program):
    unguarded, gpu = deploy(program(lambda x: x + x, x=[8, 32])), get_gpu(0)
    assert not unguarded.model.steps[0].guards  # so the error can only be the first call's
    with gpu:
        stream = int(gpu.new_stream())
    (first,) = model.run({"x": quiet(8) * 5000}, stream=stream, on_device=True)
    (second,) = unguarded.run({"x": first}, stream=stream, on_device=True)
    with pytest.raises(core.Error, match=r"pd_op.matmul#\d+ overflows fp16"):
        unguarded.run({"x": second})


@pytest.mark.parametrize("check", [False, True])
def test_an_overflow_that_a_clip_would_hide_is_refused_later(deploy, program, check):
    main = program(lambda x: product(x).tile([1, 2]).clip(max=1), x=[-1, 64])
    model, gpu = deploy(main, shapes=ROWS, precision="fp16", check=check), get_gpu(0)
    with gpu:
        stream = int(gpu.new_stream())
    (first,) = model.run({"x": quiet(8) * 1e5}, stream=stream, on_device=True)
    (second,) = model.run({"x": first}, stream=stream, on_device=True)
    limited = any(guard.is_input for step in model.model.steps for guard in step.guards)
    if check and model.model.report["check"]["repairs"] and not limited:
        assert_allclose(first.numpy(), 1)  # the repair has taken the product out of fp16
        return
    with pytest.raises(core.Error, match="fp16"):
        model.run({"x": second})
        pytest.fail(f"{model.report}\n{[step.guards for step in model.model.steps]}")


@pytest.mark.parametrize("on_device", [False, True])
def test_a_replayed_call_is_guarded_on_both_sides(deploy, program, on_device):
    def function(x, y):
        return product(x), F.max_pool2d(y, 2)

    model = deploy(program(function, x=[8, 64], y=[1, 1, 4, 4]), precision="fp16")
    good = {"x": quiet(8), "y": np.ones((1, 1, 4, 4), "float32")}
    bad = {"overflows fp16": {"x": quiet(8) * 5000}, '"y" holds NaN': {"y": good["y"] * np.nan}}
    for message, feeds in [*bad.items()] * 3:
        with pytest.raises(core.Error, match=message):
            model.run(good | feeds, on_device=on_device)
        assert_allclose(model.run(good, on_device=on_device)[0], quiet(8) @ WEIGHTS, rtol=1e-2)
    assert model.pipeline.slots.all[0].runners[0].contexts.graphs
