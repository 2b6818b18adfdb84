"""Large weights are held once, given back, and safe from changes to the user's files."""

import gc
import json
import shutil
import tempfile
import tracemalloc
from contextlib import contextmanager

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

import core
from paddle2trt_compiler import memory
from paddle2trt_compiler.frontend.load import load
from paddle2trt_compiler.loader import spilled
from paddle2trt_runtime.fallback.pir import MAX_OPS

X = np.random.default_rng(0).standard_normal((2, 1023), "float32")
OPTIONS = {"device": "reference", "cache": False}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A model with 20 MiB of weights, and its result."""
    folder = tmp_path_factory.mktemp("heavy")
    layer = paddle.nn.Sequential(*(paddle.nn.Linear(1023, 1023) for _ in range(5)))
    wanted = layer(paddle.to_tensor(X)).numpy()
    paddle.jit.save(layer, str(folder / "model"), [InputSpec(X.shape, "float32", "x")])
    return folder, wanted


@pytest.fixture
def weights(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "copy") / "model.pdiparams"


@contextmanager
def tracing():
    """Give a function that returns the bytes held and their peak. Nothing collects by chance."""
    gc.disable()
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("change", ["overwrite", "truncate"])
def test_a_loaded_model_outlives_its_file(rtx, original, weights, change, has_room, monkeypatch):
    with monkeypatch.context() as patch:
        if not has_room:
            patch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "wb"))  # noqa: SIM115
        compiled = core.compile(weights.parent, "8.x", check=False, **OPTIONS)
        baseline = load(weights.parent).baseline
    with weights.open("r+b") as file:
        file.write(bytes(weights.stat().st_size)) if change == "overwrite" else file.truncate()
    for (result,) in (compiled(X), baseline.run({"x": X})):
        np.testing.assert_allclose(result, original[1], atol=1e-4)


def test_a_large_checkpoint_is_recognized(weights):
    paddle.save({"w": paddle.zeros([5 << 20])}, str(weights))
    with pytest.raises(core.Error, match="checkpoint"):
        core.plan(weights.parent)


def test_loading_holds_the_weights_once(weights):
    with tracing() as usage:
        load(weights.parent)
        assert usage()[1] < 1.3 * weights.stat().st_size


def test_a_checked_compile_gives_its_memory_back(rtx, weights, monkeypatch):
    monkeypatch.setattr(memory, "WORTH_A_COLLECTION", -np.inf)
    core.compile(weights.parent, "8.x", check=True, **OPTIONS)  # for what it imports
    with tracing() as usage:
        core.compile(weights.parent, "8.x", check=True, **OPTIONS)
        held, peak = np.divide(usage(), weights.stat().st_size)
    assert held < 0.5 and peak < 6


def test_too_many_ops_are_refused_unread(weights):
    document = json.loads((graph := weights.with_suffix(".json")).read_text())
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    ops += [{"#": "1.relu", "I": [{"%": 1}]}] * 2 * MAX_OPS
    graph.write_text(json.dumps(document))
    with tracing() as usage:
        with pytest.raises(core.Error, match="the limit is 200,000"):
            core.plan(graph)
        assert usage()[1] < graph.stat().st_size / 2


def test_a_baseline_that_has_run_holds_no_weights(original, weights, monkeypatch):
    monkeypatch.setattr(spilled, "IN_MEMORY", 4096)
    with tracing() as usage:
        baseline = load(weights.parent).baseline
        results = [baseline.run({"x": X})[0] for _ in range(2)]
        held, _ = usage()
    np.testing.assert_allclose(results, [original[1]] * 2, atol=1e-4)
    assert held < weights.stat().st_size / 2
