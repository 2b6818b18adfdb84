"""Arrays in GPU memory: the caller's, seen through DLPack, and results that stay on the GPU."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..graph import Array
from . import dlpack, kernels
from .cuda import Gpu, ok


class DeviceArray:
    """A result in GPU memory. Pass it to `from_dlpack` of any framework, or call `numpy()`."""

    __slots__ = (
        "__weakref__",
        "_address",
        "_gpu",
        "_owner",
        "_ready",
        "_strides",
        "dtype",
        "shape",
    )

    def __init__(
        self,
        gpu: Gpu,
        address: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        strides: tuple[int, ...] | None = None,
        owner: Any = None,
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._gpu, self._address, self._strides, self._owner = gpu, address, strides, owner
        self._ready: Any = None  # an event, if the data may still be on its way

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}{list(self.shape)} on GPU {self._gpu.index})"

    @classmethod
    def _copy_of(cls, source: DeviceArray, dtype: np.dtype[Any], stream: Any) -> DeviceArray:
        """Return a contiguous copy with memory of its own, made on `stream`."""
        gpu, nbytes = source._gpu, math.prod(source.shape) * dtype.itemsize
        address = int(ok(gpu.cu.cuMemAllocFromPoolAsync(max(nbytes, 1), gpu.pool, stream)))
        array = cls(gpu, address, source.shape, dtype)
        array._ready = gpu.new_event()
        gpu.free_when_dropped(array, address, nbytes, array._ready)
        source._wait(stream)
        origin = (source._address, source.dtype)
        kernels.copy(gpu, stream, (address, dtype), origin, source.shape, source._strides)
        ok(gpu.cu.cuEventRecord(array._ready, stream))
        return array

    @classmethod
    def _from_host(cls, gpu: Gpu, data: Array) -> DeviceArray:
        data = np.asarray(data, order="C")
        with gpu:
            address = int(
                ok(gpu.cu.cuMemAllocFromPoolAsync(max(data.nbytes, 1), gpu.pool, gpu.stream))
            )
            array = cls(gpu, address, data.shape, data.dtype)
            gpu.when_dropped(array, gpu.cu.cuMemFreeAsync, address, gpu.stream)
            ok(gpu.cu.cuMemcpyHtoDAsync(address, data.ctypes.data, data.nbytes, gpu.stream))
            ok(gpu.cu.cuStreamSynchronize(gpu.stream))
        return array

    def _wait(self, stream: Any) -> None:
        if self._ready is not None:
            ok(self._gpu.cu.cuStreamWaitEvent(stream, self._ready, 0))

    def _download(self, stream: Any) -> Array:
        cu, data = self._gpu.cu, np.empty(self.shape, self.dtype)
        with self._gpu:
            dense = self if self._strides is None else self._copy_of(self, self.dtype, stream)
            dense._wait(stream)
            if data.size:
                ok(cu.cuMemcpyDtoHAsync(data.ctypes.data, dense._address, data.nbytes, stream))
            ok(cu.cuStreamSynchronize(stream))
        return data

    def numpy(self) -> Array:
        """Return a copy in host memory."""
        return self._download(self._gpu.stream)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._gpu.index

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        device = self.__dlpack_device__()
        if options.get("copy") or tuple(options.get("dl_device") or device) != device:
            raise BufferError("a DeviceArray is only shared in place; numpy() copies it")
        if stream != -1:  # which asks for no ordering
            with self._gpu:
                self._wait(stream or 0)
        return dlpack.write(self, self._address, self.shape, self.dtype, device)
