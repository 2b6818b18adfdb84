"""An engine driven by the usual TensorRT script, with none of paddle2trt's runtime."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from paddle2trt_compiler.network.description import DTYPES
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.gpu.cuda import DeviceMemory, get_gpu, ok


class Bare:
    """Device buffers for one set of input shapes. The GPU's context must be current.

    The engine reads the feeds that are `on_host`, its shape tensors, where they are.
    """

    def __init__(
        self,
        engine: Any,
        feeds: Mapping[str, Array],
        profile: int = 0,
        on_host: Collection[str] = (),
    ) -> None:
        gpu = get_gpu(0)
        self.cu, self.stream = gpu.cu, gpu.new_stream()
        self.engine, self.context = engine, engine.create_execution_context()
        if profile:
            self.context.set_optimization_profile_async(profile, int(self.stream))
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self.shape_tensors = {name: feeds[name] for name in on_host}
        for name, data in self.shape_tensors.items():
            self.context.set_input_shape(name, data.shape)
            self.context.set_tensor_address(name, data.ctypes.data)
            names.remove(name)
        self.dtypes = {name: DTYPES[engine.get_tensor_dtype(name).name] for name in names}
        self.inputs = [name for name in names if name in feeds]
        for name in self.inputs:
            self.context.set_input_shape(name, feeds[name].shape)
        shapes = {name: tuple(self.context.get_tensor_shape(name)) for name in names}
        arrays = {name: np.empty(shapes[name], self.dtypes[name]) for name in names}
        self.outputs = {name: data for name, data in arrays.items() if name not in feeds}
        self.memory = {name: DeviceMemory(gpu, data.nbytes) for name, data in arrays.items()}
        for name, memory in self.memory.items():
            self.context.set_tensor_address(name, memory.address)
        self(feeds)
        self.graph: Any = None

    def __call__(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Copy in, enqueue, and copy out into arrays that the next call overwrites."""
        for name in self.inputs:
            data = np.ascontiguousarray(feeds[name], self.dtypes[name])
            address = self.memory[name].address
            ok(self.cu.cuMemcpyHtoDAsync(address, data.ctypes.data, data.nbytes, self.stream))
        if not self.context.execute_async_v3(int(self.stream)):
            raise RuntimeError("the engine failed to run")
        return self.download()

    def download(self) -> dict[str, Array]:
        for name, data in self.outputs.items():
            address = self.memory[name].address
            ok(self.cu.cuMemcpyDtoHAsync(data.ctypes.data, address, data.nbytes, self.stream))
        self.wait()
        return self.outputs

    def wait(self) -> None:
        ok(self.cu.cuStreamSynchronize(self.stream))

    def capture(self) -> bool:
        """Make `launch` replay a CUDA graph, if one can be captured and gives the same outputs."""
        cu, expected = self.cu, {name: data.copy() for name, data in self.download().items()}
        ok(
            cu.cuStreamBeginCapture(
                self.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            )
        )
        enqueued = self.context.execute_async_v3(int(self.stream))
        failed, graph = cu.cuStreamEndCapture(self.stream)
        self.graph = ok(cu.cuGraphInstantiate(graph, 0)) if enqueued and not failed else None
        for name, data in expected.items():
            ok(cu.cuMemsetD8Async(self.memory[name].address, 0xFF, data.nbytes, self.stream))
        self.launch()
        for name, data in self.download().items():
            np.testing.assert_allclose(data, expected[name], rtol=1e-2, atol=1e-3)
        return self.graph is not None

    def launch(self) -> None:
        if self.graph is None:
            self.context.execute_async_v3(int(self.stream))
        else:
            self.cu.cuGraphLaunch(self.graph, self.stream)
