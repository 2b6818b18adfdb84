"""An accelerated Layer does all that its `forward` does, or stays on Paddle."""

import logging
import os
import queue
import random
import sys
import warnings

import numpy as np
import paddle
import pytest

from paddle2trt.layers.accelerate import accelerate

pytestmark = [pytest.mark.filterwarnings("ignore:paddle2trt"), pytest.mark.usefixtures("rtx")]
CALLS = 5


class Net(paddle.nn.Layer):
    def __init__(self, effect):
        super().__init__()
        self.effect = effect
        self.eval()

    def forward(self, x, *rest):
        self.effect(x, *rest)
        return x.exp()


def fast(layer):
    return accelerate(layer, device="reference", optimization_level=0)


def call_often(effect, arguments=tuple):
    """Return the stats of a Layer that has had every chance to reach an engine."""
    model = fast(Net(effect))
    for _ in range(CALLS):
        model(paddle.ones([2]), *arguments())
        assert model.wait(120)
    return model.stats


def test_what_it_prints_logs_or_queues_arrives_once_for_each_call(capsys, tmp_path):
    logger, items = logging.Logger("own"), queue.Queue()
    logger.addHandler(handler := logging.FileHandler(tmp_path / "log"))
    for effect in (lambda x: print("one"), lambda x: logger.info("one"), lambda x: items.put(x)):
        assert "prints, logs" in call_often(effect)["reason"]
    handler.close()
    assert capsys.readouterr().out == (tmp_path / "log").read_text() == "one\n" * CALLS
    assert [one.tolist() for one in items.queue] == [[1, 1]] * CALLS


@pytest.mark.parametrize("kind", ["python", "numpy", "a generator"])
def test_it_draws_from_python_and_numpy_as_often_as_it_is_called(kind):
    def start():
        random.seed(0), np.random.seed(0)
        own = np.random.default_rng(0)
        return {
            "python": lambda *_: random.random(),
            "numpy": lambda *_: np.random.rand(),
            "a generator": lambda *_: own.random(),
        }[kind]

    draw = start()
    expected = [draw() for _ in range(CALLS + 1)]
    draw = start()
    assert "from Python or NumPy" in call_often(draw)["reason"]
    assert draw() == expected[-1]


@pytest.mark.parametrize(
    "effect",
    [
        lambda x, cache: cache["all"].append(x),
        lambda x, cache: cache.update(last=x + 1),
        lambda x, cache: cache.pop("last"),
    ],
)
def test_a_container_among_its_arguments_is_changed_by_each_call(effect):
    def arguments():
        caches.append({"all": [], "last": paddle.zeros([2])})
        return caches[-1:]

    caches = []
    assert "writes into an argument" in call_often(effect, arguments)["reason"]
    effect(paddle.ones([2]), *arguments())
    assert len(set(map(str, caches))) == 1


def test_warnings_and_a_silent_logger_keep_no_layer_from_its_engine(recwarn):
    logger, profiler = logging.Logger("own", logging.ERROR), sys.getprofile()
    stats = call_often(lambda x: (warnings.warn("old", stacklevel=1), logger.debug("none")))
    assert stats["calls"]["tensorrt"] == CALLS - 1, stats["reason"]
    assert sys.getprofile() is profiler


def test_a_variable_of_the_environment_is_part_of_its_state(monkeypatch):
    class Scaled(Net):
        def forward(self, x):
            return x.exp() * float(os.environ.get("OWN_SCALE", 1))

    model, x = fast(Scaled(None)), paddle.zeros([2])
    for _ in range(CALLS):
        model(x), model.wait(120)
    assert model.stats["calls"]["tensorrt"]
    monkeypatch.setenv("OWN_SCALE", "3")
    assert model(x).tolist() == [3, 3]
