"""GPUs, libraries and producers of tensors that differ from the usual ones."""

import dataclasses
import gc
import threading

import numpy as np
import paddle
import pytest
from numpy.testing import assert_array_equal

import core
from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.targets.api_adapter import NAMES, ApiAdapter
from paddle2trt_runtime.format import artifact
from paddle2trt_runtime.gpu import cuda, dlpack, libraries
from paddle2trt_runtime.gpu.arrays import DeviceArray

X = np.float32([1, 2, 3])


def attributes(driver, **values):
    values = {"COMPUTE_CAPABILITY_MAJOR": 8} | values

    def read(kind, _):
        return 0, values.get(kind.name.removeprefix("CU_DEVICE_ATTRIBUTE_"), 1)

    driver.cuDeviceGetAttribute = read


def test_cuda_starts_while_the_model_loads(driver):
    both = threading.Barrier(2, timeout=60)
    driver.cuDevicePrimaryCtxRetain = lambda _: (0, both.wait())
    backend, _ = Backend.choose_during(both.wait, "rtx", "cuda", 0)
    assert backend.gpu is cuda.get_gpu(0)
    with pytest.raises(core.Error, match="no Paddle model at"):
        core.compile("missing", "rtx")
    with pytest.raises(core.Error, match="no GPU 7"):
        core.compile("missing", "rtx", gpu=7)


def test_a_gpu_without_memory_pools(driver, on_mock, program):
    attributes(driver, MEMORY_POOLS_SUPPORTED=0)
    calls = []
    for name in ("cuMemPoolCreate", "cuMemAllocFromPoolAsync", "cuMemFreeAsync"):
        setattr(driver, name, lambda *_, name=name: calls.append(name))
    model = on_mock(program(lambda x: (x + x, paddle.ones([2])), x=[3]))
    for _ in range(3):
        assert_array_equal(model.run({"x": X}, on_device=True)[0].numpy(), 2 * X)
    gc.collect()
    assert (calls, driver.faults) == ([], [])


@pytest.mark.parametrize(("major", "minor", "tied"), [(7, 5, "7.5"), (8, 6, None)])
def test_rtx_builds_for_turing_where_that_is_the_gpu(
    driver, program, monkeypatch, major, minor, tied
):
    attributes(driver, COMPUTE_CAPABILITY_MAJOR=major, COMPUTE_CAPABILITY_MINOR=minor)
    aimed, aim_at = [], ApiAdapter.aim_at

    def spy(self, config, capability):
        aim_at(self, config, capability)
        count = config.num_compute_capabilities
        aimed.extend(config.get_compute_capability(index).name for index in range(count))

    monkeypatch.setattr(ApiAdapter, "aim_at", spy)
    built = core.compile(program(paddle.exp, x=[3]), "rtx", device="offline", check=False)
    assert built.model.built_with["capability"] == tied
    assert ("SM75" in aimed) == bool(tied)


@pytest.mark.parametrize(("major", "minor"), [(7, 5), (7, 0), (6, 1)])
def test_a_portable_engine_is_refused_before_ampere(driver, program, tmp_path, major, minor):
    attributes(driver, COMPUTE_CAPABILITY_MAJOR=major, COMPUTE_CAPABILITY_MINOR=minor)
    model = core.compile(program(paddle.exp, x=[3]), "rtx", device="reference").model
    artifact.write(dataclasses.replace(model, device="cuda"), tmp_path / "a.p2trt")
    with pytest.raises(core.Error, match=r"Ampere and later GPUs.*\nCompile the model again"):
        core.load(tmp_path / "a.p2trt")


def test_rtx_captures_its_own_graphs(on_mock, program, monkeypatch):
    bindings = libraries.bindings_for(libraries.installed()[-1])
    monkeypatch.setattr("mock_tensorrt.MockBindings.captures_itself", bindings.captures_itself)
    model = on_mock(program(lambda x: x + x, x=[3]))
    for _ in range(5):
        assert_array_equal(model(X)[0], 2 * X)
    assert not model.pipeline.slots.all[0].runners[0].contexts.graphs


def test_rtx_has_the_names_of_its_column(rtx):
    spelling = ApiAdapter(libraries.installed()[-1])
    for role, row in NAMES.items():
        assert (spelling.named(role) is None) == (row[-1] is None)


@pytest.mark.parametrize(("version", "most"), [("8.6", 31), ("10.10", 31), ("10.11", 63)])
def test_profiles_hold_int32_values_before_10_11(rtx, program, networks, version, most):
    dtypes = {"x": "float32", "k": "int64"}
    sliced = program(lambda x, k: paddle.slice(x, [0], [0], k), dtypes, x=[3], k=[1])
    values = {"k": ([1], [2], [2**63 - 1])}
    model = core.compile(sliced, version, values=values, device="reference", fallback=False)
    (port,) = (port for port in networks[-1][0].profiles[0] if port.name == "k")
    assert port.held_values() == [[1], [2], [2**most - 1]]
    assert port.fit(np.int64([2**63 - 1]), np.dtype("int64")) == 2**most - 1
    assert [model(X, [k])[0].size for k in (2, 2**32 + 1, 2**63 - 1)] == [2, 3, 3]


def test_tensors_with_gradients_and_in_managed_memory(driver, on_mock, program):
    class Tracked:  # as in Paddle 3.0, which has no `requires_grad`
        stop_gradient, __dlpack__ = False, None

        def detach(self):
            return X

    class Managed:
        def __dlpack_device__(self):
            return dlpack.CUDA_MANAGED, 0

        def __dlpack__(self, stream):
            return dlpack.write(array, array.address, X.shape, X.dtype, self.__dlpack_device__())

    model = on_mock(program(lambda x: x + x, x=[3]))
    assert_array_equal(model(Tracked())[0], 2 * X)
    array = DeviceArray.upload(gpu := cuda.get_gpu(0), X)
    gpu.index = 1
    assert_array_equal(model(Managed())[0], 2 * X)
