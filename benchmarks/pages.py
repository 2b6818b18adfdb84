"""Whether an application under its adapter reads what plain Paddle reads, and keeps its memory.

    pages.py APPS CORPUS [--app NAME] [--baseline FILE] [--pages N] [--memory-pages N]

APPS is a folder with two modules. In `steady`, the function NAME takes CORPUS and returns a
function from an image to its result. In `pages`, `page(seed, size)` returns an image and its text.

Engines are built in fp32 at level 0, while other processes compute plain Paddle's results. FILE
keeps those, and `--baseline-only` fills it with no GPU. The exit status says whether all is well.
Where PaddleOCR's pages differ, it shows the pixels that lie on either side of the threshold.
"""

from __future__ import annotations

import argparse
import functools
import hashlib
import importlib
import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import paddle2trt
from paddle2trt.adapters import activation, testing
from paddle2trt.tiering.pool.worker_pool import get_pool
from paddle2trt_runtime.gpu.cuda import DeviceMemory, get_gpu

FLAT_MB = 32
FIRST_PAGE = 1000, (640, 384)  # it starts the builds, and is small since Paddle answers it
READINGS = 8  # of the memory
SETTLING = 2  # the first readings, up to which contexts and graphs are still made
SHOWN = 3
PROBE_MIB = 346  # an unusual size, by which this process finds itself in the driver's list


def load_application(apps: Path, name: str, corpus: Path) -> Callable[[Any], Any]:
    return getattr(module_of(apps, "steady"), name)(corpus)


def module_of(apps: Path, name: str) -> Any:
    if sys.path[0] != str(apps):
        sys.path.insert(0, str(apps))
    return importlib.import_module(name)


plain_application = functools.cache(load_application)


def on_paddle(apps: Path, name: str, corpus: Path, image: Any) -> Any:
    return plain_application(apps, name, corpus)(image)


def map_on_paddle(apps: Path, corpus: Path, image: Any) -> tuple[Any, float]:
    """Return plain PaddleOCR's probabilities of text, and its threshold."""
    from paddlex.inference.models.text_detection.processors import DBPostProcess as Post

    with mock.patch.object(Post, "process", autospec=True, side_effect=Post.process) as spy:
        on_paddle(apps, "paddleocr", corpus, image)
    _, probabilities, _, threshold, *_ = spy.call_args.args
    return probabilities[0], threshold


def plain_processes(count: int) -> ProcessPoolExecutor:
    no_onednn = "PADDLE_PDX_ENABLE_MKLDNN_BYDEFAULT", "False"  # which fails in Paddle 3.3
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), set_variable, no_onednn)


def set_variable(name: str, value: str) -> None:
    os.environ[name] = value


def explain(
    options: argparse.Namespace, read: Callable[[Any], Any], image: Any, expected: Any
) -> None:
    """Show whether a page differs only because the detector's probabilities do."""
    from paddle2trt_paddlex import text_detection

    with plain_processes(1) as pool:
        theirs, threshold = pool.submit(map_on_paddle, options.apps, options.corpus, image).result()
    find, maps = text_detection.find_boxes, []

    def on_their_map(settings: Any, ours: Any, *others: Any) -> Any:
        maps.append(ours.copy())
        return find(settings, theirs, *others)

    with mock.patch.object(text_detection, "find_boxes", on_their_map):
        is_equal = read(image) == expected
    ours = maps[0]
    crossed = np.argwhere((ours > threshold) != (theirs > threshold))
    print(f"  the probabilities differ by at most {abs(ours - theirs).max():.1e}")
    print(f"  {len(crossed)} of {ours.size} have crossed the threshold of {threshold}")
    for y, x in crossed[:SHOWN]:
        print(f"    at x={x}, y={y}: {ours[y, x]:.6f}, and {theirs[y, x]:.6f} on Paddle")
    print(f"  from Paddle's probabilities, the page is {'equal' if is_equal else 'still unequal'}")


def baseline(options: argparse.Namespace, images: list[Any]) -> list[Any]:
    """Return plain Paddle's results. The file has them by the digests of their images."""
    keys = [f"{options.app} {hashlib.sha256(image.tobytes()).hexdigest()}" for image in images]
    path = options.baseline
    known = json.loads(path.read_bytes()) if path and path.exists() else {}
    run = functools.partial(on_paddle, options.apps, options.app, options.corpus)
    with plain_processes(options.processes) as pool:
        pairs = zip(keys, images, strict=True)
        jobs = {pool.submit(run, image): key for key, image in pairs if key not in known}
        for job in as_completed(jobs):
            known[jobs[job]] = job.result()
            if path:
                path.write_text(json.dumps(known))
    return [known[key] for key in keys]


def original_calls() -> int:
    return sum(row["calls"]["original"] for row in activation.stats())


def listed_mib() -> dict[str, int]:
    """Return the GPU memory of each process that the driver lists."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.check_output(query, text=True, timeout=20).splitlines()
    except (OSError, subprocess.SubprocessError):
        return {}
    rows = [line.partition(", ") for line in lines]
    pids = [pid for pid, _, _ in rows]
    return {pid: int(size) for pid, _, size in rows if size.isdigit() and pids.count(pid) == 1}


def listed_pid() -> str | None:
    """In a container, the driver lists other process ids than ours, or none."""
    before = listed_mib()
    probe = DeviceMemory(get_gpu(0), PROBE_MIB << 20)
    grown = [pid for pid, size in listed_mib().items() if size - before.get(pid, 0) == PROBE_MIB]
    del probe
    own = str(os.getpid())
    return own if own in before else next(iter(grown), None)


def meters(device: str) -> dict[str, Callable[[], float]]:
    """Return functions that give the bytes in use."""
    statm, page = Path("/proc/self/statm"), os.sysconf("SC_PAGE_SIZE")
    found: dict[str, Any] = {"host": lambda: int(statm.read_text().split()[1]) * page}
    if device != "cuda":
        return found
    with get_gpu(0):
        pid = listed_pid()
    if pid is None:
        free = get_gpu(0).free_memory()
        return found | {"gpu_added_by_all_processes": lambda: free - get_gpu(0).free_memory()}
    return found | {"gpu": lambda: listed_mib().get(pid, np.nan) * 2**20}


def memory(options: argparse.Namespace, read: Callable[[Any], Any], images: list[Any]) -> Any:
    """Print the megabytes in use as the pages go by, and return what the later ones have added."""
    gauges, rows = meters(options.device), []
    for pages in np.array_split(range(options.memory_pages), READINGS):
        start = time.perf_counter()
        for index in pages:
            read(images[index % len(images)])
        pace = {"page": int(pages[-1]) + 1, "ms": (time.perf_counter() - start) * 1e3 / len(pages)}
        rows.append({name: gauge() / 1e6 for name, gauge in gauges.items()})
        print(*(f"{name} {size:.0f}" for name, size in (pace | rows[-1]).items()), flush=True)
    return {name: round(rows[-1][name] - rows[SETTLING - 1][name], 1) for name in gauges}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("apps", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--app", default="paddleocr")
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--baseline-only", action="store_true")
    parser.add_argument("--processes", type=int, default=max(1, len(os.sched_getaffinity(0)) - 4))
    parser.add_argument("--pages", type=int, default=40)
    parser.add_argument("--size", type=int, nargs=2, metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--memory-pages", type=int, default=2000)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    page = module_of(options.apps, "pages").page
    images = [page(seed, options.size)[0] for seed in range(options.pages)]
    if options.baseline_only:
        baseline(options, images)
        return 0

    paddle2trt.install(precision="fp32", optimization_level=0, device=options.device)
    read = load_application(options.apps, options.app, options.corpus)
    plain = ThreadPoolExecutor(1).submit(baseline, options, images)
    read(page(*FIRST_PAGE)[0])
    testing.wait_for_engines()
    get_pool().close()  # or the GPU memory that idle workers give back could hide a leak
    print(*activation.summary_lines(activation.stats()), sep="\n", flush=True)
    before = original_calls()
    results = json.loads(json.dumps(list(map(read, images))))
    pairs = zip(results, plain.result(), strict=True)
    unequal = {seed: pair for seed, pair in enumerate(pairs) if pair[0] != pair[1]}
    row = {"pages": len(images), "items": sum(map(len, results)), "unequal_pages": list(unequal)}
    print(json.dumps(row | {"original_calls": original_calls() - before}), flush=True)
    for seed, (ours, theirs) in list(unequal.items())[:SHOWN]:
        print(f"page {seed}: {[one for one in ours if one not in theirs]}")
        print(f"  on Paddle: {[one for one in theirs if one not in ours]}", flush=True)
        if options.app == "paddleocr":
            explain(options, read, images[seed], theirs)
    growth = memory(options, read, images) if options.memory_pages >= READINGS else {}
    on_originals = original_calls() - before
    print(json.dumps({"growth_mb": growth, "original_calls": on_originals}))
    print(*activation.summary_lines(activation.stats()), sep="\n", flush=True)
    is_adapted = any(row["calls"]["adapter"] for row in activation.stats()) and not on_originals
    is_flat = all(size <= FLAT_MB for size in growth.values())
    return int(bool(unequal) or not is_adapted or not is_flat)


if __name__ == "__main__":
    sys.exit(main())
