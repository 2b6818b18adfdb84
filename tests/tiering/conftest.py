import sys

import paddle
import pytest
from paddle import inference

import paddle2trt
from paddle2trt.dropin import configs, hooks
from paddle2trt.tiering.pool import worker_pool


@pytest.fixture
def saved(tmp_path):
    """Return a function that saves `function(linear(x), n)`, and gives (folder, the layer)."""

    def save(function=paddle.tanh, name="model", seed=0, **rest):
        class Net(paddle.nn.Layer):
            def __init__(self):
                super().__init__()
                self.linear = paddle.nn.Linear(4, 4)

            def forward(self, x, n=None):
                return function(self.linear(x)) if n is None else function(self.linear(x), n)

        paddle.seed(seed)
        layer, inputs = Net(), {"x": ([None, 4], "float32")} | rest
        spec = [paddle.static.InputSpec(*kind, name) for name, kind in inputs.items()]
        paddle.jit.save(layer, str(tmp_path / name / "inference"), input_spec=spec)
        return tmp_path / name, layer

    return save


@pytest.fixture
def legacy(tmp_path):
    """The prefix of a .pdmodel that computes tanh(x @ ones)."""
    with paddle.pir_utils.OldIrGuard():
        main, startup = paddle.static.Program(), paddle.static.Program()
        with (
            paddle.static.program_guard(main, startup),
            paddle.static.scope_guard(paddle.static.Scope()),
        ):
            x = paddle.static.data("x", [-1, 4])
            ones = paddle.nn.initializer.Constant(1)
            y = paddle.static.nn.fc(x, 4, weight_attr=ones, activation="tanh")
            executor = paddle.static.Executor(paddle.CPUPlace())
            executor.run(startup)
            paddle.static.save_inference_model(str(tmp_path / "old"), [x], [y], executor)
    return tmp_path / "old"


@pytest.fixture
def dropin_device(rtx):
    return "reference"


@pytest.fixture
def installed(dropin_device, monkeypatch):
    """The drop-in, for the length of one test."""
    for name, method in vars(configs._Config).items():
        if callable(method):
            monkeypatch.setattr(inference.Config, name, vars(inference.Config)[name])
    for name in ("create_predictor", "PredictorPool"):
        monkeypatch.setattr(inference, name, getattr(inference, name))
    for module in (paddle.jit.translated_layer, paddle.jit.pir_translated_layer):
        for name in ("_construct_program_holders", "_run_dygraph"):
            monkeypatch.setattr(module, name, getattr(module, name))
    for module in (paddle.static, paddle.static.io):
        monkeypatch.setattr(module, "load_inference_model", module.load_inference_model)
    monkeypatch.setattr(paddle.static.Executor, "run", paddle.static.Executor.run)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    paddle2trt.install(device=dropin_device, optimization_level=0)
    yield
    del paddle.tensorrt
    for name in hooks.STOOD_IN:
        del sys.modules[name]


@pytest.fixture(scope="package", autouse=True)
def shared_pool():
    """One worker serves these tests in turn, since each takes seconds to start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(worker_pool, "MAX_WORKERS", 1)
        yield
        while worker_pool._pools:
            worker_pool._pools.pop().close()


@pytest.fixture
def own_pool(monkeypatch):
    """Return a function that gives the test a pool with that many workers."""

    def make(count=1):
        monkeypatch.setattr(worker_pool, "MAX_WORKERS", count)
        monkeypatch.setattr("os.sched_getaffinity", lambda _: range(2 * count))
        monkeypatch.setattr(worker_pool, "_pools", [])
        made.append(worker_pool.get_pool())
        return made[-1]

    made = []
    yield make
    for one in made:
        one.close()
