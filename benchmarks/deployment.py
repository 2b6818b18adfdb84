"""Deploying on a GPU: a saved model without Paddle, and many threads."""

from __future__ import annotations

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from common import interleaved, model_folder

import core
from paddle2trt_compiler.baseline.comparison import compare
from paddle2trt_runtime.gpu.cuda import get_gpu

THREADS, CALLS, ROUNDS = 8, 20_000, 10
SHAPES = [(batch, 3, 48, width) for batch in (1, 2, 3, 4) for width in range(64, 264, 4)]
SOAK_RANGE = (SHAPES[0], (2, 3, 48, 192), SHAPES[-1])
WITHOUT_PADDLE = """
import sys
sys.modules["paddle"] = None
import core, numpy as np
np.save(sys.argv[3], core.load(sys.argv[1]).run(dict(np.load(sys.argv[2])))[0])
"""


def python(script: str, *arguments: object) -> str:
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def compile_whole(name: str, shapes: object) -> core.Compiled:
    return core.compile(
        model_folder(name), shapes={"x": shapes}, optimization_level=0, fallback=False
    )


def without_paddle() -> float:
    name = "PP-OCRv4_rec_trained"
    compiled, folder = compile_whole(name, (2, 3, 48, 320)), model_folder(name)
    with tempfile.TemporaryDirectory() as scratch:
        compiled.save(saved := Path(scratch, "rec.p2trt"))
        python(WITHOUT_PADDLE, saved, folder / "sample1.npz", result := Path(scratch, "out.npy"))
        return compare(np.load(result), np.load(folder / "expected1.npz")["arr_0"]).relative_error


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


def threads(level: int, count: int = 4, calls: int = 500) -> dict[str, object]:
    """Count ResNet50's calls a second: from one thread, and several on one model or one each."""
    x = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    options = {"shapes": {"x": x.shape}, "precision": "fp16", "optimization_level": level}
    copies = [core.compile(model_folder("ResNet50"), **options) for _ in range(count)]
    (expected,) = copies[0](x)

    def work(model: core.Compiled) -> None:
        for _ in range(calls):
            (actual,) = model(x)
        np.testing.assert_array_equal(actual, expected)

    def rate(models: list[core.Compiled]) -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(len(models)) as pool:
            list(pool.map(work, models))
        return len(models) * calls / (time.perf_counter() - start)

    sides = {"one thread": copies[:1], "one model": copies[:1] * count, "copies": copies}
    return {"calls_per_s": interleaved({n: partial(rate, m) for n, m in sides.items()}, 5)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=("without-paddle", "soak", "threads"))
    parser.add_argument("--level", type=int, default=2, help="ResNet50's optimization level")
    arguments = parser.parse_args()
    if arguments.check == "soak":
        result = soak(compile_whole("PP-OCR_cls_trained", SOAK_RANGE))
    elif arguments.check == "threads":
        result = threads(arguments.level)
    else:
        result = {"relative_error": without_paddle()}
    print(json.dumps({"gpu": get_gpu(0).name} | result))


if __name__ == "__main__":
    main()
