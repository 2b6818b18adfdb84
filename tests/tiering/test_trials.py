"""An engine takes over only if it is faster. The clock is simulated, and so are all the speeds."""

from types import SimpleNamespace

import numpy as np
import pytest

import paddle2trt
from paddle2trt.tiering import trials
from paddle2trt.tiering.predictors import PartPredictor
from paddle2trt_runtime.execution.pipeline import Pipeline

pytestmark = [pytest.mark.usefixtures("rtx"), pytest.mark.filterwarnings("error:paddle2trt")]

X = np.random.default_rng(0).standard_normal((2, 4), "float32")


@pytest.fixture
def costs(monkeypatch):
    """The milliseconds of each tier's next calls. The last in each list lasts."""
    costs, now = SimpleNamespace(paddle=[5], quick=[1], tuned=[1]), [0.0]

    def slowed(run, tier_of):
        def slow(self, *args, **kwargs):
            left = getattr(costs, tier_of(self))
            now[0] += (left.pop(0) if left[1:] else left[0]) / 1000
            return run(self, *args, **kwargs)

        return slow

    def tier_of(pipeline):
        return "tuned" if pipeline.model.report["jit"]["level"] else "quick"

    monkeypatch.setattr(Pipeline, "run", slowed(Pipeline.run, tier_of))
    monkeypatch.setattr(PartPredictor, "run", slowed(PartPredictor.run, lambda _: "paddle"))
    monkeypatch.setattr(trials, "clock", lambda: now[0])
    monkeypatch.setattr(trials, "TIMED_DEVICES", ("reference",))
    monkeypatch.setattr(trials, "PAUSE_SECONDS", 0)
    return costs


@pytest.fixture
def started(saved):
    """Return a function that loads the model, makes some calls, and waits for its builds."""
    folder, _ = saved()

    def start(calls=4, level=1):
        model = paddle2trt.jit(folder, device="reference", optimization_level=level)
        lock = None
        while lock is None:  # no build is to begin before the calls are made
            lock = model.dispatcher.store.try_lock("quick")
        for _ in range(calls):
            model(X)
        lock.release()
        assert model.wait(120)
        return model

    return start


def test_a_slower_engine_is_not_used_until_it_proves_faster(costs, started):
    costs.paddle, costs.quick, costs.tuned = [900, 40, 2], [9], [7]
    model = started()
    model(X)
    stats = model.stats
    assert (stats["tier"], stats["calls"]["tensorrt"], stats["builds"]) == ("paddle", 0, 2)
    assert "tuned engine is not used" in stats["reason"] and model.wait(0)
    assert "7 ms for a call that takes 2 ms on Paddle" in stats["reason"]
    assert all(engine.pipeline.closed for engine in model.dispatcher.engines.known)

    later = started(calls=1).stats
    assert (later["tier"], later["builds"]) == ("paddle", 0) and "slower" in later["reason"]
    assert "2 ms on Paddle" in started().stats["reason"]
    costs.paddle = [8]
    assert (started().stats["tier"], started(calls=1).stats["calls"]["paddle"]) == ("tuned", 0)


def test_a_slow_quick_engine_is_still_tuned(costs, started):
    costs.quick = [9]
    stats = started().stats
    assert (stats["tier"], stats["reason"], len(stats["engines"])) == ("tuned", None, 1)


def test_a_quick_engine_stays_if_the_tuned_one_is_slower(costs, started):
    costs.tuned = [3]
    for builds in (2, 0):
        model = started()
        assert (model.stats["tier"], model.stats["builds"]) == ("quick", builds)
        assert "3 ms for a call that takes 1 ms on its quick engine" in model.stats["reason"]


@pytest.mark.parametrize("quick", [[500, 50, 1], [50] * 15 + [1], [4.9]])
def test_a_warm_up_a_busy_gpu_and_a_narrow_lead_keep_no_engine_out(costs, started, quick):
    costs.quick = list(quick)
    stats = started(level=0).stats
    assert (stats["tier"], stats["reason"]) == ("quick", None)


@pytest.mark.parametrize(("paddle", "quick"), [(5, 5.2), (0.15, 0.3)])
def test_a_slightly_slower_engine_is_not_used(costs, started, paddle, quick):
    costs.paddle, costs.quick = [paddle], [quick]
    assert started(level=0).stats["tier"] == "paddle"


def test_a_later_call_times_an_engine_again(costs, started, monkeypatch):
    monkeypatch.setattr("paddle2trt.tiering.pool.worker_pool.WorkerPool.is_quiet", lambda _: False)
    costs.quick = [90]
    model = started(level=0)
    assert model.stats["tier"] == "paddle"
    costs.quick = [1]
    model(X)
    assert model.stats["calls"] == {"paddle": 4, "tensorrt": 1} and not model.stats["reason"]


def test_a_call_that_only_hands_results_over_is_not_paddles_time(costs, started):
    costs.paddle = [5, 0.002, 0.002, 5]
    assert started(level=0).stats["tier"] == "quick"


def test_the_reference_device_is_not_timed(costs, started, monkeypatch):
    costs.quick = [900]
    monkeypatch.setattr(trials, "TIMED_DEVICES", ("cuda",))
    assert started(level=0).stats["tier"] == "quick"
