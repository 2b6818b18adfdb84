"""Weights that wait in a file without a name, since they are read seldom and one at a time."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

import numpy as np

from paddle2trt_runtime.dtypes import Array, DType

IN_MEMORY = 16 << 20  # bytes of arrays, beyond which the rest go to the file


class SpilledArrays(Mapping[str, Array]):
    """Reading maps the file, so threads and forked processes share no position in it."""

    def __init__(self, arrays: Iterable[tuple[str, Array]]) -> None:
        self._entries: dict[str, Array | tuple[IO[bytes], DType, int, tuple[int, ...]]] = {}
        room, file = IN_MEMORY, None
        for name, data in arrays:
            if data.nbytes <= room:
                self._entries[name], room = data, room - data.nbytes
                continue
            if file is None:
                file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, file.close)
            self._entries[name] = file, data.dtype, file.tell(), data.shape
            file.write(np.ascontiguousarray(data).reshape(-1).view("uint8").data)
            file.write(bytes(-data.nbytes % 16))  # so that each is aligned
            file.flush()

    def __getitem__(self, name: str) -> Array:
        if isinstance(entry := self._entries[name], np.ndarray):
            return entry
        file, dtype, offset, shape = entry
        return np.asarray(np.memmap(file, dtype, "c", offset, shape))

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
