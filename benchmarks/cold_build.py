"""Building one side of the comparison with the ONNX route, in a process of its own.

TensorRT keeps the kernels that it has compiled, so a second build in one process is not cold.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import peer
from common import model_folder, no_compiled_kernels

import core
from paddle2trt_compiler.builder.backend import Backend

# The production shape. One profile serves that batch and batch 1, and is tuned for the former.
MODELS = {
    "ResNet50": (32, 3, 224, 224),
    "ShuffleNetV2": (32, 3, 224, 224),
    "MobileNetV3_small": (16, 3, 224, 224),  # more_models.py adds it to the corpus
    "PP-LCNet_x1_0_doc_ori": (16, 3, 224, 224),
    "PP-OCRv5_mobile_det": (4, 3, 736, 960),
    "PP-OCRv5_mobile_rec": (6, 3, 48, 320),
    "SegFormer_B0": (2, 3, 512, 1024),
    "ViT_small": (8, 3, 224, 224),  # and this one
    "ERNIE_4L": (8, 128),
}


def batches(name: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return (1, *MODELS[name][1:]), MODELS[name]


def engine_path(folder: Path, name: str, side: str) -> Path:
    return folder / f"{name}-{side}.{'engine' if side == 'peer' else 'p2trt'}"


def facts_path(folder: Path, name: str, side: str) -> Path:
    return folder / f"{name}-{side}.json"


def build_missing(folder: Path, names: Iterable[str], sides: Sequence[str]) -> None:
    """Build, all at the same time, the engines that `folder` lacks."""
    jobs = [(n, side) for n in names for side in sides if not facts_path(folder, n, side).exists()]
    command = [sys.executable, __file__, str(folder)]
    processes = [subprocess.Popen([*command, *job]) for job in jobs]
    failed = [job for job, process in zip(jobs, processes, strict=True) if process.wait()]
    if failed:
        raise SystemExit(f"These builds failed: {failed}")


def build(name: str, side: str, target: Path) -> dict[str, Any]:
    """Write the engine and return its time, which leaves out imports and starting the builder.

    The side is "peer", "ours", or "hot", which is ours with both batches as hot shapes.
    """
    model, hot = model_folder(name), batches(name)
    inputs = list(np.load(model / "sample0.npz"))
    shapes = dict.fromkeys(inputs, (*hot, hot[1]))
    backend = Backend.choose(None, "cuda", 0)
    if side != "peer":
        import paddle  # noqa: F401

        with backend.builder():
            start = time.perf_counter()
        hot_shapes = dict.fromkeys(inputs, hot) if side == "hot" else None
        options: dict[str, Any] = {"precision": "fp16", "cache": False, "check": False}
        core.compile(model, shapes=shapes, hot_shapes=hot_shapes, **options).save(target)
        return {"seconds": time.perf_counter() - start}
    with tempfile.TemporaryDirectory() as scratch, backend.builder() as (adapter, builder):
        try:
            start = time.perf_counter()
            peer.export(model, path := Path(scratch, "model.onnx"))
            target.write_bytes(peer.build(adapter, builder, path, shapes))
        except peer.CannotConvertError as error:
            return {"error": str(error)}
    return {"seconds": time.perf_counter() - start}


def main(folder: str, name: str, side: str) -> None:
    with no_compiled_kernels():
        facts = build(name, side, engine_path(Path(folder), name, side))
    facts_path(Path(folder), name, side).write_text(json.dumps(facts))


if __name__ == "__main__":
    main(*sys.argv[1:])
