"""Threads that help a call to copy a large input.

Waking a thread can take as long as copying a megabyte. So the caller starts at once, each thread
takes the next piece that is left, and nobody waits for a thread that has not begun. A pool of
futures costs a quarter more at these sizes.
"""

from __future__ import annotations

import os
from _queue import SimpleQueue  # which gevent and eventlet leave as it is
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from paddle2trt_runtime import threads
from paddle2trt_runtime.gpu.cuda import Gpu

COUNT = min(5, len(os.sched_getaffinity(0)) - 1) if hasattr(os, "sched_getaffinity") else 0


@cache
def _inbox(gpu: Gpu, _thread: int) -> SimpleQueue[Callable[[], None]]:
    """Each thread has its own, since those that wait on one queue would wake one after another."""
    inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        with gpu:
            while True:
                inbox.get()()

    threads.start(serve)
    return inbox


def share(gpu: Gpu, work: Callable[[int], None], pieces: Sequence[int]) -> None:
    """Do `work` on each piece, in the context of `gpu`. None is under way once this ends."""
    left, errors = deque(pieces), list[Exception]()

    def work_on_pieces(busy: Any) -> None:
        with busy:
            while not errors:
                try:
                    piece = left.popleft()
                except IndexError:
                    return
                try:
                    work(piece)
                except Exception as error:
                    errors.append(error)

    locks = [threads.Lock() for _ in pieces[1 : COUNT + 1]]
    try:
        for thread, lock in enumerate(locks):
            _inbox(gpu, thread).put(partial(work_on_pieces, lock))
        work_on_pieces(threads.Lock())
    finally:
        left.clear()
        for lock in locks:
            with lock:
                pass
    if errors:
        raise errors[0]
