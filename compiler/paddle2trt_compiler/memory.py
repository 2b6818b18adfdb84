"""Giving memory back to the system, which neither Python nor glibc is quick to do."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import mmap
from collections.abc import Iterator
from pathlib import Path

WORTH_A_COLLECTION = 32 << 20  # bytes


def release_freed_memory() -> None:
    """Hand freed blocks back. Those below 32 MiB, glibc would otherwise keep."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@contextlib.contextmanager
def giving_memory_back() -> Iterator[None]:
    """Free what a function leaves behind, if the process has grown by much.

    Lazy tensors and their builder form cycles, which hold the weights until a full collection.
    """
    before = _resident_bytes()
    yield
    if _resident_bytes() - before > WORTH_A_COLLECTION:
        gc.collect()
        release_freed_memory()


def _resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    except OSError:  # a sandbox without /proc
        return 0
