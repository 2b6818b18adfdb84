"""The cases of call_paths.py that call a loaded model. Each first checks its results."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import paddle
from bare import Bare
from call_trials import Bench, Trial, Work, case
from path_cases import WIDTH, feeds, perceptron

import core
from paddle2trt_runtime.execution.engine import Engine
from paddle2trt_runtime.gpu.arrays import DeviceArray
from paddle2trt_runtime.gpu.cuda import get_gpu

ROWS, ITERATIONS, BOXES, CLASSES = 256, 20, 840, 20
ON_PADDLE = "Paddle"


def assert_close(ours: list[Any], theirs: Any) -> None:
    for actual, expected in zip(ours, paddle.utils.flatten(theirs), strict=True):
        np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=1e-3, atol=1e-4)


def on_paddle(folder: Path, *inputs: Any) -> Work:
    layer = paddle.jit.load(str(folder / "inference"))
    layer.eval()
    return partial(layer, *map(paddle.to_tensor, inputs))


def dense(bench: Bench, scale: int, **options: Any) -> tuple[core.Compiled, dict[str, Any]]:
    """Return two dense layers, and their input of 1 MiB at scale 1."""
    shape = ROWS * scale, WIDTH
    folder = bench.saved("dense", perceptron(WIDTH, 2), x=[None, WIDTH])
    return bench.compile(folder, shapes={"x": shape}, **options), feeds(*shape)


def replaying(model: core.Compiled, sample: dict[str, Any]) -> Bare:
    with get_gpu(0):
        bare = Bare(model.pipeline.steps[0].raw, sample)
        bare.capture()
    return bare


@case
def numpy_call(bench: Bench, scale: int) -> Trial:
    model, sample = dense(bench, scale)
    bare, name = replaying(model, sample), model.model.outputs[0]
    assert_close(model.run(sample), bare.outputs[name])
    (pinned := model.pinned("x", sample["x"].shape))[...] = sample["x"]
    sides = {
        "ours": partial(model.run, sample),
        "a bare engine": partial(bare, sample),
        "from a pinned array": partial(model, pinned),
    }
    return Trial(f"{scale} MiB", sides)


@case
def device_call(bench: Bench, scale: int) -> Trial:
    model, sample = dense(bench, scale)
    bare, on_gpu = replaying(model, sample), {"x": DeviceArray.upload(get_gpu(0), sample["x"])}
    ours = partial(model.run, on_gpu, on_device=True)
    assert_close(ours(), bare.outputs[model.model.outputs[0]])
    array = on_gpu["x"]
    foreign = SimpleNamespace(
        __dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__
    )
    assert_close(model(foreign), ours())
    sides = {
        "ours": ours,
        "a bare graph": lambda: (bare.launch(), bare.wait()),
        "through DLPack": partial(model.run, {"x": foreign}, on_device=True),
    }
    return Trial(f"{scale} MiB", sides)


def normalize(x: Any) -> Any:
    return (x.cast("float32") - 127.5) / 64


def best(scores: Any) -> Any:
    return scores.max(1)


@case
def before_after(bench: Bench, scale: int) -> Trial:
    plain, sample = dense(bench, scale)
    spec = [paddle.static.InputSpec([None, WIDTH], "uint8", "x")]
    fused, _ = dense(bench, scale, before=normalize, after=best, input_spec=spec)
    x = np.random.default_rng(0).integers(256, size=sample["x"].shape, dtype="uint8")

    def in_numpy() -> Any:
        return best(plain((x.astype("float32") - 127.5) / 64)[0])

    assert_close(fused(x), in_numpy())
    return Trial(f"{len(x)} rows", {"ours": partial(fused, x), "both in NumPy": in_numpy})


@case
def steps_on_paddle(bench: Bench, scale: int) -> Trial:
    (whole, sample), (split, _) = dense(bench, scale), dense(bench, scale, disable_ops=["tanh"])
    assert_close(split.run(sample), whole.run(sample))
    x = paddle.to_tensor(sample["x"])
    sides = {
        "ours": partial(split.run, sample),
        "one engine": partial(whole.run, sample),
        "it and Paddle's two ops": lambda: (whole.run(sample), x.tanh(), x.tanh()),
    }
    return Trial(f"{scale} MiB", sides)


class Countdown(paddle.nn.Layer):
    """Appends its last row less 1, until that starts with 0."""

    def forward(self, x: Any) -> Any:
        def body(x: Any) -> list[Any]:
            return [paddle.concat([x, x[-1:] - 1])]

        return paddle.static.nn.while_loop(lambda x: x[-1, 0] > 0, body, [x])[0]


@case
def driven_loop(bench: Bench, scale: int) -> Trial:
    """The floor only sets each iteration's shape, enqueues the engine, and waits for it."""
    count, folder = ITERATIONS * scale, bench.saved("countdown", Countdown(), x=[None, WIDTH])
    model = bench.compile(folder, shapes={"x": (1, WIDTH)}, fallback=False, max_size=256)
    ours = partial(model, x := np.full((1, WIDTH), count, "float32"))
    assert_close(ours(), (paddles := on_paddle(folder, x))())
    (engine,) = (one for one in model.pipeline.steps if isinstance(one, Engine) and one.step.loop)
    largest = {p.name: np.zeros(p.shapes[2], p.dtype) for p in engine.step.inputs}
    (state,) = (name for name, data in largest.items() if data.ndim == 2)
    with get_gpu(0):
        bare = Bare(engine.raw, largest, on_host=engine.on_host)

    def iterate() -> None:
        for rows in range(1, count + 1):
            bare.context.set_input_shape(state, (rows, WIDTH))
            bare.launch()
            bare.wait()

    sides = {"ours": ours, "its engine": iterate, ON_PADDLE: paddles}
    return Trial(f"one of {count} iterations", sides, count)


class Suppression(paddle.nn.Layer):
    def forward(self, boxes: Any, scores: Any) -> Any:
        settings = 0.3, 1000, 100, 0.5, True, 1.0, -1
        return paddle._C_ops.multiclass_nms3(boxes, scores, None, *settings)[0]


@case
def nms(bench: Bench, scale: int) -> Trial:
    count, random = BOXES * scale, np.random.default_rng(0)
    shapes = {"boxes": [1, count, 4], "scores": [1, CLASSES, count]}
    folder = bench.saved(f"nms-{count}", Suppression(), **shapes)
    corners, sizes = random.random((2, 1, count, 2), "float32")
    boxes = np.concatenate([corners, corners + sizes / 4], -1)
    scores = random.permutation(np.linspace(0, 1, CLASSES * count, dtype="float32")) ** 20
    inputs = boxes, scores.reshape(shapes["scores"])
    ours, paddles = (
        partial(bench.compile(folder, fallback=False), *inputs),
        on_paddle(folder, *inputs),
    )
    assert_close(ours(), paddles())
    return Trial(f"{count} boxes", {"ours": ours, ON_PADDLE: paddles})
