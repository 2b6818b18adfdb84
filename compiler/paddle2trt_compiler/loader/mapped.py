"""Large data in a file without a name, which takes memory only while it is being read.

A user's own file is never mapped: overwriting it would change the data, and truncating it would
kill the process with SIGBUS.
"""

from __future__ import annotations

import ctypes
import mmap
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import finalize

MIN_BYTES = 16 << 20  # less is not worth a file
PIECE = 4 << 20
Bytes = bytes | memoryview

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_ssize_t


def map_file(descriptor: int, size: int) -> Any:
    """Python's `mmap` would keep a descriptor, perhaps in the place of a closed stream."""
    length, access = ctypes.c_size_t(size), mmap.PROT_READ | mmap.PROT_WRITE
    address = _libc.mmap(None, length, access, mmap.MAP_SHARED, descriptor, ctypes.c_long(0))
    if address == -1:
        raise OSError
    mapped = (ctypes.c_char * size).from_address(address)
    finalize(mapped, _libc.munmap, ctypes.c_void_p(address), length).atexit = False
    return mapped


def copy_of(parts: Iterable[Bytes]) -> memoryview:
    """Return the parts end to end. Without room in the temporary folder, raise an `OSError`."""
    with tempfile.TemporaryFile() as file:
        file.writelines(parts)
        file.flush()
        return memoryview(map_file(file.fileno(), file.tell())).cast("B").toreadonly()


def release(data: Bytes) -> None:
    """If `data` is in such a file, give back the pages of that file which have been read."""
    if isinstance(data, memoryview) and isinstance(mapped := data.obj, ctypes.Array):
        _libc.madvise(mapped, ctypes.c_size_t(len(mapped)), mmap.MADV_DONTNEED)


def pieces(data: Bytes) -> Iterator[Bytes]:
    """Yield `data` such that only one piece of a file is in memory at a time."""
    for start in range(0, len(data), PIECE):
        yield memoryview(data)[start : start + PIECE]
        release(data)
