"""Arrays in GPU memory: the caller's, seen through DLPack, and results that stay on the GPU."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from paddle2trt_runtime.dtypes import Array, DType
from paddle2trt_runtime.gpu import copy_kernel, dlpack
from paddle2trt_runtime.gpu.cuda import Completion, Gpu, ok
from paddle2trt_runtime.gpu.guard_kernels import GuardFlags
from paddle2trt_runtime.gpu.pinned_pool import SMALL


class Producer:
    """The stream on which another framework's tensor is ready. Another stream needs an event."""

    __slots__ = ("_gpu", "_stream")

    def __init__(self, gpu: Gpu, stream: Any) -> None:
        self._gpu, self._stream = gpu, stream

    def order_before(self, stream: Any) -> None:
        if int(stream) != int(self._stream):
            ready = Completion(self._gpu)
            ready.record(self._stream)
            ready.order_before(stream)


class DeviceArray:
    """An array in GPU memory. Pass it to `from_dlpack` of any framework, or call `numpy()`.

    `strides` are in bytes, and None if it is contiguous.
    """

    __slots__ = (
        "__weakref__", "address", "dtype", "gpu", "guard_flags", "owner", "ready", "shape",
        "strides",
    )  # fmt: skip

    def __init__(
        self,
        gpu: Gpu,
        address: int,
        shape: tuple[int, ...],
        dtype: DType,
        strides: tuple[int, ...] | None = None,
        owner: Any = None,
    ) -> None:
        self.gpu, self.address, self.shape, self.dtype = gpu, address, shape, dtype
        self.strides, self.owner = strides, owner
        self.ready: Completion | Producer | None = None  # if the data may still be on its way
        self.guard_flags: tuple[GuardFlags, ...] = ()  # of the calls behind it that did not wait

    @classmethod
    def upload(cls, gpu: Gpu, data: Array) -> DeviceArray:
        data = np.asarray(data, order="C")
        with gpu.spare_stream() as stream:
            array = cls(gpu, gpu.from_pool(data.nbytes, stream), data.shape, data.dtype)
            gpu.when_dropped(array, gpu.to_pool, array.address)
            ok(gpu.cu.cuMemcpyHtoDAsync(array.address, data.ctypes.data, data.nbytes, stream))
            ok(gpu.cu.cuStreamSynchronize(stream))
        return array

    @classmethod
    def empty(
        cls, gpu: Gpu, shape: tuple[int, ...], dtype: DType, stream: Any, ready: Completion
    ) -> DeviceArray:
        """Return an array for work on `stream` to fill. The caller then records `ready`."""
        nbytes = math.prod(shape) * dtype.itemsize
        array = cls(gpu, gpu.from_pool(nbytes, stream), shape, dtype)
        array.ready = ready
        gpu.free_when_dropped(array, array.address, nbytes, ready)
        return array

    def wait(self, stream: Any) -> None:
        """Make later work on `stream` wait for the data."""
        if self.ready is not None:
            self.ready.order_before(stream)

    def copy(self, dtype: DType, stream: Any) -> DeviceArray:
        """Return a contiguous copy with memory of its own, made on `stream`."""
        gpu, ready = self.gpu, Completion(self.gpu)
        array = DeviceArray.empty(gpu, self.shape, dtype, stream, ready)
        array.guard_flags = self.guard_flags
        self.wait(stream)
        target, origin = (array.address, dtype), (self.address, self.dtype)
        copy_kernel.copy(gpu, stream, target, origin, self.shape, self.strides)
        ready.record(stream, self)
        gpu.track(ready)
        return array

    def download(self, stream: Any) -> Array:
        """Return a new host array. A large one is pinned, so the GPU writes it directly."""
        gpu, large = self.gpu, math.prod(self.shape) * self.dtype.itemsize > SMALL
        data = (gpu.pinned.empty if large else np.empty)(self.shape, self.dtype)
        with gpu:
            dense = self if self.strides is None else self.copy(self.dtype, stream)
            dense.wait(stream)
            if data.size:
                ok(gpu.cu.cuMemcpyDtoHAsync(data.ctypes.data, dense.address, data.nbytes, stream))
            self._synchronize(stream)
        return data

    def finished_copy(self, stream: Any) -> DeviceArray:
        """Return a contiguous copy that is done, so that any stream may use it, or change this."""
        with self.gpu:
            array = self.copy(self.dtype, stream)
            self._synchronize(stream)
        return array

    def _synchronize(self, stream: Any) -> None:
        ok(self.gpu.cu.cuStreamSynchronize(stream))
        for flags in self.guard_flags:
            flags.check()

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}{list(self.shape)} on GPU {self.gpu.index})"

    def numpy(self) -> Array:
        """Return a copy in host memory."""
        with self.gpu.spare_stream() as stream:
            return self.download(stream)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.gpu.index

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        device = self.__dlpack_device__()
        if options.get("copy") or tuple(options.get("dl_device") or device) != device:
            raise BufferError("a DeviceArray is only shared in place; numpy() copies it")
        if stream != -1:  # which asks for no ordering
            with self.gpu:
                self.wait(stream or 0)
        return dlpack.write(self, self.address, self.shape, self.dtype, device)
