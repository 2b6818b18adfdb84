"""DLPack: reading any framework's CUDA tensor, and lending it ours."""

from __future__ import annotations

import ctypes
import struct
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from paddle2trt_runtime.dtypes import DType

CUDA, CUDA_MANAGED = 2, 13
DEVICE_FIELD = 8  # where a DLManagedTensor has its device's type and index, as two int32
# The data, the device, the rank, the dtype's kind, bits and lanes, the shape, the strides, an
# offset, a context and the deleter.
MANAGED_TENSOR = struct.Struct("=QiiiBBHQQQQQ")
KINDS, CAPSULE_NAME = "iuf", b"dltensor"
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _view_class() -> Any:
    from cuda.core.utils import StridedMemoryView  # slow, and most programs feed NumPy arrays

    return StridedMemoryView


def read(
    tensor: Any, stream: int
) -> tuple[int, tuple[int, ...], DType, tuple[int, ...] | None, Any]:
    """Return a tensor's address, shape, dtype, byte strides (None if contiguous) and owner.

    Its data is ready for work on `stream`, and stays valid for as long as the owner is kept.
    """
    view = _view_class().from_dlpack(tensor, stream or 1)  # DLPack calls the default stream 1
    shape, dtype, element_strides = view.shape, view.dtype, view.strides
    strides = _byte_strides(shape, element_strides, dtype.itemsize) if element_strides else None
    return view.ptr, shape, dtype, strides, view


@lru_cache(256)
def _byte_strides(
    shape: tuple[int, ...], strides: tuple[int, ...], width: int
) -> tuple[int, ...] | None:
    expected = 1
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if size != 1 and stride != expected:
            return tuple(stride * width for stride in strides)
        expected *= size
    return None


def write(
    owner: Any,
    address: int,
    shape: tuple[int, ...],
    dtype: DType,
    device: tuple[int, int],
    strides: tuple[int, ...] | None = None,
) -> Any:
    """Return a capsule that keeps `owner` alive until its user is done.

    NumPy makes it, from an array that is never read. A consumer may drop a capsule while its own
    exception is pending, when only a destructor in C can run.
    """
    interface = {"shape": shape, "typestr": dtype.str, "data": (address, False), "strides": strides}
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__()
    field = _capsule_pointer(capsule, CAPSULE_NAME) + DEVICE_FIELD
    (ctypes.c_int32 * 2).from_address(field)[:] = list(device)
    return capsule


def lend(address: int, shape: tuple[int, ...], dtype: DType, device: tuple[int, int]) -> Any:
    """Return a capsule that must be consumed, of contiguous memory that the caller keeps alive.

    Its deleter is C's `free`, which needs no GIL. Paddle calls deleters in threads of its own,
    under a lock that `from_dlpack` takes with the GIL held, so any other could deadlock.
    """
    libc, sizes = _libc(), struct.pack(f"={len(shape)}q", *shape)
    block = libc.malloc(ctypes.c_size_t(MANAGED_TENSOR.size + len(sizes)))
    kind = KINDS.index(dtype.kind), 8 * dtype.itemsize, 1
    layout, free = (block + MANAGED_TENSOR.size, 0, 0), ctypes.cast(libc.free, ctypes.c_void_p)
    fields = MANAGED_TENSOR.pack(address, *device, len(shape), *kind, *layout, 0, free.value)
    ctypes.memmove(block, fields + sizes, len(fields + sizes))
    return _new_capsule(block, CAPSULE_NAME, None)


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    return libc
