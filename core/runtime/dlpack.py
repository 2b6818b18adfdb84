"""DLPack capsules, read and written with ctypes so that no framework is needed."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..errors import Error

CUDA, CUDA_MANAGED = 2, 13
CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
DTYPES = {(CODES[t.kind], 8 * t.itemsize, 1): t for t in map(np.dtype, "?bBhHiIqQefdFD")}
HEAD = struct.Struct("Q8xiBBHQQQ")  # what `read` needs of `Managed`; faster than its fields
_Memory = ctypes.c_char * 1024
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
    fields = HEAD.unpack_from(_Memory.from_address(_pointer(capsule, NAME)))
    data, ndim, code, bits, lanes, sizes, steps, offset = fields
    dtype = DTYPES.get((code, bits, lanes))
    if dtype is None:
        raise Error(f"its DLPack dtype (code {code}, {bits} bits) is not supported")
    if not ndim:
        return data + offset, (), dtype, None
    shape = struct.unpack_from(f"{ndim}q", _Memory.from_address(sizes))
    given = struct.unpack_from(f"{ndim}q", _Memory.from_address(steps)) if steps else None
    return data + offset, shape, dtype, given and _byte_strides(shape, given, dtype.itemsize)


@lru_cache(256)
def _byte_strides(
    shape: tuple[int, ...], steps: tuple[int, ...], width: int
) -> tuple[int, ...] | None:
    expected = 1
    for size, step in zip(shape[::-1], steps[::-1], strict=True):
        if size != 1 and step != expected:
            return tuple(step * width for step in steps)
        expected *= size
    return None


def write(
    owner: Any, address: int, shape: Sequence[int], dtype: np.dtype[Any], device: tuple[int, int]
) -> Any:
    """Return a capsule of contiguous memory, which keeps `owner` alive until its user is done."""
    sizes = (ctypes.c_int64 * len(shape))(*shape)
    code, bits = CODES[dtype.kind], 8 * dtype.itemsize
    tensor = Managed(address, *device, len(shape), code, bits, 1, sizes, None, 0, None, DELETE)
    _exported[ctypes.addressof(tensor)] = (tensor, sizes, owner)
    return _new(ctypes.addressof(tensor), NAME, DESTROY)
