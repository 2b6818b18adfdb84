"""Many threads call one model at many shapes. No answer may be wrong, and memory may not grow."""

from __future__ import annotations

import json
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import model_folder

import core
from paddle2trt_runtime.gpu.cuda import get_gpu

THREADS, CALLS, ROUNDS = 8, 20_000, 10
SHAPES = [(batch, 3, 48, width) for batch in (1, 2, 3, 4) for width in range(64, 264, 4)]
SOAK_RANGE = (SHAPES[0], (2, 3, 48, 192), SHAPES[-1])


def memory_mb() -> tuple[int, int]:
    """Return this process's resident memory, and its memory on the GPU."""
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    used = dict(line.split(", ") for line in subprocess.check_output(query, text=True).splitlines())
    # In a container the driver reports other process ids, so count every process.
    device = [used[pid]] if (pid := str(os.getpid())) in used else used.values()
    return pages * resource.getpagesize() >> 20, sum(map(int, device))


def soak(compiled: core.Compiled) -> dict[str, object]:
    """Compare each answer with the one that a single thread got, and one per batch with Paddle."""
    rng = np.random.default_rng(0)
    inputs = [rng.uniform(-1, 1, shape).astype("float32") for shape in SHAPES]
    against_paddle = all(compiled.verify({"x": x}) for x in inputs[::67])
    expected = [compiled(x)[0].copy() for x in inputs]
    # Half of the calls use a few hot shapes, which change each round, so that graphs turn over.
    rounds = [
        np.where(
            rng.random(n) < 0.5,
            rng.choice(rng.choice(len(SHAPES), 4), n),
            rng.choice(len(SHAPES), n),
        )
        for n in [CALLS // ROUNDS] * ROUNDS
    ]

    def wrong(index: int) -> bool:
        (actual,) = compiled(inputs[index])
        return not (
            np.array_equal(actual, expected[index])
            or np.allclose(actual, expected[index], atol=1e-4)
        )

    start, mistakes, memory = time.perf_counter(), 0, []
    with ThreadPoolExecutor(THREADS) as pool:
        for indices in rounds:
            mistakes += sum(pool.map(wrong, indices))
            memory.append(memory_mb())
            print(
                f"{time.perf_counter() - start:.0f} s, {mistakes} wrong, {memory[-1]} MB",
                file=sys.stderr,
            )
    host, device = zip(*memory, strict=True)
    facts = {
        "calls": CALLS,
        "shapes": len(SHAPES),
        "wrong": mistakes,
        "matches_paddle": against_paddle,
    }
    return facts | {"seconds": time.perf_counter() - start, "host_mb": host, "device_mb": device}


def main() -> None:
    options = {"shapes": {"x": SOAK_RANGE}, "optimization_level": 0, "fallback": False}
    result = soak(core.compile(model_folder("PP-OCR_cls_trained"), **options))
    print(json.dumps({"gpu": get_gpu(0).name} | result))


if __name__ == "__main__":
    main()
