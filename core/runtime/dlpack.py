"""DLPack capsules, read and written with ctypes so that no framework is needed."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import Error

CUDA, CUDA_MANAGED = 2, 13
KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
CODES = {kind: code for code, kind in KINDS.items()}
NAME = b"dltensor"
Callback: Any = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Managed(ctypes.Structure):
    """DLManagedTensor, with its nested structures spelled flat."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("context", ctypes.c_void_p),
        ("deleter", Callback),
    )


def _api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_pointer = _api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_new = _api("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, Callback)
# A capsule that is being destroyed must not be touched as an object.
_dying_is_unused = _api("PyCapsule_IsValid", ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p)
_dying_pointer = _api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
_exported: dict[int, Any] = {}


def _delete(address: int, exported: dict[int, Any] = _exported) -> None:
    exported.pop(address, None)


def _destroy(capsule: int) -> None:
    if _dying_is_unused(capsule, NAME):
        _exported.pop(_dying_pointer(capsule, NAME), None)


DELETE, DESTROY = Callback(_delete), Callback(_destroy)
for _callback in (DELETE, DESTROY):  # a consumer may call these while Python shuts down
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_callback))


def read(capsule: Any) -> tuple[int, tuple[int, ...], np.dtype[Any], tuple[int, ...] | None]:
    """Return the address, shape, dtype and byte strides (None if contiguous) in a capsule.

    The capsule stays unconsumed: the memory is valid for as long as the caller keeps it.
    """
    tensor = Managed.from_address(_pointer(capsule, NAME))
    if tensor.code not in KINDS or tensor.lanes != 1:
        raise Error(f"its DLPack dtype (code {tensor.code}, {tensor.bits} bits) is not supported")
    dtype = np.dtype(f"{KINDS[tensor.code]}{tensor.bits // 8}")
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides, expected = None, 1
    if tensor.ndim and tensor.strides:
        steps = tensor.strides[: tensor.ndim]
        for size, step in zip(shape[::-1], steps[::-1], strict=True):
            if size != 1 and step != expected:
                strides = tuple(step * dtype.itemsize for step in steps)
            expected *= size
    return (tensor.data or 0) + tensor.byte_offset, shape, dtype, strides


def write(
    owner: Any, address: int, shape: Sequence[int], dtype: np.dtype[Any], device: tuple[int, int]
) -> Any:
    """Return a capsule of contiguous memory, which keeps `owner` alive until its user is done."""
    sizes = (ctypes.c_int64 * len(shape))(*shape)
    code, bits = CODES[dtype.kind], 8 * dtype.itemsize
    tensor = Managed(address, *device, len(shape), code, bits, 1, sizes, None, 0, None, DELETE)
    _exported[ctypes.addressof(tensor)] = (tensor, sizes, owner)
    return _new(ctypes.addressof(tensor), NAME, DESTROY)
