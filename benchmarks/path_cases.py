"""What the cases of paths.py are written with: a job, its models, floors, and the registry."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle.static import InputSpec
from resident import Memory, resident

import core

WIDTH, LAYERS = 1024, 6  # 24 MiB of weights at scale 1
Work = Callable[[], object]  # one that runs in another process returns its `Memory`


class Job:
    """The models and options of one measurement. `scale` multiplies whatever its path varies."""

    def __init__(self, folder: Path, scale: int, device: str) -> None:
        self.folder, self.scale = folder, scale
        self.version = "8.x" if device == "reference" else None
        self.options = {"device": device, "optimization_level": 0, "cache": False, "check": False}

    def compile(self, model: Any, **options: Any) -> core.Compiled:
        return core.compile(model, self.version, **self.options | options)

    def saved(self, layer: Any, shape: list[int], name: str = "model") -> Path:
        layer.eval()
        spec = [InputSpec(shape, "float32", "x")]
        paddle.jit.save(layer, str(self.folder / name / "inference"), spec)
        return self.folder / name

    def heavy(self, scale: int | None = None) -> Path:
        return self.saved(perceptron(WIDTH, LAYERS * (scale or self.scale)), [4, WIDTH])


def perceptron(width: int, layers: int) -> Any:
    pairs = ((paddle.nn.Linear(width, width), paddle.nn.Tanh()) for _ in range(layers))
    return paddle.nn.Sequential(*(layer for pair in pairs for layer in pair))


def feeds(*shape: int) -> dict[str, Any]:
    return {"x": np.random.default_rng(0).standard_normal(shape or (4, WIDTH), "float32")}


def reading(model: Path) -> Work:
    return (model / "inference.pdiparams" if model.is_dir() else model).read_bytes


def on_paddle(model: Path, sample: dict[str, Any], times: int = 1) -> Work:
    """Load the model in Paddle, and run it."""

    def work() -> None:
        layer = paddle.jit.load(str(model / "inference"))
        for _ in range(times):
            layer(paddle.to_tensor(sample["x"]))

    return work


def command(*words: object) -> Work:
    """Run Python. The work gives the peak of that process, and not of its children."""

    def work() -> Memory:
        peak = 0.0
        with tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen([sys.executable, *map(str, words)], stdout=log, stderr=log)
            while process.poll() is None:
                peak = max(peak, resident(process.pid).peak)
                time.sleep(0.004)
            if process.returncode:
                log.seek(0)
                sys.exit(log.read())
        return Memory(peak, 0)

    return work


class Case(NamedTuple):
    varies: str
    floor: str
    prepare: Callable[[Job], tuple[Work, Work]]  # gives the path and its floor
    by_name: bool  # it runs only if the command names it


CASES: dict[str, Case] = {}


def case(varies: str, floor: str, by_name: bool = False) -> Callable[[Any], None]:
    def register(prepare: Callable[[Job], tuple[Work, Work]]) -> None:
        CASES[prepare.__name__] = Case(varies, floor, prepare, by_name)

    return register
