"""The comparison of results, the threads and the profile."""

import os
import sys
import threading

import numpy as np
import pytest

from paddle2trt.adapters import one_at_a_time, parallel, profile
from paddle2trt.adapters.comparison import difference
from paddle2trt.adapters.recording import AmbiguousError, Recording, Run


def result(**changes):
    return {
        "boxes": np.int16([[1, 2]]),
        "text": ["secret"],
        "score": 0.5,
        "pair": (1, None),
    } | changes


def test_equal_results_have_no_difference():
    assert difference(result(score=0.5 + 1e-9), result()) is None
    assert difference(np.float32([np.nan]), np.float32([np.nan])) is None


@pytest.mark.parametrize(
    "changed",
    [
        result(boxes=np.int32([[1, 2]])),
        result(boxes=np.int16([1, 2])),
        result(boxes=np.int16([[1, 3]])),
        result(text=["secrets"]),
        result(text=["secret", ""]),
        result(score=0.50001),
        result(score=np.float64(0.5)),
        result(pair=[1, None]),
        dict(reversed(result().items())),
    ],
)
def test_a_difference_is_found_and_shows_no_data(changed):
    assert "secret" not in difference(changed, result())


def test_equal_inputs_with_different_outputs_decide_nothing():
    feeds = {"x": np.uint8([1, 2])}
    recording = Recording(True, [Run("a", feeds, [np.float32([0.5])])] * 2)
    assert recording.find("a", feeds) == [0.5]
    assert recording.find("b", feeds) is recording.find("a", {"x": np.uint8([1, 3])}) is None
    recording.runs.append(Run("a", feeds, [np.float32([0.501])]))
    with pytest.raises(AmbiguousError):
        recording.find("a", feeds)


def test_parallel_keeps_the_order_and_nests_beyond_its_threads():
    products = parallel(lambda a: parallel(lambda b: a * b, range(20)), range(20))
    assert products == np.outer(range(20), range(20)).tolist()


def test_parallel_raises_the_first_error():
    with pytest.raises(KeyError, match="2"):
        parallel({0: 0, 1: 1}.__getitem__, range(5))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_one_at_a_time_keeps_other_threads_out_but_not_a_forked_child():
    entered, may_leave = threading.Event(), threading.Event()

    def hold():
        with one_at_a_time():
            entered.set()
            may_leave.wait(20)

    threading.Thread(target=hold).start()
    assert entered.wait(20) and not one_at_a_time().acquire(blocking=False)
    if not (child := os.fork()):
        os._exit(not one_at_a_time().acquire(blocking=False))
    may_leave.set()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_parallel_has_threads_after_a_fork():
    def meet():
        barrier = threading.Barrier(2, timeout=20)
        return sorted(parallel(lambda _: barrier.wait(), range(2)))

    assert meet() == [0, 1]
    if not (child := os.fork()):
        try:
            os._exit(meet() != [0, 1])
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def stack(*frames):
    """Return the innermost frame of calls through functions given as "module:name"."""
    call = sys._getframe
    for module, name in (frame.split(":") for frame in reversed(frames)):
        space = {"__name__": module, "inner": call}
        exec(f"def {name}(): return inner()", space)
        call = space[name]
    return call()


CALLS = "paddle2trt.adapters.calls"


@pytest.mark.parametrize(
    ("frames", "owner"),
    [
        (["app:main", "paddlex.x:resize"], "the application"),
        (["paddle2trt.dropin.predictors:_run_on_paddle"], "Paddle"),
        (["paddle2trt.dropin.handles:copy_to_cpu"], "the rest of paddle2trt"),
        ([f"{CALLS}:_try", "mine:crop", "numpy:stack"], "adapters"),
        ([f"{CALLS}:_try", "paddle2trt_runtime.execution.pipeline:run"], "engines"),
        ([f"{CALLS}:_original", "paddlex.x:resize"], "the application"),
        (["importlib:_find_and_load", "paddle.base:start"], "imports"),
    ],
)
def test_the_profile_charges_a_stack_to_its_owner(frames, owner):
    assert profile._owner(stack(*frames)) == owner


def test_the_profile_names_the_function_that_takes_the_time():
    def busy():
        while not any("busy" in name for name in profile._samplers[0].functions.copy()):
            sum(range(100_000))

    profile.start()
    busy()
    lines = profile.lines()
    assert any("busy (adapters/test_parts.py" in line for line in lines)
    assert profile.lines() == []
