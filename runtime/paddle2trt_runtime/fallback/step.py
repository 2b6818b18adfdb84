"""A step of a model whose ops are left to Paddle.

With a GPU build of Paddle, large tensors of plain numbers pass both ways through DLPack, and stay
on the GPU. All others pass through the host.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.fallback.executor import (
    Executor,
    as_numpy,
    dtype_name,
    paddle_errors,
    to_tensor,
)
from paddle2trt_runtime.format.model import PaddleStep
from paddle2trt_runtime.gpu import dlpack
from paddle2trt_runtime.gpu.arrays import DeviceArray
from paddle2trt_runtime.gpu.cuda import Gpu

MIN_SHARED = 1 << 10  # elements
SHARED = ("float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64")


class OnPaddle:
    def __init__(self, step: PaddleStep, gpu: Gpu | None) -> None:
        pir.check(step.program)
        self._step, self._gpu = step, gpu
        self._executor = Executor(step.program, step.weights, gpu.index if gpu else None)

    @property
    def device_inputs(self) -> list[str]:
        """The tensors that it would rather have on the GPU."""
        return self._step.inputs if self._executor.on_gpu else []

    def run(self, arrays: Mapping[str, Any], stream: Any, *_: bool) -> dict[str, Any]:
        feeds = [self._fetch(arrays[name], stream) for name in self._step.inputs]
        with paddle_errors():
            results = map(self._result, self._executor.run(list(map(self._tensor, feeds))))
            return dict(zip(self._step.outputs, results, strict=True))

    def _shares(self, shape: Sequence[int], dtype: str) -> bool:
        return self._executor.on_gpu and math.prod(shape) >= MIN_SHARED and dtype in SHARED

    def _fetch(self, data: Any, stream: Any) -> Any:
        """Paddle gets a copy, since it has streams of its own, and may write to its input."""
        if not isinstance(data, DeviceArray):
            return data
        shared = self._shares(data.shape, data.dtype.name)
        return data.finished_copy(stream) if shared else data.download(stream)

    def _tensor(self, data: Any) -> Any:
        if isinstance(data, DeviceArray):
            capsule = dlpack.lend(data.address, data.shape, data.dtype, data.__dlpack_device__())
            return pir.native().from_dlpack(capsule)
        return to_tensor(data, self._executor.place)

    def _result(self, tensor: Any) -> Any:
        if not (self._shares(tensor.shape(), dtype_name(tensor)) and _is_on_gpu(tensor)):
            return as_numpy(tensor)
        assert self._gpu is not None
        device = dlpack.CUDA, self._gpu.index
        finished = SimpleNamespace(
            __dlpack__=lambda **_: tensor._to_dlpack(), __dlpack_device__=lambda: device
        )
        return DeviceArray(self._gpu, *dlpack.read(finished, -1))


def _is_on_gpu(tensor: Any) -> bool:
    """An op that has only a CPU kernel leaves its result on the host."""
    return tensor._place().is_gpu_place()
