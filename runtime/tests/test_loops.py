"""A host-driven loop: its state stays on the GPU, and its saved form stays readable."""

from pathlib import Path

import numpy as np
import paddle
import pytest

import core
from paddle2trt_runtime.format import artifact
from paddle2trt_runtime.gpu.arrays import DeviceArray

OPTIONS = {"shapes": {"x": ((1,), (2,), (3,))}, "fallback": False, "max_size": 12}


def halves(x):
    """Append half of the last element, until that is at most 1."""

    def body(x):
        return [paddle.concat([x, x[-1:] / 2])]

    return paddle.static.nn.while_loop(lambda x: x[-1] > 1, body, [x])


def test_the_state_stays_on_the_gpu(deploy, program, monkeypatch, in_step):
    model, fetched = deploy(program(halves, x=[-1]), **OPTIONS), []

    def download(array, stream, plainly=DeviceArray.download):
        fetched.append(array.shape)
        return plainly(array, stream)

    monkeypatch.setattr(DeviceArray, "download", download)
    for _ in range(5):  # the later calls replay graphs
        assert model(np.float32([3, 16]))[0].tolist() == [3, 16, 8, 4, 2, 1]
        assert model(np.float32([1]))[0].tolist() == [1]
    assert fetched == []
    results = [model.run({"x": np.float32([last])}, on_device=True)[0] for last in (4, 3)]
    assert [result.numpy().tolist() for result in results] == [[4, 2, 1], [3, 1.5, 0.75]]


def test_an_iteration_waits_once_and_allocates_nothing(on_mock, driver, program, in_step):
    model = on_mock(program(halves, x=[-1]), **OPTIONS)

    def driver_calls(iterations):
        driver.calls.clear()
        assert model(np.float32([2**iterations]))[0].size == iterations + 1
        return driver.calls.copy()

    for _ in range(8):  # so that every shape has its buffers and its graph
        driver_calls(5)
    added = driver_calls(5) - driver_calls(4)
    assert sum(count for name, count in added.items() if "Synchronize" in name) == 1
    assert not any("Alloc" in name for name in added)


def test_format_2_stays_readable():
    """Made from `halves`, with `OPTIONS`."""
    model = core.load(Path(__file__).with_name("data") / "format-2.p2trt")
    assert model(np.float32([5, 6]))[0].tolist() == [5, 6, 3, 1.5, 0.75]
    assert model(np.float32([2**12]))[0].size == 13
    with pytest.raises(core.Error, match="more passes than max_size"):
        model(np.float32([2**13]))


@pytest.mark.parametrize(("function", "number"), [(halves, 2), (paddle.exp, 1)])
def test_only_a_driven_loop_needs_format_2(rtx, program, tmp_path, function, number):
    model = core.compile(program(function, x=[-1]), "8.x", device="reference", **OPTIONS)
    model.save(path := tmp_path / "a")
    assert artifact.PREAMBLE.unpack_from(path.read_bytes())[1] == number
    loops = [[step.loop for step in one.steps] for one in (artifact.read(path), model.model)]
    assert loops[0] == loops[1]


def test_a_loops_invariant_is_copied_in_once_for_each_call(deploy, program):
    model = deploy(program(lambda x, y: x + y, x=[4], y=[4]))
    slot, (name,) = model.pipeline.slots.all[0], model.model.outputs
    (runner,) = slot.runners

    def iterate(x, y):
        feeds = {"x": np.full(4, x, "float32"), "y": np.full(4, y, "float32")}
        with runner.gpu:
            call = runner.launch(feeds, runner.engine.key(feeds), slot.stream, ())
            return call.results()[name].tolist()

    for y in (10, 20):
        with runner.iterating(["y"]):
            assert [iterate(1, y), iterate(2, -1)] == [[y + 1] * 4, [y + 2] * 4]
    assert iterate(3, 30) == [33] * 4
