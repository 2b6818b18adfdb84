"""What a worker makes of a job: its memory, its precision, and models that are out of the usual."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import paddle
import pytest

import paddle2trt
from paddle2trt.tiering import history
from paddle2trt.tiering.engine_store import EngineStore
from paddle2trt.tiering.pool.messages import Job
from paddle2trt.tiering.worker import building
from paddle2trt_compiler.baseline.pir_program import StaticProgram
from paddle2trt_compiler.compiler import Compiler
from paddle2trt_compiler.loader.load import LoadOptions, load_model
from paddle2trt_compiler.options import Options

pytestmark = [pytest.mark.usefixtures("rtx"), pytest.mark.filterwarnings("error:paddle2trt")]

X = np.random.default_rng(0).standard_normal((2, 4), "float32")
SMAPS = Path("/proc/self/smaps")


def jit(model, **options):
    return paddle2trt.jit(model, device="reference", **{"optimization_level": 0} | options)


def test_builders_share_the_free_memory_unless_the_application_sets_a_limit(saved, monkeypatch):
    source, settings = load_model(saved()[0], LoadOptions(), as_files=True), []
    build = Compiler.build
    monkeypatch.setattr(Compiler, "build", lambda c: settings.append(c.compilation) or build(c))

    def compiled(free, builders=1, **more):
        monkeypatch.setattr(building, "_free_memory", lambda _: free)
        options, calls = (
            Options(device="reference", cache=False, **more),
            history.ShapeHistory(False),
        )
        calls.record(signature := history.signature_of({"x": X}), {"x": X})
        store = EngineStore(source, options)
        job = Job(source, options, b"", 0, {signature: 1}, calls.samples, None, 0, store)
        building.build(replace(job, builders=builders))
        return settings[-1].options.workspace_mb, settings[-1].ports[0].shapes[2][0]

    assert compiled(8 << 30) == (4096, 16)
    assert compiled(8 << 30, builders=4) == (1024, 16)
    assert compiled(8 << 30, builders=4, workspace_mb=3000) == (3000, 16)
    assert compiled(None) == (None, 16)
    assert 2 < compiled(4 * 400)[1] < 16  # a row takes 48 bytes: the input, and two results


def test_auto_chooses_on_the_recorded_calls(saved):
    folder, layer = saved()
    model = jit(folder, precision="auto", optimization_level=1)
    model(X * 0)
    assert model.wait(120) and "not blank" in model.stats["reason"]
    model(X)
    assert model.wait(120)
    np.testing.assert_allclose(model(X)[0], layer(paddle.to_tensor(X)).numpy(), atol=1e-2)
    stats = model.stats
    assert (stats["tier"], stats["precision"], stats["calls"]["tensorrt"]) == ("tuned", "fp16", 1)
    assert "within" in stats["engines"][0]["precision_reason"]


def test_auto_chooses_on_every_recorded_call(saved, monkeypatch):
    monkeypatch.setattr(building, "SAMPLE_ELEMENTS", 0)
    source = load_model(saved()[0], LoadOptions(), as_files=True)
    options = Options(device="reference", cache=False, precision="auto", optimization_level=0)
    calls, checked, build = history.ShapeHistory(True), [], Compiler.build
    for x in (X, np.tile(X, (2, 1)) / 2, np.tile(X, (3, 1)) * 2):
        calls.count(signature := history.signature_of({"x": x}))
        calls.record(signature, {"x": x})
    monkeypatch.setattr(Compiler, "build", lambda c: checked.append(c.samples) or build(c))
    store = EngineStore(source, options)
    building.build(Job(source, options, b"", 0, calls.counts(), calls.samples, None, 0, store))
    assert sorted(len(feeds["x"]) for feeds in checked[0]) == [2, 4, 6]


def test_paddle_runs_a_recorded_call_once_though_the_model_has_parts(saved, monkeypatch):
    spec = [paddle.static.InputSpec([None, 4], name="x")]
    loading = LoadOptions(input_spec=spec, before=paddle.exp, after=paddle.sin)
    source = load_model(saved()[0], loading, as_files=True).without_layers()
    options, calls = Options(device="reference", cache=False), history.ShapeHistory(False)
    calls.record(signature := history.signature_of({"x": X}), {"x": X})
    seen, run = [], StaticProgram.run

    def watched(program, feeds, *rest):
        seen.extend(feeds.values())
        return run(program, feeds, *rest)

    monkeypatch.setattr(StaticProgram, "run", watched)
    store = EngineStore(source, options)
    building.build(Job(source, options, b"", 0, {signature: 1}, calls.samples, None, 0, store))
    assert sum(np.array_equal(data, X) for data in seen) == 1


def test_auto_keeps_fp32_where_fp16_is_wrong(saved):
    model = jit(saved(lambda y: (y * 3000).sin())[0], precision="auto")
    (first,) = model(X)
    assert model.wait(120) and model.stats["precision"] in ("tf32", "fp32")
    np.testing.assert_allclose(model(X)[0], first, atol=1e-2)
    assert model.stats["calls"] == {"paddle": 1, "tensorrt": 1}


def test_a_model_that_draws_noise_gets_engines_for_the_rest(saved):
    folder, layer = saved(lambda y: (y + paddle.randn(paddle.shape(y)) / 100).tanh())
    model = jit(folder)
    model(X)
    assert model.wait(120)
    (first,), (second,) = model(X), model(X)
    assert model.stats["calls"] == {"paddle": 1, "tensorrt": 2} and (first != second).any()
    plain = layer.linear(paddle.to_tensor(X)).tanh().numpy()
    np.testing.assert_allclose(first, plain, atol=0.06)


def test_a_file_gets_engines_for_other_sizes_than_it_declares(tmp_path):
    layer, spec = paddle.nn.Conv2D(3, 2, 3), [paddle.static.InputSpec([None, 3, 8, 8], name="x")]
    paddle.jit.save(layer, str(tmp_path / "inference"), input_spec=spec)
    model, rng = jit(tmp_path, optimization_level=1), np.random.default_rng(0)
    model(rng.standard_normal((1, 3, 12, 16), "float32"))
    assert model.wait(120)
    x = rng.standard_normal((2, 3, 16, 24), "float32")
    np.testing.assert_allclose(model(x)[0], layer(paddle.to_tensor(x)).numpy(), atol=1e-5)
    assert (model.stats["tier"], model.stats["calls"]) == ("tuned", {"paddle": 1, "tensorrt": 1})


def test_the_application_keeps_neither_the_files_weights_nor_a_serialized_engine(tmp_path):
    def resident_bytes_of_copies():
        blocks = re.findall(r"\(deleted\)\n(?:.*\n)*?Rss: +(\d+)", SMAPS.read_text())
        return sum(map(int, blocks)) << 10

    layer, spec = paddle.nn.Linear(2048, 2048), [paddle.static.InputSpec([None, 2048], name="x")]
    paddle.jit.save(layer, str(tmp_path / "inference"), input_spec=spec)
    before, x = resident_bytes_of_copies(), np.tile(X, 512)
    model = jit(tmp_path)
    (tmp_path / "inference.pdiparams").write_bytes(b"")
    model(x)
    assert model.wait(120)
    np.testing.assert_allclose(model(x)[0], layer(paddle.to_tensor(x)).numpy(), atol=1e-4)
    (part,), (engine,) = model.dispatcher.source.saved_parts, model.dispatcher.engines.loaded
    assert not isinstance(part.files.weights[""], bytes) and not engine.pipeline.model.steps[0].blob
    assert resident_bytes_of_copies() - before < 1 << 20
