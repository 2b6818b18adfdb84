"""What the run-time guards add to a call, in fp16.

Where the guards only scan inputs and outputs, both sides run the same engine. A model with watched
inner tensors is built a second time, without them.
"""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import interleaved, model_folder, tiled, wall_ms

import core
from paddle2trt_runtime.execution.pipeline import Pipeline
from paddle2trt_runtime.format import artifact
from paddle2trt_runtime.format.guards import WATCHED
from paddle2trt_runtime.format.model import Model
from paddle2trt_runtime.gpu.arrays import DeviceArray
from paddle2trt_runtime.gpu.cuda import get_gpu

# The shape of each model's first input. Other inputs are those of its first sample.
SHAPES = {
    "PP-OCRv4_det_trained": (1, 3, 960, 960),
    "PP-OCRv4_rec_trained": (6, 3, 48, 960),
    "PP-LCNet_x1_0_doc_ori": (1, 3, 224, 224),
    "ShuffleNetV2": (16, 3, 224, 224),
    "ResNet50": (1, 3, 224, 224),
    "ERNIE_4L": None,
    "PP-DocLayout_plus-L": None,
}


def make_feeds(name: str) -> dict[str, Any]:
    feeds = dict(np.load(model_folder(name) / "sample0.npz"))
    if shape := SHAPES[name]:
        key, data = next(iter(feeds.items()))
        feeds[key] = tiled(data, shape)
    return feeds


def watches(model: Model) -> int:
    return sum(port.name.startswith(WATCHED) for port in model.steps[0].outputs)


def build(name: str, level: int | None, folder: Path) -> None:
    shapes = {key: (data.shape,) * 3 for key, data in make_feeds(name).items()}
    options = {"shapes": shapes, "precision": "fp16", "optimization_level": level, "cache": False}
    guarded = core.compile(model_folder(name), **options)
    if watches(guarded.model):
        bare = replace(guarded.source.with_options(guards=False), samples=None).model()
        artifact.write(bare, folder / f"{name}.unguarded.p2trt")
    guarded.save(folder / f"{name}.p2trt")


def measure(name: str, folder: Path) -> dict[str, Any]:
    guarded = core.load(folder / f"{name}.p2trt")
    model = guarded.model
    if watches(model):
        bare = core.load(folder / f"{name}.unguarded.p2trt")
    else:
        stripped = replace(model, steps=[replace(step, guards=[]) for step in model.steps])
        bare = core.Compiled(stripped, Pipeline(stripped, 0))
    host = make_feeds(name)
    device = {key: DeviceArray.upload(get_gpu(0), data) for key, data in host.items()}
    row = {"model": name, "guards": len(model.steps[0].guards), "watched": watches(model)}
    for kind, feeds in (("numpy", host), ("device", device)):
        sides = {"guarded": guarded, "unguarded": bare}
        calls = {k: partial(m.run, feeds, on_device=feeds is device) for k, m in sides.items()}
        ms = interleaved({key: wall_ms(call, 20) for key, call in calls.items()}, 15)
        row[kind] = {"ms": ms, "percent": round(100 * (ms["guarded"] / ms["unguarded"] - 1), 1)}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["build", "time"])
    parser.add_argument("folder", type=Path, help="where the built models are kept")
    parser.add_argument("models", nargs="+", choices=SHAPES)
    parser.add_argument("--optimization-level", type=int)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    for name in given.models:
        if given.action == "build":
            build(name, given.optimization_level, given.folder)
        else:
            print(json.dumps(measure(name, given.folder)), flush=True)


if __name__ == "__main__":
    main()
