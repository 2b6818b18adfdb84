"""The cases of paths.py that load, plan, compile and check a model."""

from __future__ import annotations

import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.static import InputSpec
from path_cases import LAYERS, WIDTH, Job, Work, case, feeds, on_paddle, perceptron, reading

import core
from paddle2trt_runtime.fallback.pir import MAX_OPS


def traced(job: Job) -> tuple[Any, Any]:
    """Return the heavy model as a Program, old or new as Paddle's mode is, and its executor."""
    program, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(program, startup):
        x = paddle.static.data("x", [4, WIDTH])
        y = x
        for _ in range(LAYERS * job.scale):
            y = paddle.nn.Linear(WIDTH, WIDTH)(y)
    (executor := paddle.static.Executor(paddle.CPUPlace())).run(startup)
    paddle.static.save_inference_model(
        str(job.folder / "static" / "inference"), [x], [y], executor, program=program
    )
    return program, y


def old_files(job: Job) -> Path:
    paddle.enable_static()
    with paddle.pir_utils.OldIrGuard():
        traced(job)
    return job.folder / "static"


def checked(job: Job, model: Path, sample: dict[str, Any]) -> tuple[Work, Work]:
    return partial(job.compile, model, check=True), on_paddle(model, sample)


@case("weights", "reading the weights")
def plan(job: Job) -> tuple[Work, Work]:
    return partial(core.plan, model := job.heavy(), "8.x"), reading(model)


@case("weights", "reading the weights")
def plan_pdmodel(job: Job) -> tuple[Work, Work]:
    return partial(core.plan, model := old_files(job), "8.x"), reading(model)


@case("weights", "reading the weights")
def plan_paddle_1(job: Job) -> tuple[Work, Work]:
    model = old_files(job)
    (model / "inference.pdmodel").rename(model / "__model__")
    weights = (model / "inference.pdiparams").rename(model / "__params__")
    return partial(core.plan, model, "8.x"), reading(weights)


@case("weights", "reading the weights")
def plan_program(job: Job) -> tuple[Work, Work]:
    paddle.enable_static()
    program, result = traced(job)
    return partial(core.plan, program, "8.x", outputs=[result]), reading(job.folder / "static")


@case("weights", "`paddle.jit.save`")
def plan_layer(job: Job) -> tuple[Work, Work]:
    layer, spec = perceptron(WIDTH, LAYERS * job.scale), [InputSpec([4, WIDTH], "float32", "x")]
    return partial(core.plan, layer, "8.x", input_spec=spec), partial(job.saved, layer, [4, WIDTH])


@case("weights", "unpacking it")
def plan_archive(job: Job) -> tuple[Work, Work]:
    archive = shutil.make_archive(str(job.folder / "packed"), "tar", job.heavy())
    unpack = partial(shutil.unpack_archive, archive, job.folder / "unpacked")
    return partial(core.plan, archive, "8.x"), unpack


@case("ops", "Paddle's load and run")
def plan_ops(job: Job) -> tuple[Work, Work]:
    model = job.saved(perceptron(8, 100 * job.scale), [4, 8])
    return partial(core.plan, model, "8.x"), on_paddle(model, feeds(4, 8))


@case("ops", "reading the file")
def refusal(job: Job) -> tuple[Work, Work]:
    """Of a program that has more ops than the limit."""
    graph = job.saved(perceptron(8, 1), [4, 8]) / "inference.json"
    document = json.loads(graph.read_text())
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    ops += ops[-2:-1] * MAX_OPS * job.scale
    graph.write_text(json.dumps(document, separators=(",", ":")))

    def work() -> None:
        try:
            core.plan(graph, "8.x")
        except core.Error as error:
            if "the limit" in str(error):
                return
        raise AssertionError("the program was not refused for its size")

    return work, reading(graph)


@case("weights", "reading the weights")
def compile_unchecked(job: Job) -> tuple[Work, Work]:
    return partial(job.compile, model := job.heavy()), reading(model)


@case("weights", "Paddle's load and run")
def compile_checked(job: Job) -> tuple[Work, Work]:
    return checked(job, job.heavy(), feeds())


@case("weights", "Paddle's load and run")
def compile_and_drop(job: Job) -> tuple[Work, Work]:
    work, floor = checked(job, job.heavy(), feeds())
    return lambda: work() and None, floor


@case("rows", "Paddle's load and run")
def compile_rows(job: Job) -> tuple[Work, Work]:
    shape = [1024 * job.scale, WIDTH]
    return checked(job, job.saved(perceptron(WIDTH, 2), shape), feeds(*shape))


@case("ops", "Paddle's load and run")
def compile_transformer(job: Job) -> tuple[Work, Work]:
    block, shape = paddle.nn.TransformerEncoderLayer(128, 4, 512), [2, 32, 128]
    model = job.saved(paddle.nn.TransformerEncoder(block, 3 * job.scale), shape)
    return checked(job, model, feeds(*shape))


@case("nothing", "Paddle's load and run")
def compile_googlenet(job: Job) -> tuple[Work, Work]:
    shape = [1, 3, 224, 224]
    return checked(job, job.saved(paddle.vision.models.googlenet(), shape), feeds(*shape))


@case("engines", "the model as one engine")
def compile_engines(job: Job) -> tuple[Work, Work]:
    model = job.saved(perceptron(8, 10 * job.scale), [4, 8])
    whole = partial(job.compile, model, precision="fp16")
    return partial(whole, disable_ops=["tanh"]), whole


@case("samples", "Paddle's runs")
def check_samples(job: Job) -> tuple[Work, Work]:
    model, count = job.heavy(1), 10 * job.scale
    samples = [{"x": feeds()["x"] + index} for index in range(count)]
    return partial(job.compile, model, check=samples), on_paddle(model, feeds(), count)


@case("weights", "Paddle's load and run")
def verify(job: Job) -> tuple[Work, Work]:
    return partial(job.compile(model := job.heavy()).verify, feeds()), on_paddle(model, feeds())


@case("samples", "Paddle's runs")
def calibrate(job: Job) -> tuple[Work, Work]:
    model, count = job.heavy(1), 20 * job.scale
    work = partial(job.compile, model, precision="fp16", calibration=[feeds()] * count)
    return work, on_paddle(model, feeds(), count)


@case("rows", "Paddle's load and run")
def calibrate_googlenet(job: Job) -> tuple[Work, Work]:
    sample = feeds(*(shape := [2 * job.scale, 3, 224, 224]))
    model = job.saved(paddle.vision.models.googlenet(), shape)
    work = partial(job.compile, model, precision="fp16", calibration=sample)
    return work, on_paddle(model, sample)


@case("weights", "Paddle's load and run")
def refit(job: Job) -> tuple[Work, Work]:
    compiled = job.compile(model := job.heavy(), refittable=True)
    return partial(compiled.refit, model, check=True), on_paddle(model, feeds())


@case("weights", "`load` of the entry")
def cache_hit(job: Job) -> tuple[Work, Work]:
    (work := partial(job.compile, job.heavy(), cache=job.folder / "cache"))()
    return work, partial(core.load, next((job.folder / "cache").glob("*.p2trt")))


@case("weights", "reading the file")
def load(job: Job) -> tuple[Work, Work]:
    job.compile(job.heavy()).save(path := job.folder / "model.p2trt")
    return partial(core.load, path), reading(path)


@case("weights", "writing its bytes")
def save(job: Job) -> tuple[Work, Work]:
    (compiled := job.compile(job.heavy())).save(path := job.folder / "first.p2trt")
    plain = partial((job.folder / "plain").write_bytes, path.read_bytes())
    return partial(compiled.save, job.folder / "second.p2trt"), plain


@case("nothing", "Paddle's load and run", by_name=True)
def huge(job: Job) -> tuple[Work, Work]:
    """A checked compile of 2,560 MiB of weights, then `save`, `load` and a call."""
    layer, sample = perceptron(width := 4096, 40), feeds(4, 4096)
    wanted = layer(paddle.to_tensor(sample["x"])).numpy()
    model = job.saved(layer, [4, width])

    def work() -> None:
        job.compile(model, check=True).save(path := job.folder / "huge.p2trt")
        np.testing.assert_allclose(core.load(path).run(sample)[0], wanted, atol=1e-3)

    return work, on_paddle(model, sample)
