"""Steps on a GPU build of Paddle. Its CPU stands in, since the mock's GPU is host memory."""

import gc
import weakref

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from paddle2trt_runtime.execution.transfer import Binding
from paddle2trt_runtime.fallback import pir, step
from paddle2trt_runtime.gpu import dlpack
from paddle2trt_runtime.gpu.arrays import DeviceArray

DLPACK_CPU = 1
LARGE = step.MIN_SHARED


@pytest.fixture
def on_gpu_paddle(on_mock, driver, monkeypatch):
    def load(self, *arguments, plainly=step.OnPaddle.__init__):
        with monkeypatch.context() as patch:
            patch.setattr(pir.native(), "is_compiled_with_cuda", lambda: True)
            patch.setattr(pir.native(), "CUDAPlace", lambda _: paddle.CPUPlace())
            plainly(self, *arguments)

    monkeypatch.setattr(step.OnPaddle, "__init__", load)
    monkeypatch.setattr(step, "_is_on_gpu", lambda _: True)
    monkeypatch.setattr(dlpack, "CUDA", DLPACK_CPU)
    yield on_mock
    driver.finish()
    assert not driver.faults


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_tensors_around_a_step_stay_on_the_gpu(on_gpu_paddle, program, monkeypatch, dtype):
    source = program(lambda x: (x + 1).cumsum(0) * 2, dtype, x=[-1])
    model = on_gpu_paddle(source, shapes={"x": ((1,), (2,), (LARGE,))}, disable_ops=["cumsum"])
    assert model.report.to_dict()["steps"] == ["tensorrt", "paddle", "tensorrt"]
    for size in (1, LARGE - 1):
        assert_array_equal(model(np.ones(size, dtype))[0], 4 * np.arange(1, size + 1))
    fetched = []

    def to_host(binding, address, shape, stream, plainly=Binding.to_host):
        fetched.append(shape)
        return plainly(binding, address, shape, stream)

    with monkeypatch.context() as patch:
        patch.setattr(Binding, "to_host", to_host)
        patch.delattr(DeviceArray, "download")
        patch.delattr(step, "as_numpy")
        xs = [np.full(LARGE, number, dtype) for number in range(3)]
        results = [model.run({"x": x}, on_device=True)[0] for x in xs]
    assert (LARGE,) not in fetched  # only an engine's status is
    for number, result in enumerate(results):
        assert_array_equal(result.numpy(), 2 * (number + 1) * np.arange(1, LARGE + 1))


def test_a_steps_results_outlast_later_calls(on_gpu_paddle, program):
    def several(x):
        sums = x.cumsum(0)
        return sums, sums, paddle.isnan(sums), paddle.nonzero(x > 100), x.max()

    ops = ["cumsum", "isnan", "nonzero", "max"]
    model = on_gpu_paddle(program(several, x=[LARGE]), disable_ops=ops)
    results = [model.run({"x": np.full(LARGE, n, "float32")}, on_device=True) for n in range(4)]
    for number, (sums, again, nans, none, largest) in enumerate(results):
        assert_allclose([sums.numpy(), again.numpy()], [number * np.arange(1, LARGE + 1)] * 2)
        assert (nans.numpy().any(), none.shape, largest.numpy()) == (False, (0, 1), number)


def test_paddle_is_lent_no_python_object(on_gpu_paddle, program, monkeypatch):
    """Its own threads drop what it is lent, and would deadlock if that took the GIL."""
    source, lent = program(lambda x: (x + 1).cumsum(1) * 2, x=[2, LARGE]), []
    model, copies = on_gpu_paddle(source, disable_ops=["cumsum"]), []

    def from_dlpack(capsule, plainly=paddle.base.libpaddle.from_dlpack):
        lent.append(plainly(capsule))
        return lent[-1]

    def finished_copy(array, stream, plainly=DeviceArray.finished_copy):
        copies.append(weakref.ref(copy := plainly(array, stream)))
        return copy

    monkeypatch.setattr(pir.native(), "from_dlpack", from_dlpack)
    monkeypatch.setattr(DeviceArray, "finished_copy", finished_copy)
    (result,) = model(np.ones((2, LARGE), "float32"))
    assert_array_equal(result, [4 * np.arange(1, LARGE + 1)] * 2)
    gc.collect()
    assert len(lent) == 1 and [copy() for copy in copies] == [None]
