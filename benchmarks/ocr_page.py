"""A page through examples/ocr, against RapidOCR's own pipeline on plain engines of its models.

It needs rapidocr-paddle 1.4.5. PAGES is a Python file with `page(seed)`, which gives an image and
its lines, and `accuracy(read, truth)`. With --threads, it
only prints the speed of examples/ocr on new pages, from one thread and from several.
"""

from __future__ import annotations

import argparse
import json
import runpy
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from common import interleaved, model_folder

import core

MODELS = ("PP-OCRv4_det_trained", "PP-OCR_cls_trained", "PP-OCRv4_rec_trained")
RANGES = (
    ((1, 3, 64, 64), (1, 3, 1664, 1280), (1, 3, 2560, 2560)),
    ((1, 3, 48, 192), (6, 3, 48, 192), (6, 3, 48, 192)),
    ((1, 3, 48, 320), (6, 3, 48, 960), (6, 3, 48, 3200)),
)
Read = Callable[[Any], list[str]]


def ours(options: dict[str, Any]) -> Read:
    reader = runpy.run_path(str(Path(__file__).parents[1] / "examples/ocr/ocr.py"))["Reader"]
    read = reader(*map(model_folder, MODELS), **options)
    return lambda image: [line.text for line in read(image)]


def peer(options: dict[str, Any]) -> Read:
    from rapidocr_paddle import RapidOCR

    ocr = RapidOCR()
    ocr.text_det.infer, ocr.text_cls.infer, ocr.text_rec.session = (
        core.compile(model_folder(name), shapes={"x": shapes}, **options)
        for name, shapes in zip(MODELS, RANGES, strict=True)
    )
    return lambda image: [text for _, text, _ in ocr(image)[0] or []]


def measure(sides: dict[str, Read], source: dict[str, Any], count: int) -> dict[str, Any]:
    pages = list(map(source["page"], range(count)))
    accuracy = {  # which also warms both sides up
        name: statistics.mean(source["accuracy"](read(image), truth) for image, truth in pages)
        for name, read in sides.items()
    }

    def page_ms(read: Read) -> float:
        start = time.perf_counter()
        for image, _ in pages:
            read(image)
        return 1000 * (time.perf_counter() - start) / count

    ms = interleaved({name: lambda read=read: page_ms(read) for name, read in sides.items()}, 3)
    return {"pages": count, "ms": ms, "accuracy": accuracy}


def measure_threads(read: Read, source: dict[str, Any], count: int, threads: int) -> dict[str, Any]:
    pages = [source["page"](seed) for seed in range(32 + count)]
    images = [image for image, _ in pages]

    def page_ms(chosen: list[Any], workers: int = 1) -> float:
        with ThreadPoolExecutor(workers) as pool:
            start = time.perf_counter()
            list(pool.map(read, chosen))
            return round(1000 * (time.perf_counter() - start) / len(chosen), 2)

    ms = {f"pages {a + 1} to {b}": page_ms(images[a:b]) for a, b in ((0, 4), (4, 16), (16, 32))}
    ms["later pages"] = page_ms(images[32:])
    for name in ("first", "second", "third"):
        ms[f"{threads} threads, {name} round"] = page_ms(images * 2, threads)
    with ThreadPoolExecutor(threads) as pool:
        truths = (truth for _, truth in pages)
        accuracy = statistics.mean(map(source["accuracy"], pool.map(read, images), truths))
    return {"ms a page": ms, "accuracy": accuracy}


def main() -> None:
    sides = {"ours": ours, "peer": peer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", metavar="PAGES")
    parser.add_argument("--count", type=int, default=16)
    parser.add_argument("--level", type=int, default=0, help="the optimization level")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--build-only", choices=sides, help="put one side's engines in the cache")
    parser.add_argument("--threads", type=int, default=0)
    given = parser.parse_args()
    options = {"precision": "fp16", "optimization_level": given.level, "device": given.device}
    if given.build_only:
        sides[given.build_only](options)
        return
    if given.threads:
        source = runpy.run_path(given.pages)
        print(json.dumps(measure_threads(ours(options), source, given.count, given.threads)))
        return
    readers = {name: make(options) for name, make in sides.items()}
    facts = {"level": given.level} | measure(readers, runpy.run_path(given.pages), given.count)
    found = {"ocr_page_speedup": facts["ms"]["peer"] / facts["ms"]["ours"], "ocr_page": facts}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
