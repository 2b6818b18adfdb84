"""What the cases of paths.py are written with: a job, its models, floors, and the registry."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle.static import InputSpec

import core

WIDTH, LAYERS = 1024, 6  # 24 MiB of weights at scale 1
CALLS = 100
Work = Callable[[], object]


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


def command(*words: str) -> Work:
    return partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)


def repeated(call: Work) -> Work:
    for _ in range(8):  # so that a CUDA graph is captured
        call()
    return lambda: [call() and None for _ in range(CALLS)]


class Case(NamedTuple):
    varies: str
    floor: str
    prepare: Callable[[Job], tuple[Work, Work]]  # gives the path and its floor
    needs_gpu: bool


CASES: dict[str, Case] = {}


def case(varies: str, floor: str, needs_gpu: bool = False) -> Callable[[Any], None]:
    def register(prepare: Callable[[Job], tuple[Work, Work]]) -> None:
        CASES[prepare.__name__] = Case(varies, floor, prepare, needs_gpu)

    return register
