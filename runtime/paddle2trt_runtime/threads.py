"""Threads that the application cannot notice, and locks that work between them.

gevent and eventlet turn `threading` into greenlets, which would run only while the application
yields, and would stop it whenever they wait. These stay the system's own.
"""

from __future__ import annotations

import contextlib
import importlib.util
import signal
import sys
from collections.abc import Callable
from typing import Any

from paddle2trt_runtime.errors import require_linux

FAULTS = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV")
_own: set[int] = set()  # the identifiers of the running threads that `start` made


def unpatched(name: str) -> Any:
    """Return a new copy of one of Python's own C modules."""
    spec: Any = importlib.util.find_spec(name)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_thread = unpatched("_thread")
Lock, RLock = _thread.allocate_lock, _thread.RLock


class Event:
    """For one waiting thread. A wait that succeeds clears it."""

    def __init__(self) -> None:
        self._unset = Lock()
        self._unset.acquire()

    def set(self) -> None:
        with contextlib.suppress(RuntimeError):  # it is set already
            self._unset.release()

    def wait(self, seconds: float | None) -> bool:
        return self._unset.acquire(timeout=-1 if seconds is None else max(seconds, 0))


def start(target: Callable[..., object], *args: Any) -> Event:
    """Start a daemon thread that takes none of the application's signals, and return its end."""
    require_linux()
    ended, faults = Event(), {getattr(signal, name) for name in FAULTS}

    def run() -> None:
        _own.add(_thread.get_ident())
        try:
            target(*args)
        finally:
            _own.discard(_thread.get_ident())
            ended.set()

    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
        _thread.start_new_thread(run, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return ended


def is_alone() -> bool:
    """Say whether the application has no Python thread but the calling one."""
    return sys._current_frames().keys() - _own <= {_thread.get_ident()}  # noqa: SLF001
