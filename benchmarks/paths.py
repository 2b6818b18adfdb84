"""The time and peak memory of each feature, on a usual job and on one ten times as large.

    paths.py [NAME...] [--device cuda]

Each measurement has a process of its own, which has compiled a tiny model first. A path is put
beside its floor: the least work that the same job could be, or Paddle's own way to do it. On the
reference device, NumPy stands in for engines. Calls need a GPU, and are in call_paths.py.

Memory is what the path adds: at its peak, and afterwards while its result is held. For a path that
is another process, it is what that takes beyond the floor's. `huge` runs only if it is named.
"""

from __future__ import annotations

import argparse
import gc
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import compile_paths  # noqa: F401
import process_paths  # noqa: F401
from path_cases import CASES, Job, Work, perceptron
from resident import Memory, reset_peak, resident

from paddle2trt_compiler.memory import release_freed_memory

SCALES = (1, 10)
COLUMNS = {
    "seconds": ("seconds", ".2f"),
    "peak": ("peak MiB", ".0f"),
    "kept": ("kept MiB", ".0f"),
    "floor": ("floor's seconds", ".3f"),
}


def timed(work: Work) -> tuple[float, object]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def measure(name: str, scale: int, device: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder), scale, device)
        job.compile(job.saved(perceptron(8, 1), [1, 8], "warm-up"), check=True)
        work, floor = CASES[name].prepare(job)
        gc.collect()
        release_freed_memory()  # or the work would reuse it unseen
        reset_peak()
        before = resident()
        seconds, result = timed(work)
        memory = resident().beyond(before)
        floor_seconds, of_floor = timed(floor)
        if isinstance(result, Memory) and isinstance(of_floor, Memory):
            memory = result.beyond(of_floor)
        return {"seconds": seconds, "floor": floor_seconds} | memory._asdict()


def row(name: str, device: str) -> str:
    one, found = CASES[name], []
    for scale in SCALES[:1] if one.varies == "nothing" else SCALES:
        words = [sys.executable, __file__, name, "--device", device, "--scale", str(scale)]
        done = subprocess.run(words, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{name} has failed:\n{done.stderr}")
        found.append(json.loads(done.stdout.splitlines()[-1]))
    figures = (
        " / ".join(format(max(each[key], 0), spec) for each in found)
        for key, (_, spec) in COLUMNS.items()
    )
    return cells(name, one.varies, *figures, one.floor)


def cells(*texts: str) -> str:
    return f"| {' | '.join(texts)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(CASES)}")
    parser.add_argument("--device", default="reference", choices=["reference", "cuda"])
    parser.add_argument("--scale", type=int, help="measure one path here, and print JSON")
    given = parser.parse_args()
    for name in set(given.names) - set(CASES):
        parser.error(f"there is no path {name!r}. See --help.")
    if given.scale:
        print(json.dumps(measure(given.names[0], given.scale, given.device)))
        return
    titles = ["path", "grows in", *(title for title, _ in COLUMNS.values()), "floor"]
    print(cells(*titles), cells(*["---"] * len(titles)), sep="\n")
    for name in given.names or [name for name, one in CASES.items() if not one.by_name]:
        print(row(name, given.device), flush=True)


if __name__ == "__main__":
    main()
