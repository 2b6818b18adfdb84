"""Trying synthetic inputs in a child process, since some of Paddle's kernels crash on bad data."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pickle
import resource
import select
import signal
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn, TypeVar

from paddle2trt_compiler.baseline.models import BaselineModel
from paddle2trt_compiler.baseline.perturbation import Perturbation
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback.executor import PaddleError

Result = TypeVar("Result")
STALL_SECONDS = (0.25, 0.25, 1, 20)  # without processor time, after which each try is given up


def in_child(work: Callable[[], Result]) -> Result:
    """Return `work()`, as computed in a forked process. A crash there is a `PaddleError`.

    Paddle's threads take locks as they start and end, so now and then a child inherits one that is
    held, and waits for ever. Another child is then forked.
    """
    for seconds in STALL_SECONDS:
        with contextlib.suppress(TimeoutError):
            return _try_in_child(work, seconds)
    raise PaddleError("Paddle hangs on these inputs")


def _try_in_child(work: Callable[[], Result], stall_seconds: float) -> Result:
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside other threads
        pid = os.fork()
    if not pid:
        _answer(work, writing)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            _await_answer(pid, reading, stall_seconds)
            result, error = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        raise PaddleError("Paddle crashes on these inputs") from None
    finally:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    if error:
        raise PaddleError(error)
    return result


def _answer(work: Callable[[], object], descriptor: int) -> NoReturn:
    try:
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for stream in (1, 2):  # Paddle reports a crash on both
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        try:
            answer: tuple[object, str | None] = work(), None
        except (Error, MemoryError) as error:
            answer = None, str(error) or "Paddle runs out of memory"
        with open(descriptor, "wb") as pipe:
            pickle.dump(answer, pipe)
    finally:
        os._exit(0)


def _await_answer(pid: int, descriptor: int, stall_seconds: float) -> None:
    poll, ticks = select.poll(), None
    poll.register(descriptor, select.POLLIN)
    while not poll.poll(stall_seconds * 1000):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        if ticks == (ticks := fields[11:13]):
            raise TimeoutError


class Isolated(BaselineModel):
    """A model that runs only on inputs which it has survived in a child process."""

    def __init__(self, baseline: BaselineModel, screen: BaselineModel) -> None:
        self._baseline, self._screen = baseline, screen

    def run(
        self, feeds: Mapping[str, Array], perturbation: Perturbation | None = None
    ) -> list[Array]:
        if perturbation is None:  # which changes no integer
            in_child(lambda: len(self._screen.run(feeds)))
        return self._baseline.run(feeds, perturbation)
