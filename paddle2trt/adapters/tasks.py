"""Running an adapter's work in threads that the application cannot notice."""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Generic, TypeVar

from paddle2trt_runtime import forks, threads, workers

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 8


class Task(Generic[Result]):
    """It runs once: in the pool, or in the thread that needs its result first.

    So a task can wait for other tasks even when all of the pool's threads are busy.
    """

    def __init__(self, function: Callable[..., Result], *args: Any) -> None:
        context = contextvars.copy_context()
        self._job = workers.Job(lambda: context.run(function, *args))
        self._untaken = [self._job]

    def start(self) -> None:
        with contextlib.suppress(RuntimeError):  # no thread can start, so the caller does the work
            _pool().submit(self.run)

    def run(self) -> None:
        if job := self._take():
            job.run()

    def cancel(self) -> None:
        """Return once the work is neither running nor going to run."""
        if not self._take():
            self._job.wait()

    def result(self) -> Result:
        self.run()
        return self._job.result()

    def _take(self) -> workers.Job[Result] | None:
        try:
            return self._untaken.pop()
        except IndexError:
            return None


def parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `[function(item) for item in items]`, computed in several threads.

    That gains time where `function` releases the GIL, as OpenCV and engines do.
    """
    items = list(items)
    if len(items) < 2:
        return list(map(function, items))
    tasks = [Task(function, item) for item in items]
    try:
        for task in tasks[1:]:
            task.start()
        for task in tasks:
            task.run()
        return [task.result() for task in tasks]
    finally:
        for task in tasks:
            task.cancel()


def one_at_a_time() -> contextlib.AbstractContextManager[Any]:
    """Return the process's lock for loops of short calls that each release the GIL, as OpenCV's do.

    Two such loops at once hand the GIL over at every call, which takes longer than the calls.
    The body must not wait for another thread.
    """
    return _turns.setdefault(forks.depth, threads.RLock())


def run_ahead(
    function: Callable[[Item], Result], items: Iterator[Item], count: int
) -> Generator[tuple[Item, Result], None, None]:
    """Yield each item with its result, while threads work on up to `count` items after it.

    An error in getting an item is raised after the results before it. A lone item takes no thread.
    """
    window: deque[tuple[Item, Task[Result]]] = deque()
    errors: list[Exception] = []
    try:
        for index in itertools.count():
            try:
                item = next(items)
            except StopIteration:
                break
            except Exception as error:
                errors.append(error)
                break
            window.append((item, Task(function, item)))
            if index == 1:
                window[0][1].start()
            if index:
                window[-1][1].start()
            if len(window) > count:
                yield _oldest(window)
        while window:
            yield _oldest(window)
        if errors:
            raise errors.pop()
    finally:
        for _, task in window:
            task.cancel()


def _oldest(window: deque[tuple[Item, Task[Result]]]) -> tuple[Item, Result]:
    item, task = window.popleft()
    return item, task.result()


_pools: dict[int, workers.ThreadPool] = {}  # by depth of forks, since threads survive none
_turns: dict[int, Any] = {}


def _pool() -> workers.ThreadPool:
    if forks.depth not in _pools:
        size = min(MAX_THREADS, len(os.sched_getaffinity(0)))
        _pools.setdefault(forks.depth, workers.ThreadPool(size))
    return _pools[forks.depth]
