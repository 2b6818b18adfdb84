"""Tracing and checking leave the rest of the application alone: its random numbers and programs."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn import functional as F

import paddle2trt
from paddle2trt_compiler.baseline.compose import program_of
from paddle2trt_compiler.loader import programs
from paddle2trt_compiler.loader.load import LoadOptions, load_model
from paddle2trt_runtime import threads
from paddle2trt_runtime.fallback.randomness import private_randomness

pytestmark = pytest.mark.filterwarnings("ignore:paddle2trt")
X = np.ones((2, 4), "float32")
SPEC = [paddle.static.InputSpec([2, 4], "float32", "x")]
OPTIONS = {"device": "reference", "optimization_level": 0}


class Net(nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, x):
        return self.function(x)


def draw():
    return paddle.rand([1], "float64").item()


def stream(count):
    paddle.seed(3)
    numbers = [draw() for _ in range(count)]
    paddle.seed(3)
    return numbers


@pytest.fixture
def elsewhere():
    """Return a function that runs another in a thread, which is there throughout."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield lambda function: pool.submit(function).result()


def test_no_number_is_drawn_twice(elsewhere):
    expected, meanwhile = stream(3), []
    later = [draw()]
    for _ in range(2):
        with private_randomness():
            meanwhile.append(elsewhere(draw))
        later.append(elsewhere(draw))
    assert later == expected
    assert len({*later, *meanwhile}) == 5


def test_another_threads_seed_is_kept(elsewhere):
    expected = stream(1)
    paddle.seed(4)
    with private_randomness():
        elsewhere(lambda: paddle.seed(3))
    assert [draw()] == expected


@pytest.mark.parametrize(
    "call",
    [
        lambda net: paddle2trt.accelerate(net, **OPTIONS)(paddle.to_tensor(X)),
        lambda net: paddle2trt.jit(net, input_spec=SPEC, **OPTIONS)(X),
    ],
    ids=["accelerate", "jit"],
)
def test_a_thread_that_draws_during_a_trace_gets_the_seeded_stream(rtx, elsewhere, call):
    drawn = []

    def note():
        drawn.append(draw())

    note_elsewhere = iter(lambda: elsewhere(note), True)  # which hides `drawn` from `accelerate`

    @paddle.jit.not_to_static
    def function(x):
        if not paddle.in_dynamic_mode():
            next(note_elsewhere)
        return x + 1

    expected = stream(8)
    note()
    call(Net(function))
    note()
    assert len(drawn) >= 3
    assert drawn == expected[: len(drawn)]


def reseeding(x):
    paddle.seed(1)
    return x + paddle.rand([4])


RANDOM = {
    "noise": (lambda x: ((x * paddle.rand([4])).tanh() + paddle.randn([4])).exp(), None),
    "dropout": (lambda x: F.dropout(x.exp(), 0.5) + x, "draws random numbers"),
    "an unused draw": (lambda x: (paddle.rand([1]), x + 1)[1], "draws random numbers"),
    "a seed": (reseeding, "paddle.seed"),
}


@pytest.mark.parametrize("name", RANDOM)
def test_an_accelerated_layer_draws_what_the_plain_one_does(rtx, monkeypatch, name):
    def run(layer):
        paddle.seed(3)
        return [[*layer(paddle.to_tensor(X)).numpy().flat, draw()] for _ in range(4)]

    monkeypatch.setattr(threads, "is_alone", lambda: True)  # pytest-xdist has a thread
    function, refusal = RANDOM[name]
    model = paddle2trt.accelerate(plain := Net(function), **OPTIONS)
    for _ in range(2):
        np.testing.assert_allclose(run(model), run(plain), rtol=1e-5)
        assert model.wait(120)
    assert refusal in model.stats["reason"] if refusal else model.stats["calls"]["tensorrt"] >= 4


def test_numbers_are_not_drawn_again_while_another_thread_could_get_them(rtx, elsewhere):
    model = paddle2trt.accelerate(Net(RANDOM["noise"][0]), **OPTIONS)
    model(paddle.to_tensor(X))
    assert "other threads" in model.stats["reason"]


def test_nothing_is_traced_while_another_thread_is_in_static_mode(rtx, elsewhere):
    model, x = paddle2trt.accelerate(Net(paddle.exp), **OPTIONS), paddle.to_tensor(X)
    elsewhere(draw)
    paddle.enable_static()
    try:
        np.testing.assert_allclose(elsewhere(lambda: model(x).numpy()), np.exp(X), rtol=1e-6)
    finally:
        paddle.disable_static()
    assert "static mode" in model.stats["reason"]


@pytest.mark.parametrize(
    "drop", [lambda x: F.dropout(x, 0.0), lambda x: F.rrelu(x, training=False)]
)
def test_dropout_that_is_off_is_not_random(drop):
    (part,) = load_model(Net(drop), LoadOptions(input_spec=SPEC)).parts
    assert not part.layer.random


@pytest.mark.parametrize("ours_first", [True, False])
def test_to_static_and_a_trace_take_turns(ours_first):
    """The first goes on when the second is under way, or has evidently been held back."""
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))

    @paddle.jit.not_to_static
    def first(x):
        first_began.set()
        second_began.wait(0.5)
        return x * 2

    @paddle.jit.not_to_static
    def second(x):
        second_began.set()
        first_ended.wait(5)
        return x * 2

    def ours(function):
        (part,) = load_model(Net(function), LoadOptions(input_spec=SPEC)).parts
        return program_of(part).run({"x": X})[0]

    def theirs(function):
        return paddle.jit.to_static(Net(function), full_graph=True)(paddle.to_tensor(X)).numpy()

    one, other = (ours, theirs) if ours_first else (theirs, ours)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(paddle.ones, [1]).result()  # so that it starts in dynamic mode
        later = pool.submit(lambda: first_began.wait() and other(second))
        try:
            np.testing.assert_array_equal(one(first), 2 * X)
        finally:
            first_began.set(), first_ended.set()
        np.testing.assert_array_equal(later.result(), 2 * X)


def test_a_check_changes_neither_the_mode_nor_the_scope_of_a_new_thread(monkeypatch, saved):
    def look():
        return paddle.in_dynamic_mode(), paddle.static.global_scope().raw_address()

    def looking(*arguments):
        with ThreadPoolExecutor(1) as pool:
            seen.append(pool.submit(look).result())
        return usual(*arguments)

    usual, seen = programs.ProgramCopy.of, []
    monkeypatch.setattr(programs.ProgramCopy, "of", looking)
    program_of(load_model(saved()[0], LoadOptions()).parts[0]).run({"x": X})
    assert seen == [look()]
