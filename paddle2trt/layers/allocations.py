"""Who else holds a tensor's memory. Paddle's Python API does not say, so its C++ objects are read.

A `DenseTensor` has a `std::shared_ptr` to its `Allocation`. Every view, NumPy array and DLPack
capsule of it adds to that pointer's use count, and the allocation's class says who made the memory.
"""

from __future__ import annotations

import ctypes
import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir

WORD = ctypes.sizeof(ctypes.c_void_p)
MAX_WORDS = 64  # of a DenseTensor
# The mangled names of the classes for memory from NumPy, from other processes and from DLPack.
BORROWED = re.compile(rb"Numpy|MemoryMap|Ipc|^N3phi10AllocationE")


def are_shared(tensors: Sequence[Any]) -> list[bool]:
    """Say for each tensor whether anything but these tensors can reach its memory."""
    holders = list(map(_holder, tensors))
    ours = Counter(map(_word, set(holders)))
    return [
        bool(allocation := _word(holder))
        and (_use_count(holder) > ours[allocation] or bool(BORROWED.search(_class_of(allocation))))
        for holder in holders
    ]


def use_count(tensor: Any) -> int:
    return _use_count(holder) if _word(holder := _holder(tensor)) else 0


def _holder(tensor: Any) -> int:
    """Return the address of the `shared_ptr` of an eager tensor or a `DenseTensor`."""
    is_dense = isinstance(tensor, pir.native().DenseTensor)
    return _address_of(tensor if is_dense else tensor.get_tensor()) + _holder_offset()


def _word(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _address_of(tensor: Any) -> int:
    """A pybind11 object begins with the pointer to its C++ object."""
    return _word(id(tensor) + object.__basicsize__)


def _use_count(holder: int) -> int:
    """A `shared_ptr`'s second word points to its control block: a vtable, and then the count."""
    return ctypes.c_int.from_address(_word(holder + WORD) + WORD).value


def _class_of(instance: int) -> bytes:
    """The word before a vtable points to the `type_info`, whose second word is the name."""
    return ctypes.string_at(_word(_word(_word(instance) - WORD) + WORD))


@functools.cache
def _holder_offset() -> int:
    """Return where a `DenseTensor` keeps the pointer: in the first word that clearing changes."""
    tensor = pir.native().DenseTensor()
    for offset in range(0, MAX_WORDS * WORD, WORD):
        tensor.set(np.zeros(1, "float32"), pir.paddle().CPUPlace())
        before = _word(_address_of(tensor) + offset)
        tensor._clear()
        if _word(_address_of(tensor) + offset) != before:
            return offset
    raise Error("this Paddle does not show whether a weight shares its memory")
