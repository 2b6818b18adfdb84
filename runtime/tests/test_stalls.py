"""An execution context is created only once it has been paid for. A mock clock gives the costs."""

from types import SimpleNamespace

import numpy as np
import pytest
from mock_tensorrt import MockBindings, MockContext
from numpy.testing import assert_array_equal

from paddle2trt_runtime import workers
from paddle2trt_runtime.execution import contexts, engine_runner, pipeline, stalls

pytestmark = pytest.mark.usefixtures("in_step")
ENQUEUE, CONTEXT = 1 / 1024, 32 / 1024  # seconds


@pytest.fixture(autouse=True)
def context_price():
    """Contexts are not free here."""


@pytest.fixture
def clock(monkeypatch):
    def advance(seconds):
        clock.now += seconds

    clock = SimpleNamespace(now=0.0, advance=advance)
    clock.perf_counter = clock.monotonic = lambda: clock.now
    for module in (contexts, engine_runner, pipeline, stalls):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(stalls, "budget", stalls.StallBudget())
    return clock


@pytest.fixture
def model(on_mock, program, driver, clock, monkeypatch):
    def create(_, *arguments):
        clock.advance(CONTEXT)
        return MockContext(*arguments)

    monkeypatch.setattr(MockBindings, "create_context", create)
    monkeypatch.setattr(workers.launchers, "submit", lambda start: workers.Job(start).run())
    model = on_mock(program(lambda x: x + x, x=[-1]), shapes={"x": ((1,), (4,), (99,))})
    model.pipeline.steps[0].raw.during_enqueue = lambda: clock.advance(ENQUEUE)
    yield model
    driver.finish()
    assert not driver.faults


def call(model, *sizes):
    for size in sizes:
        x = np.random.default_rng().standard_normal(size, "float32")
        assert_array_equal(model(x)[0], 2 * x)


def state(model):
    """Return the number of contexts so far, and the sizes that have graphs."""
    graphs = model.pipeline.slots.all[0].runners[0].contexts.graphs
    return len(model.pipeline.steps[0].raw.created_in), sorted(key[0][0] for key in graphs)


def test_a_shape_gets_a_context_once_its_enqueues_have_cost_as_much(model):
    call(model, *[2, 3] * 31)
    assert state(model) == (1, [])
    call(model, 2, 5, 2, 5)
    assert state(model) == (2, [2])


def test_one_slow_enqueue_pays_for_nothing(model, clock):
    engine = model.pipeline.steps[0].raw
    usual, engine.during_enqueue = engine.during_enqueue, lambda: clock.advance(1)
    call(model, 2)
    engine.during_enqueue = usual
    call(model, *[3, 2] * 8)
    assert state(model) == (1, [])


def test_a_repeated_shape_is_captured_in_place_until_another_comes(model, driver):
    call(model, *[2] * 6)
    assert (state(model), driver.calls["cuGraphLaunch"]) == ((1, [2]), 2)
    call(model, 3, *[2] * 7)
    assert state(model) == (1, [])
    assert "executable" not in driver.handles.values()
    call(model, 2, 2)
    assert state(model) == (1, [2])


def test_stalls_keep_to_their_share_of_the_time(model, clock, monkeypatch):
    monkeypatch.setattr(stalls, "MAX_BURST", CONTEXT)
    call(model, *[*range(1, 9)] * 40)
    assert state(model)[0] == 3  # the first, one from the burst, and one on credit
    clock.advance(CONTEXT / stalls.MAX_SHARE)
    call(model, *range(1, 9))
    assert state(model)[0] == 4


def test_once_calls_overlap_the_stalls_for_graphs_come_one_at_a_time(model, clock):
    assert stalls.budget.spend_on_slot(0)
    call(model, *[*range(1, 9)] * 40)
    assert state(model)[0] == 2
    clock.advance(60)
    call(model, *[*range(1, 9)] * 4)
    assert state(model)[0] == 3


def test_a_slot_is_added_once_callers_have_waited_for_one(model):
    def collide(sizes):
        x = [np.ones(size, "float32") for size in sizes]
        for one in [model.submit({"x": data}) for data in x]:
            assert (one.result()[0] == 2).all()

    collide(range(1, 60))
    assert len(model.pipeline.slots.all) == 1
    collide(range(60, 80))
    assert len(model.pipeline.slots.all) == 2
