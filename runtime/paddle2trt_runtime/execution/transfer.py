"""One input or output of an engine: its buffers, and the copies into and out of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from paddle2trt_runtime.dtypes import Array, DType
from paddle2trt_runtime.format.tensor_specs import TensorSpec
from paddle2trt_runtime.gpu import copy_kernel, copy_threads
from paddle2trt_runtime.gpu.arrays import DeviceArray
from paddle2trt_runtime.gpu.cuda import Completion, DeviceMemory, Gpu, Pinned, capacity, ok
from paddle2trt_runtime.gpu.pinned_pool import SMALL

PIECE = 2 << 20  # the bytes that one thread stages and sends at a time
PAGEABLE = 8 << 20  # up to this size, the driver's own staging is faster than waking threads

Block = TypeVar("Block", DeviceMemory, Pinned)


class Buffers(Generic[Block]):
    """Blocks of memory in powers of two, which add up to less than twice the largest.

    A larger block is added when needed. The smaller ones stay, since contexts and CUDA graphs hold
    their addresses, and since freeing one would wait for the whole GPU.
    """

    def __init__(self, gpu: Gpu, allocate: Callable[[Gpu, int], Block]) -> None:
        self._gpu = gpu
        self._allocate: Callable[[Gpu, int], Block] = allocate
        self.blocks: list[Block] = []

    def reserve(self, nbytes: int) -> int:
        """Return the address of room for `nbytes`."""
        if not self.blocks or self.blocks[-1].size < nbytes:
            self.blocks.append(self._allocate(self._gpu, capacity(nbytes)))
        return self.blocks[-1].address


class Binding:
    """Host memory is borrowed for each call, so that a call may start before the last has ended."""

    def __init__(self, gpu: Gpu, port: TensorSpec, engine_dtype: str, on_host: bool) -> None:
        self.gpu, self.port, self.name, self.on_host = gpu, port, port.name, on_host
        self.engine_dtype, self.dtype = np.dtype(engine_dtype), np.dtype(port.dtype)
        self._converts = self.engine_dtype != self.dtype
        self._widens = (
            self.engine_dtype.itemsize > self.dtype.itemsize and self.engine_dtype.kind == "i"
        )
        self._buffers = Buffers(gpu, DeviceMemory)
        self._before_widening = Buffers(gpu, DeviceMemory)
        self._host_buffers = Buffers(gpu, Pinned.allocate)
        self._overflow_flag: Pinned | None = None  # set by the GPU if an int64 does not fit
        self.lends = False  # whether a result may be the buffer, which the next call overwrites

    def device_bytes(self) -> int:
        return sum(block.size for block in (*self._buffers.blocks, *self._before_widening.blocks))

    def reserve(self, nbytes: int) -> int:
        """Return an address at which the engine can read or write `nbytes`."""
        return (self._host_buffers if self.on_host else self._buffers).reserve(nbytes)

    def shape_tensor(self, data: Array) -> Array:
        """Return a copy of an input that TensorRT reads on the host."""
        fitted = self.port.fit(data, self.engine_dtype)
        return self.gpu.pinned.copy(fitted, self.engine_dtype, capped=False)

    def load_device(self, data: DeviceArray, address: int, stream: Any) -> bool:
        """Copy from the GPU, and say whether `overflowed` must be asked once that is done."""
        data.wait(stream)
        if data.strides is None and not self._converts:  # the usual case, so the shortest path
            if nbytes := math.prod(data.shape) * self.dtype.itemsize:
                ok(self.gpu.cu.cuMemcpyDtoDAsync(address, data.address, nbytes, stream))
            return False
        flag = 0
        if self.engine_dtype.itemsize < data.dtype.itemsize:
            self._overflow_flag = self._overflow_flag or Pinned.allocate(self.gpu, 4)
            self._overflow_flag.bytes[:] = bytes(4)  # type: ignore[call-overload]
            flag = self._overflow_flag.address
        target, origin = (address, self.engine_dtype), (data.address, data.dtype)
        copy_kernel.copy(self.gpu, stream, target, origin, data.shape, data.strides, flag)
        return bool(flag)

    def overflowed(self) -> bool:
        return self._overflow_flag is not None and any(self._overflow_flag.bytes.raw)

    def load_host(
        self, data: Array, address: int, stream: Any, in_use: list[Any], queued: bool
    ) -> None:
        """Copy from the host, and add to `in_use` the memory that the GPU has yet to read.

        Narrow integers, such as an image's bytes, cross the bus as they are. A call `queued`
        behind another goes through pinned memory, or the driver would make it wait for that one.
        """
        if not data.size:
            return
        if not self._widens:
            fitted = self.port.fit(data, self.engine_dtype)
            self._send(fitted, self.engine_dtype, address, stream, in_use, queued)
            return
        narrow = self._before_widening.reserve(data.nbytes)
        self._send(data, self.dtype, narrow, stream, in_use, queued)
        target, origin = (address, self.engine_dtype), (narrow, self.dtype)
        copy_kernel.copy(self.gpu, stream, target, origin, data.shape)

    def _send(
        self, data: Array, dtype: DType, address: int, stream: Any, in_use: list[Any], queued: bool
    ) -> None:
        gpu, contiguous = self.gpu, data.flags.c_contiguous
        threaded = data.nbytes > PAGEABLE and contiguous and copy_threads.COUNT > 1
        stage = threaded or (queued and data.nbytes > SMALL)
        if contiguous and data.dtype == dtype and (not stage or gpu.is_pinned(data.ctypes.data)):
            in_use.append(data)
            ok(gpu.cu.cuMemcpyHtoDAsync(address, data.ctypes.data, data.nbytes, stream))
            return
        in_use.append(staged := gpu.pinned.empty(data.shape, dtype))
        if not threaded:
            self._send_staged(data, staged, address, stream)
            return
        source, target, count = data.reshape(-1), staged.reshape(-1), PIECE // dtype.itemsize

        def send_piece(start: int) -> None:
            piece, offset = slice(start, start + count), start * dtype.itemsize
            self._send_staged(source[piece], target[piece], address + offset, stream)

        copy_threads.share(gpu, send_piece, range(0, data.size, count))

    def _send_staged(self, data: Array, staged: Array, address: int, stream: Any) -> None:
        np.copyto(staged, data, "unsafe")
        ok(self.gpu.cu.cuMemcpyHtoDAsync(address, staged.ctypes.data, staged.nbytes, stream))

    def to_host(self, address: int, shape: tuple[int, ...], stream: Any) -> Array:
        """Start the copy of a result. Once it is done, `deliver` makes the array the user's."""
        for block in self._host_buffers.blocks:
            if block.address == address:  # the engine itself writes it there
                return block.view(shape, self.engine_dtype)
        data = self.gpu.pinned.empty(shape, self.engine_dtype)
        if data.size:
            ok(self.gpu.cu.cuMemcpyDtoHAsync(data.ctypes.data, address, data.nbytes, stream))
        return data

    def deliver(self, data: Array) -> Array:
        as_it_is = data.nbytes > SMALL and not self._converts and not self.on_host
        return data if as_it_is else data.astype(self.dtype)

    def to_device(
        self, address: int, shape: tuple[int, ...], stream: Any, ready: Completion
    ) -> DeviceArray:
        if self.lends and not self._converts:
            array = DeviceArray(self.gpu, address, shape, self.dtype, owner=self)
            array.ready = ready
            return array
        array = DeviceArray.empty(self.gpu, shape, self.dtype, stream, ready)
        target, origin = (array.address, self.dtype), (address, self.engine_dtype)
        copy_kernel.copy(self.gpu, stream, target, origin, shape)
        return array
