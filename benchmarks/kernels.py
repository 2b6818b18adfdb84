"""Where the device time of engines goes: the kernels of one CUDA-graph replay, by kind.

TensorRT's own profiler adds microseconds to every layer, and shows a transformer as one layer.
So this reads the GPU's timestamps through CUPTI.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bare import Bare
from engines import bare, loaded_engine

import core
from paddle2trt_compiler.baseline.synthetic import sample_feeds
from paddle2trt_runtime.gpu.cuda import get_gpu

KINDS = {  # the first that matches a kernel's name
    "depthwise": "depthwise|_c1_k1_",
    "attention": "^mha",
    "pools": "pool|reduce",
    "convolutions and matmuls": "gem[mv]|fprop|conv|cudnn",
    "pointwise and norms": "pointwise|__myl|eltwise|scale|softmax|resize",
    "reformats": "reformat|permut|nchw|nhwc|copy|transpose",
    "others": "",
}
REPLAYS = 5  # the last one counts
CONCURRENT_KERNEL, BUFFER_BYTES = 10, 1 << 22
RECORD = struct.Struct("16x QQ 72x P")  # the start, end and name in a CUpti_ActivityKernel
POINTER, SIZE = ctypes.c_void_p, ctypes.c_size_t
Kernel = tuple[str, float]  # its name and microseconds


class Cupti:
    def __init__(self, library: str) -> None:
        self._library, self._buffers = ctypes.CDLL(library), list[object]()
        self._kernels: list[tuple[int, Kernel]] = []
        lend = ctypes.CFUNCTYPE(None, ctypes.POINTER(POINTER), *[ctypes.POINTER(SIZE)] * 2)
        read = ctypes.CFUNCTYPE(None, POINTER, ctypes.c_uint32, POINTER, SIZE, SIZE)
        self._callbacks = lend(self._lend), read(self._read)
        self._call("RegisterCallbacks", *self._callbacks)

    def _call(self, name: str, *arguments: object) -> None:
        if error := getattr(self._library, f"cuptiActivity{name}")(*arguments):
            raise SystemExit(f"cuptiActivity{name} failed with error {error}")

    def _lend(self, address: list[int], size: list[int], most_records: list[int]) -> None:
        self._buffers.append(buffer := ctypes.create_string_buffer(BUFFER_BYTES))
        address[0], size[0], most_records[0] = ctypes.addressof(buffer), BUFFER_BYTES, 0

    def _read(self, _context: int, _stream: int, buffer: int, _size: int, filled: int) -> None:
        record, advance = POINTER(), self._library.cuptiActivityGetNextRecord
        while not advance(POINTER(buffer), SIZE(filled), ctypes.byref(record)):
            start, end, name = RECORD.unpack(ctypes.string_at(record, RECORD.size))
            self._kernels.append((start, (ctypes.string_at(name).decode(), (end - start) / 1e3)))

    def trace(self, work: Callable[[], object]) -> list[Kernel]:
        self._kernels.clear()
        self._call("Enable", CONCURRENT_KERNEL)
        work()
        self._call("FlushAll", 1)
        self._call("Disable", CONCURRENT_KERNEL)
        return [kernel for _, kernel in sorted(self._kernels)]


def sides(files: Sequence[Path]) -> Iterator[tuple[Path, Bare]]:
    """Yield each engine at its opt shapes. A plain one gets the feeds of the model before it."""
    for path in files:
        if path.suffix == ".p2trt":
            model = core.load(path)
            feeds = sample_feeds(model.model.inputs, {})
            yield path, bare(model, feeds)
        else:
            yield path, Bare(loaded_engine(model).bindings.deserialize(path.read_bytes(), 0), feeds)


def replayed(cupti: Cupti, side: Bare) -> list[Kernel]:
    side.capture()
    kernels = cupti.trace(lambda: [(side.launch(), side.wait()) for _ in range(REPLAYS)])
    return kernels[-len(kernels) // REPLAYS :]


def by_kind(kernels: Sequence[Kernel]) -> dict[str, tuple[int, int]]:
    """Return each kind's count and microseconds."""
    times: dict[str, list[float]] = {kind: [] for kind in KINDS}
    for name, microseconds in kernels:
        kind = next(kind for kind, sign in KINDS.items() if re.search(sign, name, re.IGNORECASE))
        times[kind].append(microseconds)
    return {kind: (len(found), round(sum(found))) for kind, found in times.items() if found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="a .p2trt file, then any .engine too")
    parser.add_argument("--cupti", default="libcupti.so", help="the library, from the CUDA Toolkit")
    parser.add_argument("--each", action="store_true", help="also list every kernel")
    given = parser.parse_args()
    with get_gpu(0):
        cupti = Cupti(given.cupti)
        for path, side in sides(given.files):
            kernels = replayed(cupti, side)
            row = {"file": path.name, "kinds": by_kind(kernels)}
            print(json.dumps(row | {"kernels": kernels} if given.each else row), flush=True)


if __name__ == "__main__":
    main()
