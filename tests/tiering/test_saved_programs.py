"""`paddle.jit.load` and `load_inference_model` with an `Executor`, under the drop-in."""

import contextlib

import numpy as np
import paddle
import pytest
from paddle import inference, nn, static
from paddle.static import InputSpec

from paddle2trt.dropin import configs, executors, live_models, loaded_layers
from paddle2trt.layers import settling
from paddle2trt_compiler.baseline.compose import program_of
from paddle2trt_compiler.loader.load import LoadOptions, load_model

pytestmark = pytest.mark.usefixtures("installed")
X = np.linspace(-1, 1, 8, dtype="float32").reshape(2, 4)
SPEC = [InputSpec([None, 4], "float32", "x")]


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    @paddle.jit.to_static(input_spec=SPEC, full_graph=True)
    def forward(self, x):
        y = self.linear(x)
        return y, y.argmax(-1)

    @paddle.jit.to_static(input_spec=SPEC, full_graph=True)
    def squashed(self, x):
        return self.linear(x).tanh()


@pytest.fixture
def net(tmp_path):
    """The prefix of a saved Net, and its first output on X."""
    layer = Net()
    paddle.jit.save(layer, str(tmp_path / "net"))
    return str(tmp_path / "net"), X @ layer.linear.weight.numpy()


@pytest.fixture
def at_once(monkeypatch):
    """Weights have settled on the second call with them."""
    monkeypatch.setattr(settling, "SECONDS", 1e-9)
    monkeypatch.setattr(settling, "CALLS", 2)


@contextlib.contextmanager
def answered_by(backend, model):
    before = model.stats.to_dict()["calls"]
    yield
    stats = model.stats.to_dict()
    assert stats["calls"] == before | {backend: before[backend] + 1}, stats["reason"]


def warm(model, call):
    with answered_by("paddle", model):
        results = call()
    assert model.dispatcher.wait(120)
    return results


def close(got, want):
    assert np.array(got).dtype == np.array(want).dtype
    np.testing.assert_allclose(np.array(got), np.array(want), atol=1e-5)


def test_each_method_of_a_loaded_layer_reaches_engines(net):
    prefix, expected = net
    layer, x = paddle.jit.load(prefix), paddle.to_tensor(X)
    forward, squashed = (loaded_layers.model_of(layer, name) for name in ("forward", "squashed"))
    first = warm(forward, lambda: layer(x))
    warm(squashed, lambda: layer.squashed(x))
    for argument in (x, X):
        with answered_by("tensorrt", forward):
            results = layer(argument)
        assert type(results) is type(first)
        assert [one.stop_gradient for one in results] == [one.stop_gradient for one in first]
        close(results[0], expected)
        close(results[1], expected.argmax(-1))
    with answered_by("tensorrt", squashed):
        close(layer.squashed(x), np.tanh(expected))

    predictor = inference.create_predictor(
        inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    )
    predictor.run([paddle.to_tensor(X)])
    assert predictor.stats["calls"] == {"paddle": 0, "tensorrt": 1}


def test_a_loaded_layer_trains_on_paddle_and_then_gets_new_engines(net, at_once):
    prefix, expected = net
    layer, x = paddle.jit.load(prefix), paddle.to_tensor(X)
    model = loaded_layers.model_of(layer)
    warm(model, lambda: layer(x))
    with answered_by("paddle", model):
        layer(paddle.to_tensor(X, stop_gradient=False))
    layer.train()
    with answered_by("paddle", model):
        layer(x)[0].sum().backward()
    paddle.optimizer.SGD(0.5, layer.parameters()).step()
    layer.eval()
    expected = expected - 0.5 * (X @ X.sum(0)[:, None] + len(X))
    with answered_by("paddle", model):
        close(layer(x)[0], expected)
    assert "settled" in model.stats.to_dict()["reason"]
    warm(model, lambda: layer(x))
    with answered_by("tensorrt", model):
        close(layer(x)[0], expected)


@contextlib.contextmanager
def loaded_program(prefix, guard=paddle.pir_utils.IrGuard):
    with guard(), static.scope_guard(scope := static.Scope()):
        executor = static.Executor(paddle.CPUPlace())
        program, _, fetches = static.load_inference_model(str(prefix), executor)
        yield executor, program, fetches, scope


def assert_fetches_as_paddle(executor, program, fetches, model, name):
    lists = (fetches, fetches[::-1], fetches[1:], fetches[0], None, [name])
    for fetch_list, as_numpy in ((one, flag) for one in lists for flag in (True, False)):
        call = program, {"x": X}, fetch_list
        want = static.Executor.run.__wrapped__(executor, *call, return_numpy=as_numpy)
        with answered_by("tensorrt", model):
            got = executor.run(*call, return_numpy=as_numpy)
        assert list(map(type, got)) == list(map(type, want))
        for pair in zip(got, want, strict=True):
            close(*pair)


def test_an_executor_gives_what_paddle_gives_for_any_fetch_list(net):
    with loaded_program(net[0]) as (executor, program, fetches, scope):
        model = executors.model_of(program, scope)
        warm(model, lambda: executor.run(program, {"x": X}, fetches))
        assert_fetches_as_paddle(executor, program, fetches, model, "fetch_name_1")
        with pytest.raises(Exception, match="doesn't have fetch op"):
            executor.run(program, {"x": X}, ["unknown"])
        with static.program_guard(program):
            paddle.exp(fetches[0])
        with answered_by("paddle", model):
            executor.run(program, {"x": X}, fetches)
        assert "changed the program" in model.stats.to_dict()["reason"]


def test_our_own_checks_stay_on_paddle(net, monkeypatch):
    monkeypatch.setattr(executors, "_loaded", {})
    baseline = program_of(load_model(f"{net[0]}.json", LoadOptions()).parts[0])
    close(baseline.run({"x": X})[0], net[1])
    assert not executors._loaded


def test_each_scope_has_its_own_weights(net, monkeypatch):
    monkeypatch.setattr("paddle2trt.layers.weights.WHOLE_BYTES", 0)
    monkeypatch.setattr("paddle2trt.layers.weights.HEAD_BYTES", 0)
    prefix, expected = net
    with loaded_program(prefix) as (executor, program, fetches, scope):
        model, other = executors.model_of(program, scope), static.Scope()

        def run(**keywords):
            return executor.run(program, feed={"x": X}, fetch_list=fetches, **keywords)[0]

        warm(model, run)
        names = [value.name for value in program.global_block().all_parameters()]
        for name in names:
            data = np.array(scope.find_var(name).get_tensor())
            other.var(name).get_tensor().set(2 * data, paddle.CPUPlace())
        close(run(scope=other), 2 * expected)
        with answered_by("tensorrt", model):
            close(run(), expected)
        main, startup = static.Program(), static.Program()
        with static.program_guard(main, startup):
            (name,) = (name for name in names if ".w_" in name)
            zeros = nn.initializer.Constant(0)
            static.create_parameter([4, 3], "float32", name, default_initializer=zeros)
        executor.run(startup)
        with answered_by("paddle", model):
            close(run(), 0 * expected)


@pytest.fixture
def old(tmp_path):
    """The prefix of a .pdmodel that gives x @ ones and its mean."""
    with paddle.pir_utils.OldIrGuard(), static.scope_guard(static.Scope()):
        main, startup = static.Program(), static.Program()
        with static.program_guard(main, startup):
            x = static.data("x", [-1, 4])
            y = static.nn.fc(x, 3, weight_attr=nn.initializer.Constant(1))
            (executor := static.Executor(paddle.CPUPlace())).run(startup)
            static.save_inference_model(
                str(tmp_path / "old"), [x], [y, paddle.mean(y, 0)], executor
            )
    return str(tmp_path / "old")


def test_old_files_reach_engines_both_ways(old):
    with loaded_program(old, paddle.pir_utils.OldIrGuard) as (executor, program, fetches, scope):
        model = executors.model_of(program, scope)
        warm(model, lambda: executor.run(program, {"x": X}, fetches))
        with answered_by("paddle", model):
            executor.run(program, {"x": X}, fetches, return_numpy=False)
        assert_fetches_as_paddle(executor, program, fetches, model, fetches[1].name)
    with paddle.pir_utils.OldIrGuard(), paddle.base.dygraph.guard():
        layer = paddle.jit.load(old)
        with answered_by("tensorrt", loaded_layers.model_of(layer)):
            close(layer(X)[0], X @ np.ones((4, 3), "float32"))


@pytest.mark.parametrize("on_gpu", [False, True])
def test_tf32_where_a_loaded_layers_paddle_would_use_it(net, monkeypatch, on_gpu):
    monkeypatch.setattr(configs, "_uses_tf32", lambda: True)
    if on_gpu:
        monkeypatch.setattr(live_models, "is_on_host", lambda _: False)
    layer = paddle.jit.load(net[0])
    with paddle.no_grad():
        layer(paddle.to_tensor(X))
    dispatcher = loaded_layers.model_of(layer).dispatcher
    assert dispatcher.options.tf32 == on_gpu and dispatcher.wait(120)
