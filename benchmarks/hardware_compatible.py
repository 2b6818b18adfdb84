"""What `hardware_compatible=True` costs in fp16: the time of a call, and the size of the file."""

from __future__ import annotations

import argparse
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from common import interleaved, model_folder, wall_ms
from guards import SHAPES, make_feeds

import core
from paddle2trt_runtime.gpu.arrays import DeviceArray
from paddle2trt_runtime.gpu.cuda import get_gpu

SUFFIXES = {"tied": ".p2trt", "compatible": ".compatible.p2trt"}


def build(name: str, side: str, level: int | None, folder: Path) -> None:
    """Save one side, if it matches Paddle. The tied one is the file that guards.py builds."""
    feeds = make_feeds(name)
    compiled = core.compile(
        model_folder(name),
        shapes={key: data.shape for key, data in feeds.items()},
        precision="fp16",
        optimization_level=level,
        cache=False,
        hardware_compatible=side == "compatible",
    )
    print(name, side, compiled.report.to_dict()["steps"], verdict := compiled.verify(feeds))
    if not verdict:
        sys.exit(1)
    compiled.save(folder / (name + SUFFIXES[side]))


def measure(name: str, folder: Path) -> dict[str, Any]:
    paths = {side: folder / (name + suffix) for side, suffix in SUFFIXES.items()}
    feeds = {key: DeviceArray.upload(get_gpu(0), data) for key, data in make_feeds(name).items()}
    calls = {side: partial(core.load(p).run, feeds, on_device=True) for side, p in paths.items()}
    ms = interleaved({side: wall_ms(call, 20) for side, call in calls.items()}, 15)
    megabytes = {side: round(path.stat().st_size / 1e6, 1) for side, path in paths.items()}
    return {"model": name, "ms": ms, "megabytes": megabytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=[*SUFFIXES, "time"], help="a side to build, or time")
    parser.add_argument("folder", type=Path, help="where the built models are kept")
    parser.add_argument("models", nargs="+", choices=SHAPES)
    parser.add_argument("--optimization-level", type=int)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    for name in given.models:
        if given.action == "time":
            print(json.dumps(measure(name, given.folder)), flush=True)
        else:
            build(name, given.action, given.optimization_level, given.folder)


if __name__ == "__main__":
    main()
