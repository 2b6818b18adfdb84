"""Runs the runtime's tests on a real GPU, and on a mock of the driver and of an engine.

The mock keeps "device" memory on the host and computes with the reference evaluator. It proves the
runtime's bookkeeping, and nothing about CUDA or TensorRT.
"""

import ctypes
import dataclasses
import io
import math
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver

import core
from core.reference import Evaluator
from core.runtime import compiled, cuda, kernels


def view(address, shape, dtype):
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * nbytes).from_address(address))


class MockDriver:
    def __init__(self):
        self.memory, self.capture, self.launches = {}, None, 0

    def __getattr__(self, name):
        real = getattr(driver, name)  # so that a misspelled call fails
        return (lambda *args: (0, 1)) if name.startswith("cu") and name[2].isupper() else real

    def cuDeviceGetName(self, *_):
        return 0, b"mock\0"

    def cuMemAlloc(self, size, *_):
        block = np.full(size, 0x55, "uint8")
        self.memory[block.ctypes.data] = block
        return 0, block.ctypes.data

    def cuMemFree(self, address, *_):
        self.memory.pop(address)[:] = 0x55

    def cuMemcpyDtoDAsync(self, target, source, size, _):
        ctypes.memmove(target, source, size)
        return (0,)

    cuMemHostAlloc = cuMemAllocFromPoolAsync = cuMemAlloc
    cuMemFreeHost = cuMemFreeAsync = cuMemFree
    cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = cuMemcpyDtoDAsync

    def cuStreamBeginCapture(self, *_):
        self.capture = []
        return (0,)

    def cuStreamEndCapture(self, _):
        captured, self.capture = self.capture, None
        return 0, captured

    def cuGraphInstantiate(self, captured, _):
        return 0, captured

    def cuGraphLaunch(self, captured, _):
        for work in captured:
            work()
        return (0,)

    def cuLaunchKernel(self, function, *rest):
        load, width, checked = function
        pointers = view(rest[-2], (4 + 2 * kernels.AXES,), "int64").tolist()
        source, target, flag, count, *axes = (view(at, (), "int64").item() for at in pointers)
        offsets = sum(np.indices(axes[::2], sparse=True)[i] * s for i, s in enumerate(axes[1::2]))
        dtype = f"{load[0].replace('s', 'i')}{int(load[1:]) // 8}"
        items = np.array([view(source + int(at), (), dtype) for at in offsets.ravel()])
        view(target, (count,), f"u{width}")[:] = items.astype(f"u{width}")
        if checked and (items != items.astype("int32")).any():
            view(flag, (), "int32")[...] = 1
        return (0,)


class MockContext:
    def __init__(self, engine, profile):
        self.engine, self.shapes, self.addresses, self.allocators = engine, {}, {}, {}
        self.active_optimization_profile = profile

    def set_input_shape(self, name, shape):
        self.shapes[name] = shape
        return True

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        self.allocators[name] = allocator

    def compute(self):
        held = self.engine.held
        feeds = {n: view(self.addresses[n], shape, held[n]) for n, shape in self.shapes.items()}
        return self.engine.evaluator.run(feeds)

    def get_tensor_shape(self, name):
        return (-1,) if self.engine.data_dependent else self.compute()[name].shape

    def execute_async_v3(self, _):
        def work():
            for name, data in self.compute().items():
                if allocator := self.allocators.get(name):
                    self.addresses[name] = allocator.reallocate_output(name, 0, data.nbytes, 256)
                    allocator.notify_shape(name, data.shape)
                view(self.addresses[name], data.shape, data.dtype)[...] = data

        capture = self.engine.driver.capture
        if capture is None:
            work()
        elif self.engine.capturable:
            capture.append(work)
        return capture is None or self.engine.capturable


class MockAdapter:
    trt = SimpleNamespace(TensorLocation=SimpleNamespace(HOST="host"), IOutputAllocator=object)

    def __init__(self, mock, model, opts):
        self.driver, self.model, self.opts, self.log = mock, model, opts, []

    def deserialize(self, blob, _):
        step = next(s for s in self.model.steps if getattr(s, "blob", None) is blob)
        on_host = {port.name for port in step.inputs if port.values}
        opts = self.opts[id(step)]
        description = np.load(io.BytesIO(blob))
        return SimpleNamespace(
            driver=self.driver,
            held=step.held,
            evaluator=Evaluator(blob),
            capturable=True,
            data_dependent=any(b"NON_ZERO" in description[k].tobytes() for k in description),
            num_optimization_profiles=len(opts),
            get_tensor_profile_shape=lambda name, index: (None, opts[index][name], None),
            get_tensor_location=lambda name: "host" if name in on_host else "device",
        )

    def activation_bytes(self, _):
        return 0

    def create_context(self, engine, _, profile, __):
        return MockContext(engine, profile)


@pytest.fixture(params=["mock", "gpu"])
def deploy(request, monkeypatch, networks):
    """Return a function like `core.compile`, for a model that runs through the CUDA runtime."""
    if request.param == "gpu":
        request.getfixturevalue("gpu")
        yield lambda model, **options: core.compile(model, optimization_level=0, **options)
        return
    request.getfixturevalue("rtx")
    mock = MockDriver()
    monkeypatch.setattr(cuda, "driver", lambda: mock)
    monkeypatch.setattr(kernels, "_function", lambda _, *key: key)
    cuda.get_gpu.cache_clear()

    def on_mock(program, **options):
        model = core.compile(program, "8.x", device="reference", cache=False, **options)._model
        opts = {id(made.step): shapes for made, shapes in networks}
        monkeypatch.setattr(compiled, "adapter_for", lambda _: MockAdapter(mock, model, opts))
        return core.Compiled(dataclasses.replace(model, device="cuda"), 0)

    yield on_mock
    cuda.get_gpu.cache_clear()
