"""What the cases of call_paths.py are written with: their models, and how they are measured."""

from __future__ import annotations

import mmap
import multiprocessing
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import paddle
from common import interleaved, wall_ms
from paddle.static import InputSpec

import core
from paddle2trt_runtime.gpu.cuda import get_gpu
from paddle2trt_runtime.gpu.libraries import bindings_for, installed

MIB = 1 << 20
ROUNDS, ROUND_MS, MAX_CALLS = 5, 40, 100
Work = Callable[[], object]


class Measurement(NamedTuple):
    """The memory is what the first run of "ours" adds to what was set up for it."""

    ms: dict[str, float]
    host_mib: float | None
    device_mib: float | None


@dataclass
class Trial:
    """`sides` has "ours", and what it is compared with. Each does `count` of what is timed."""

    size: str
    sides: Mapping[str, Work]
    count: int = 1

    def measure(self) -> Measurement:
        with (gpu := get_gpu(0)):
            free = gpu.free_memory()
            host = once(self.sides["ours"])[1]
            device = (free - gpu.free_memory()) / MIB
            ms = self._times()
        return Measurement({side: one / self.count for side, one in ms.items()}, host, device)

    def _times(self) -> dict[str, float]:
        def sized(work: Work) -> Callable[[], float]:
            return wall_ms(work, min(int(ROUND_MS / wall_ms(work, 2)()) + 1, MAX_CALLS))

        return interleaved({side: sized(work) for side, work in self.sides.items()}, ROUNDS)


class Once(Trial):
    """Its sides take seconds, so each runs once."""

    def measure(self) -> Measurement:
        free = get_gpu(0).free_memory()
        ours, host = self._run("ours")
        device = (free - get_gpu(0).free_memory()) / MIB
        ms = {side: ours if side == "ours" else self._run(side)[0] for side in self.sides}
        return Measurement({side: one / self.count for side, one in ms.items()}, host, device)

    def _run(self, side: str) -> tuple[float, float]:
        return once(self.sides[side])


class OnServer(Once):
    """The memory is the server's, and is not measured."""

    def measure(self) -> Measurement:
        return super().measure()._replace(host_mib=None, device_mib=None)


class InNewProcesses(Once):
    """Each side runs in a process that has done its imports, and has yet to start CUDA."""

    def __init__(self, bench: Bench, size: str, sides: Mapping[str, Work]) -> None:
        super().__init__(size, sides)
        spawn = multiprocessing.get_context("spawn")
        self._pools = {s: bench.stack.enter_context(ProcessPoolExecutor(1, spawn)) for s in sides}
        for started in [pool.submit(_import) for pool in self._pools.values()]:
            started.result()

    def _run(self, side: str) -> tuple[float, float]:
        return self._pools[side].submit(once, self.sides[side]).result()


def _import() -> None:
    import core.api  # noqa: F401

    bindings_for(installed()[0])


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def once(work: Work) -> tuple[float, float]:
    """Return the milliseconds of `work`, and the most MiB by which it grew this process."""
    sizes, done = [_resident()], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(_resident())

    (watcher := threading.Thread(target=watch)).start()
    try:
        start = time.perf_counter()
        result = work()
        ms = 1e3 * (time.perf_counter() - start)
        sizes.append(_resident())
        del result
    finally:
        done.set()
        watcher.join()
    return ms, (max(sizes) - sizes[0]) / MIB


class Bench:
    """The folder of models and engines. `stack` ends the processes that cases start."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack = folder, stack
        self.options = {"optimization_level": 0, "check": False, "cache": folder / "cache"}

    def compile(self, model: Any, **options: Any) -> core.Compiled:
        return core.compile(model, **self.options | options)

    def saved(self, name: str, layer: Any, **shapes: list[int | None]) -> Path:
        """Return the folder of a Layer with float inputs. It is written once, so its key stays."""
        if not (self.folder / name).exists():
            specs = [InputSpec(shape, "float32", port) for port, shape in shapes.items()]
            layer.eval()
            paddle.jit.save(layer, str(self.folder / name / "inference"), specs)
        return self.folder / name


Case = Callable[[Bench, int], Trial]
CASES: dict[str, Case] = {}


def case(function: Case) -> Case:
    CASES[function.__name__] = function
    return function
