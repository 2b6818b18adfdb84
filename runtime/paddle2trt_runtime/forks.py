"""What a forked process cannot take over from its parent: threads, locks and CUDA."""

from __future__ import annotations

import os
import threading

from paddle2trt_runtime.errors import Error

depth = 0  # how many forks lie between the process that imported this module and the present one


def _count() -> None:
    global depth
    depth += 1


if hasattr(os, "register_at_fork"):  # other systems must get as far as `require_linux`
    os.register_at_fork(after_in_child=_count)


def refusal(what: str) -> Error:
    return Error(
        f"{what} before this process was forked, and does not survive a fork.\n"
        'Load or compile models after the fork, or start processes with the "spawn" method.'
    )


class ForkLock:
    """A reentrant lock. A child that was forked while it was locked gets an error."""

    def __init__(self, what: str) -> None:
        self._what, self._lock = what, threading.RLock()
        self._holders: list[int] = []  # the depth of forks at which it was taken

    def check(self) -> None:
        if any(taken != depth for taken in tuple(self._holders)):
            raise refusal(self._what)

    def __enter__(self) -> None:
        self.check()
        self._lock.acquire()
        self._holders.append(depth)

    def __exit__(self, *_: object) -> None:
        self._holders.pop()
        self._lock.release()


class PerProcessLock:
    """A forked child gets a lock of its own, since the thread that held the parent's is gone."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __call__(self) -> threading.Lock:
        return self._locks.setdefault(depth, threading.Lock())
