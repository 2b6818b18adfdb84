"""Work in a forked child gives its result, or an error that says what became of the child."""

import os
import signal
import threading

import pytest

from paddle2trt_compiler.baseline import isolation
from paddle2trt_runtime.fallback.executor import PaddleError


def test_a_child_that_inherits_a_held_lock_is_replaced(monkeypatch):
    lock = threading.Lock()
    lock.acquire()

    def fork(plainly=os.fork):
        if (pid := plainly()) and lock.locked():
            lock.release()
        return pid

    def work():
        with lock:
            return "done"

    monkeypatch.setattr(os, "fork", fork)
    assert isolation.in_child(work) == "done"


def test_a_child_that_always_hangs(monkeypatch):
    monkeypatch.setattr(isolation, "STALL_SECONDS", (0.05, 0.05))
    with pytest.raises(PaddleError, match="hangs"):
        isolation.in_child(threading.Event().wait)


def test_a_child_that_crashes():
    with pytest.raises(PaddleError, match="crashes"):
        isolation.in_child(lambda: os.kill(os.getpid(), signal.SIGSEGV))
