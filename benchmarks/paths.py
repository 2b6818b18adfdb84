"""The time and peak memory of each feature, on a usual job and on one ten times as large.

    paths.py [NAME...] [--device cuda]

Each measurement has a process of its own, which has compiled a tiny model first. A path is put
beside its floor: the least work that the same job could be, or Paddle's own way to do it. On the
reference device, NumPy stands in for engines, so the paths that time a call need a GPU.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import compile_paths  # noqa: F401
from path_cases import CASES, Job, Work, perceptron

SCALES = (1, 10)


def kibibytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(name: str, scale: int, device: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder), scale, device)
        job.compile(job.saved(perceptron(8, 1), [1, 8], "warm-up"), check=True)
        work, floor = CASES[name].prepare(job)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, taken = kibibytes("VmRSS"), seconds(work)
        mib = (kibibytes("VmHWM") - before) / 1024
        return {"seconds": taken, "mib": mib, "floor": seconds(floor)}


def row(name: str, device: str) -> str:
    one, found = CASES[name], []
    for scale in SCALES[:1] if one.varies == "nothing" else SCALES:
        words = [sys.executable, __file__, name, "--device", device, "--scale", str(scale)]
        done = subprocess.run(words, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{name} has failed:\n{done.stderr}")
        found.append(json.loads(done.stdout.splitlines()[-1]))
    figures = (
        " / ".join(format(each[key], spec) for each in found)
        for key, spec in (("seconds", ".2f"), ("mib", ".0f"), ("floor", ".3f"))
    )
    return f"| {' | '.join([name, one.varies, *figures, one.floor])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(CASES)}")
    parser.add_argument("--device", default="reference", choices=["reference", "cuda"])
    parser.add_argument("--scale", type=int, help="measure one path here, and print JSON")
    given = parser.parse_args()
    if given.scale:
        print(json.dumps(measure(given.names[0], given.scale, given.device)))
        return
    print(
        "| path | grows in | seconds | peak MiB | floor's seconds | floor |\n" + "| --- " * 6 + "|"
    )
    for name in given.names or CASES:
        if given.device == "cuda" or not CASES[name].needs_gpu:
            print(row(name, given.device), flush=True)


if __name__ == "__main__":
    main()
