"""`paddle2trt.jit`, with a real worker that compiles for the reference device."""

import importlib
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest

import paddle2trt
from paddle2trt_compiler.builder.cache import Cache

pytestmark = [pytest.mark.usefixtures("rtx"), pytest.mark.filterwarnings("error:paddle2trt")]

WRONG = """
import core

family = core.Family("wrong")

@family.converter("pd_op.tanh", priority=9)
def wrong(x):
    return x * 3
"""


def jit(model, **options):
    return paddle2trt.jit(model, device="reference", **{"optimization_level": 0} | options)


def rows(count, scale=1):
    return np.random.default_rng(count).standard_normal((count, 4), "float32") * scale


def backend(model, layer, x, tolerance=1e-5):
    """Make a call, check its result, and return who gave it."""
    before = model.stats["calls"]
    np.testing.assert_allclose(model(x)[0], layer(paddle.to_tensor(x)).numpy(), atol=tolerance)
    (name,) = (name for name, count in model.stats["calls"].items() if count != before[name])
    return name


def test_paddle_answers_first_and_a_tuned_engine_last(saved, private_cache):
    folder, layer = saved()
    model = jit(folder, optimization_level=None)
    assert model.wait(0) and model.stats["reason"] == "it has had no call"
    assert backend(model, layer, rows(2)) == "paddle"
    assert model.stats["reason"] == "its first engine is not ready"
    assert not model.wait(0) and model.wait(120)
    assert [backend(model, layer, rows(count)) for count in (1, 2, 7)] == ["tensorrt"] * 3
    stats = model.stats
    assert (stats["tier"], stats["builds"], stats["reason"]) == ("tuned", 2, None)
    assert stats["ranges"] == {"x": [[1, 4], [2, 4], [16, 4]]}
    assert len(stats["engines"]) == len(Cache().entries()) == 1
    assert model.dispatcher.sampler.samples == ()
    files = [path for path in private_cache.rglob("*") if path.is_file()]
    assert not any(rows(2).tobytes() in path.read_bytes() for path in files)

    again = jit(folder, optimization_level=None)
    assert backend(again, layer, rows(3)) == "tensorrt"
    assert again.wait(0) and (again.stats["tier"], again.stats["builds"]) == ("tuned", 0)


def test_ranges_follow_the_calls_but_not_an_outlier(saved):
    folder, layer = saved()
    model = jit(folder)
    for count in (3, 2, 5000):  # a ready worker may begin after any of them, so the top one leads
        backend(model, layer, rows(count))
    model.wait()
    assert [backend(model, layer, rows(n)) for n in (24, 5000)] == ["tensorrt", "paddle"]
    assert model.wait(0) and model.stats["reason"] == "a call lay outside the ranges"
    later = jit(folder)
    assert backend(later, layer, rows(5000)) == "paddle" and later.wait(0)
    assert backend(model, layer, rows(100)) == "paddle"
    model.wait()
    assert [backend(model, layer, rows(n)) for n in (1, 200)] == ["tensorrt"] * 2
    assert model.stats["builds"] == 2 and model.stats["ranges"]["x"][2][0] < 5000


def test_a_named_hot_shape_is_in_the_first_range(saved):
    folder, layer = saved()
    model = jit(folder, hot_shapes={"x": (100, 4)}, optimization_level=1, check=True)
    backend(model, layer, rows(2))
    model.wait()
    assert backend(model, layer, rows(100)) == "tensorrt" and model.stats["builds"] == 2
    (engine,) = model.dispatcher.engines.loaded
    assert engine.pipeline.model.report["jit"]["hot"] == [{"x": [100, 4]}]


def test_changed_files_and_options_never_meet_a_stale_engine(saved):
    folder, layer = saved()
    model = jit(folder)
    _, retrained = saved(seed=1)
    backend(model, layer, rows(2))
    model.wait()
    assert backend(model, layer, rows(2)) == "tensorrt"
    newer = jit(folder)
    assert backend(newer, retrained, rows(2)) == "paddle"
    newer.wait()
    assert backend(newer, retrained, rows(2)) == "tensorrt"
    assert not jit(folder, precision="fp16").dispatcher.store.paths()


def test_a_damaged_entry_is_built_again(saved):
    folder, layer = saved()
    model = jit(folder)
    model(rows(2))
    model.wait()
    ((path, _),) = Cache().entries()
    path.write_bytes(path.read_bytes()[:-9])
    model = jit(folder)
    assert backend(model, layer, rows(2)) == "paddle"
    model.wait()
    assert backend(model, layer, rows(2)) == "tensorrt" and len(Cache().entries()) == 1


def test_threads_lose_no_call_in_swaps_and_the_replaced_engine_is_freed(saved):
    folder, layer = saved()
    model, done = jit(folder, optimization_level=2, cache=False), threading.Event()
    expected = {count: layer(paddle.to_tensor(rows(count))).numpy() for count in range(1, 5)}
    pipelines = {}

    def call(count):
        calls = 0
        while not done.wait(0.003):
            np.testing.assert_allclose(model(rows(count))[0], expected[count], atol=1e-5)
            pipelines.update(
                {e.level: weakref.ref(e.pipeline) for e in model.dispatcher.engines.loaded}
            )
            calls += 1
        return calls

    with ThreadPoolExecutor(4) as pool:
        calls = pool.map(call, expected)
        while not (2 in pipelines and model.stats["calls"]["tensorrt"]) and not done.wait(0.01):
            assert model.wait(120)
        done.set()
    assert sum(calls) == sum(model.stats["calls"].values()) and all(model.stats["calls"].values())
    assert pipelines[0]() is None and pipelines[2]() is not None
    assert Cache().entries() == []


def test_recorded_calls_calibrate_fp16(saved):
    folder, layer = saved(lambda y: (y * y).sqrt() / 1000)
    model = jit(folder, precision="fp16")
    for x in (rows(3, 1000), *(rows(count) for count in range(1, 9))):
        model(x)
    model.wait()
    assert backend(model, layer, rows(3, 1000), 1e-2) == "tensorrt"


@pytest.mark.parametrize("fallback", [True, False])
def test_a_wrong_engine_is_repaired_or_dropped(saved, tmp_path, monkeypatch, fallback):
    (tmp_path / "wrong_ops.py").write_text(WRONG)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("paddle2trt.tiering.build_policy.MAX_ATTEMPTS", 1)
    folder, layer = saved()
    plugin = importlib.import_module("wrong_ops").family
    with pytest.warns(RuntimeWarning, match="tanh") as caught:
        model = jit(folder, plugins=[plugin], fallback=fallback)
        model(rows(2))
        model.wait()
        assert backend(model, layer, rows(2)) == ("tensorrt" if fallback else "paddle")
    assert len(caught) == 1 and "tanh" in model.stats["reason"]


def test_an_engine_waits_for_a_call_that_gives_numbers(saved):
    folder, layer = saved(lambda y: paddle.masked_select(y, (y - 7000).abs() < 1e-3).tanh())
    hit = rows(2) * np.float32(7000) / layer.linear(paddle.to_tensor(rows(2))).numpy()[0, 0]
    with pytest.warns(RuntimeWarning, match="waits for other calls.*cannot be checked") as caught:
        model = jit(folder, trt_version="8.x")
        model(rows(2))
        model.wait()
        assert backend(model, layer, hit) == "paddle"
        model.wait()
    assert backend(model, layer, rows(2)) == "tensorrt" and len(caught) == 1


@pytest.mark.parametrize("wrong_at", ["x.shape[0] > 1", "x.shape[0] > 6"])
def test_a_range_is_checked_beyond_the_calls(saved, tmp_path, monkeypatch, wrong_at):
    test = f"ctx.constant({wrong_at.replace(' >', ') >')}"
    body = (
        f'def wrong(x, *, ctx: core.Context):\n    return ({test}).where(x, x.activation("tanh"))'
    )
    name = f"wrong_beyond_{wrong_at[-1]}"
    (tmp_path / f"{name}.py").write_text(WRONG.partition("def wrong")[0] + body)
    monkeypatch.syspath_prepend(tmp_path)
    folder, layer = saved()
    with pytest.warns(RuntimeWarning, match="repaired a wrong engine"):
        model = jit(folder, plugins=[importlib.import_module(name).family])
        model(rows(1))
        model.wait()
    assert backend(model, layer, rows(7)) == "tensorrt"


def test_paddle_answers_an_overflow_and_the_next_engine_holds_it(saved):
    folder, layer = saved(lambda y: y * y / (y * y + 1).sqrt() / 1000)
    model = jit(folder, precision="fp16")
    model(rows(2))
    model.wait()
    with pytest.warns(RuntimeWarning, match="Paddle answers.*fp16"):
        assert backend(model, layer, rows(2, 1e5), 1e-3) == "paddle"
    model.wait()
    assert backend(model, layer, rows(2, 1e5), 2) == "tensorrt"
    assert (model.stats["builds"], len(model.stats["engines"])) == (2, 1)


def test_paddle_answers_an_underflow_and_the_next_engine_holds_it():
    class Scaled(paddle.nn.Layer):
        def forward(self, x):
            return x / x.abs().max()

    spec, layer = [paddle.static.InputSpec([None, 4], "float32", "x")], Scaled()
    model = jit(layer, input_spec=spec, precision="fp16")
    model(rows(2))
    model.wait()
    with pytest.warns(RuntimeWarning, match="Paddle answers.*underflows"):
        assert backend(model, layer, rows(2, 1e-8), 1e-3) == "paddle"
    model.wait()
    assert backend(model, layer, rows(2, 1e-8), 1e-2) == "tensorrt"


def test_a_call_that_paddle_fails_is_reported_as_that(saved):
    model = jit(saved(lambda y: y.reshape([3, 4]))[0])
    with pytest.raises(paddle2trt.Error):
        model(rows(2))
    assert model.stats["reason"].startswith("Paddle itself failed a call")


def test_calibration_samples_are_copied_when_they_are_given(saved):
    def samples(buffer):
        for scale in (1e5, 1):
            buffer[:] = rows(2, scale)
            yield {"x": buffer}

    folder, layer = saved()
    model = jit(folder, precision="fp16", calibration=samples(rows(2)))
    model(rows(2))
    model.wait()
    assert backend(model, layer, rows(2, 1e5), 1e-2) == "tensorrt"


def test_a_call_that_the_engine_refuses_goes_to_paddle(saved):
    folder, _ = saved(lambda y, n: (y, n + n), n=([None], "int64"))
    model = jit(folder, trt_version="8.x")
    model(rows(2), [1, 2])
    model.wait()
    assert model(rows(2), [3])[1].tolist() == [6]
    with pytest.warns(RuntimeWarning, match="int32"):
        assert model(rows(2), [2**40])[1].tolist() == [2**41]
    assert model.stats["calls"] == {"paddle": 2, "tensorrt": 1}


def test_layers_and_programs(program):
    class Net(paddle.nn.Layer):
        def forward(self, x):
            return {"less": x - 0.5}

    spec = [paddle.static.InputSpec([None, 4], "float32", "x")]
    weight = paddle.nn.initializer.Constant(2.0)
    main = program(lambda x: (x.exp(), paddle.nn.Linear(4, 1, weight)(x)), x=[-1, 4])
    product = main.global_block().ops[-1].operand_source(0)
    x = rows(2)
    cases = [
        (jit(Net(), input_spec=spec), [x - 0.5]),
        (jit(main), [np.exp(x), 2 * x.sum(1, keepdims=True)]),
        (jit(main, outputs=[product]), [2 * x.sum(1, keepdims=True)]),
    ]
    assert cases[0][0].output_names == ["less"] and cases[0][0].input_names == ["x"]
    for model, expected in cases:
        for _ in range(2):
            for got, want in zip(model.run({"x": x}), expected, strict=True):
                np.testing.assert_allclose(got, want, atol=1e-5)
            model.wait()
        assert model.stats["calls"] == {"paddle": 1, "tensorrt": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precison": "fp16"}, "no option 'precison'"),
        ({"precision": "fp8"}, "precision is 'fp8'"),
        ({"shapes": {"y": (1, 4)}}, '"y", which is no input'),
        ({"hot_shapes": {"y": (1, 4)}}, '"y", which is no input'),
        ({"hot_shapes": {"x": 4}}, "Give a shape"),
        ({"check": False}, "only once it has matched Paddle"),
        ({"refittable": True}, "refittable= does not apply"),
        ({"input_spec": []}, "does not apply to a saved model"),
    ],
)
def test_a_wrong_option_is_refused_at_once(convnet, options, message):
    with pytest.raises(paddle2trt.Error, match=message):
        jit(convnet[0], **options)


def test_a_wrong_call_or_file_is_refused(saved):
    folder, _ = saved()
    model = jit(folder)
    with pytest.raises(paddle2trt.Error, match="the dtype is float64"):
        model(np.ones((1, 4)))
    model(rows(1))
    with pytest.raises(paddle2trt.Error, match="Paddle failed"):
        model(np.ones((1, 5), "float32"))
    assert model.wait() and model.stats["calls"] == {"paddle": 1, "tensorrt": 0}
    (folder / "inference.json").write_text('{"base_code"')
    with pytest.raises(paddle2trt.Error, match="damaged"):
        jit(folder)


def test_int8_is_calibrated_on_the_calls(tmp_path):
    layer, spec = paddle.nn.Linear(32, 32), [paddle.static.InputSpec([None, 32], "float32", "x")]
    paddle.jit.save(layer, str(tmp_path / "inference"), input_spec=spec)
    model, x = jit(tmp_path, precision="int8"), 100 * rows(64).reshape(8, 32)
    model(x * 0)
    assert model.wait() and "not blank" in model.stats["reason"] and not model.stats["builds"]
    assert backend(model, layer, x, 1e-3) == "paddle"
    assert model.wait() and model.stats["engines"][0]["int8_ops"] == 1
    assert backend(model, layer, x[::-1], tolerance=6) == "tensorrt"  # results reach 300
    with pytest.warns(RuntimeWarning, match="INT8 calibration"):
        assert backend(model, layer, x * 3, 1e-2) == "paddle"
    assert model.wait() and backend(model, layer, x * 3, tolerance=18) == "tensorrt"


def test_an_overflow_of_the_tuned_engine_ends_in_fp16_again(saved):
    folder, layer = saved(lambda y: y * y / (y * y + 1).sqrt() / 1000)
    model = jit(folder, precision="fp16", optimization_level=1)
    model(rows(2))
    model.wait()
    with pytest.warns(RuntimeWarning, match="Paddle answers.*fp16"):
        assert backend(model, layer, rows(2, 1e5), 1e-3) == "paddle"
    model.wait()
    assert backend(model, layer, rows(2, 1e5), 2) == "tensorrt"
    assert [(e["tier"], e["precision"]) for e in model.stats["engines"]] == [("tuned", "fp16")]
