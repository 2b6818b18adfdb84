"""The cases of call_paths.py that load, refit and serve. At scale 10, the model is ResNet50."""

from __future__ import annotations

import os
import shutil
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import triton_server
from call_cases import on_paddle
from call_trials import Bench, InNewProcesses, Once, OnServer, Trial, case
from common import corpus_shapes, model_folder
from path_cases import WIDTH, feeds, perceptron

import core
import paddle2trt
from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.loader.model_files import change_weights
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.gpu.cuda import get_gpu
from paddle2trt_runtime.gpu.libraries import bindings_for, installed

DRIFT = 0.05  # of each weight, as after fine-tuning
CLIENTS, REQUESTS, INSTANCES = 6, 1200, 4
DOING_NOTHING = """
import numpy, triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        result = numpy.zeros({shape}, "float32")
        return [triton.InferenceResponse([triton.Tensor({name!r}, result)]) for _ in requests]
"""


def source(bench: Bench, scale: int) -> tuple[Path, dict[str, Any]]:
    """Return a model, and the options to compile it with. The small one has 8 MiB of weights."""
    options = bench.options | {"precision": "fp16", "refittable": True, "check": True}
    if scale > 1:
        return model_folder("ResNet50"), options | {"shapes": corpus_shapes("ResNet50")}
    folder = bench.saved("small", perceptron(WIDTH, 2), x=[None, WIDTH])
    return folder, options | {"shapes": {"x": [(rows, WIDTH) for rows in (1, 8, 16)]}}


def files(bench: Bench, scale: int) -> tuple[Path, Path]:
    """Return the model as `save` writes it, and its engine alone."""
    folder, options = source(bench, scale)
    saved, engine = (bench.folder / f"{folder.name}{suffix}" for suffix in (".p2trt", ".engine"))
    with core.compile(folder, **options) as model:
        model.save(saved)
        engine.write_bytes(model.model.steps[0].blob)
    return saved, engine


def deserialize(engine: Path) -> object:
    with get_gpu(0):
        return bindings_for(installed()[0]).deserialize(engine.read_bytes(), 0)


def against_deserializing(bench: Bench, scale: int, ours: Any, engine: Path) -> Trial:
    sides = {"ours": ours, "reading and deserializing": partial(deserialize, engine)}
    return InNewProcesses(bench, source(bench, scale)[0].name, sides)


@case
def cache_hit(bench: Bench, scale: int) -> Trial:
    (folder, options), (_, engine) = source(bench, scale), files(bench, scale)
    return against_deserializing(bench, scale, partial(core.compile, folder, **options), engine)


@case
def load(bench: Bench, scale: int) -> Trial:
    saved, engine = files(bench, scale)
    return against_deserializing(bench, scale, partial(core.load, saved), engine)


def retrain(folder: Path, target: Path) -> Path:
    random = np.random.default_rng(0)

    def drifted(data: Array) -> Array:
        if data.dtype.kind != "f" or data.ndim < 2:
            return data
        return (data * random.normal(1, DRIFT, data.shape)).astype(data.dtype)

    weights = shutil.copytree(folder, target, dirs_exist_ok=True) / "inference.pdiparams"
    weights.write_bytes(change_weights(weights.read_bytes(), drifted))
    return target


@case
def refit(bench: Bench, scale: int) -> Trial:
    """Its set-up starts the process's first builder, which takes many seconds."""
    folder, options = source(bench, scale)
    model, retrained = (
        core.compile(folder, **options),
        retrain(folder, bench.folder / f"new-{scale}"),
    )
    with Backend.choose(None, "cuda", 0).builder():
        pass
    x = feeds(*model.inputs[0]["range"][1])["x"]
    sides = {
        "ours": partial(model.refit, retrained, check=True),
        "unchecked": partial(model.refit, folder, check=False),
        "Paddle's load and run": lambda: on_paddle(retrained, x)(),
    }
    return Once(folder.name, sides)


@cache
def served(bench: Bench) -> tuple[core.Compiled, int]:
    """Return ResNet50, and the port of a server that has it, and a model that does nothing."""
    folder, options = source(bench, 10)
    model, repository = core.compile(folder, **options), bench.folder / "triton"
    exported = repository / "one"
    if not exported.exists():
        paddle2trt.export_triton(model, repository, exported.name, backend="python", batching=True)
    config = (exported / "config.pbtxt").read_text()
    for name, count in (("several", INSTANCES), ("nothing", 1)):
        copy = shutil.copytree(exported, repository / name, dirs_exist_ok=True)
        named = config.replace('"one"', f'"{name}"')
        (copy / "config.pbtxt").write_text(f"{named}instance_group {{ count: {count} }}\n")
    (output,) = model.outputs
    script = DOING_NOTHING.format(shape=[1, *output["shape"][1:]], name=output["name"])
    (repository / "nothing/1/model.py").write_text(script)
    environment, log = Path(os.environ["PADDLE2TRT_TRITON"]), bench.folder / "triton.log"
    return model, bench.stack.enter_context(triton_server.running(environment, repository, log))


@case
def triton(bench: Bench, scale: int) -> Trial:
    """Each client sends one image at a time. One process runs batches as large as they allow."""
    (model, port), clients = served(bench), CLIENTS * scale
    largest, *image = model.inputs[0]["range"][2]
    batch = feeds(min(clients, largest), *image)["x"]
    row, calls = batch[:1], REQUESTS // len(batch)
    send = partial(triton_server.send, port, x=row, clients=clients)
    for name in ("one", "several", "nothing"):
        answer = send(name, requests=REQUESTS // 4)
        if name != "nothing":
            np.testing.assert_allclose(answer, model(row)[0].ravel(), rtol=0.05, atol=1e-3)
    for _ in range(8):  # so that it has a CUDA graph
        model(batch), model(row)
    sides = {
        "ours": partial(send, "one", requests=REQUESTS),
        "one process": lambda: [model(batch) and None for _ in range(calls)],
        "one process, unbatched": lambda: [model(row) and None for _ in range(REQUESTS)],
        f"{INSTANCES} instances": partial(send, "several", requests=REQUESTS),
        "a model that does nothing": partial(send, "nothing", requests=REQUESTS),
    }
    return OnServer(f"a request, of {clients} clients", sides, REQUESTS)
