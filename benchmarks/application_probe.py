"""Runs an application for `applications.py`, and writes a line of JSON about each of its pages.

    application_probe.py SETTINGS APP.py[:FUNCTION] [ARGS...]

A page lasts from the application's call of `pages.page` to its call of `pages.accuracy`.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import json
import os
import runpy
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from operator import methodcaller
from pathlib import Path
from typing import Any

STAND_INS = {
    "Predictor": ("run", "get_input_handle", "get_output_handle"),
    "Input": ("reshape", "copy_from_cpu", "copy_to_cpu"),
    "Output": ("copy_to_cpu",),
}


class Clocks:
    """What the main thread spends in Paddle's `run`, in engines, and in our stand-ins for both."""

    def __init__(self) -> None:
        self.spent: Counter[str] = Counter()
        kind = importlib.import_module("paddle.inference").Predictor
        kind.run = self._timed_natively(kind.run)
        if predictors := sys.modules.get("paddle2trt.dropin.predictors"):
            for owner, names in STAND_INS.items():
                for name in names:
                    self._time(getattr(predictors, owner), name, "interface")
            self._time(
                sys.modules["paddle2trt_runtime.execution.pipeline"].Pipeline, "run", "engine"
            )

    def _timed_natively(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any) -> Any:
            # No bytecode runs between these, so no other thread's turn can count as Paddle's time.
            call = functools.partial(run, *args)
            steps = time.perf_counter, time.thread_time, call, time.thread_time, time.perf_counter
            start, idle, result, busy, end = list(map(methodcaller("__call__"), steps))
            self.spent.update(paddle=end - start, paddle_cpu=busy - idle, paddle_calls=1)
            return result

        return timed

    def _time(self, owner: type, name: str, account: str) -> None:
        method = getattr(owner, name)

        def timed(*args: Any, **kwargs: Any) -> Any:
            if threading.current_thread() is not threading.main_thread():
                return method(*args, **kwargs)
            start, idle = time.perf_counter(), time.thread_time()
            try:
                result = method(*args, **kwargs)
                self.spent[f"{account}_calls"] += 1
                return result
            finally:
                self.spent[account] += time.perf_counter() - start
                self.spent[f"{account}_cpu"] += time.thread_time() - idle

        setattr(owner, name, timed)

    def split(self, seconds: float, cpu: float) -> dict[str, float]:
        """`stalled` is any time off the processor in the application's own code, as for the GIL."""
        spent = self.spent
        outer = "interface" if spent["interface"] else "paddle"
        stalled = (seconds - spent[outer]) - (cpu - spent[f"{outer}_cpu"])
        return {
            "paddle_calls": spent["paddle_calls"],
            "engine_calls": spent["engine_calls"],
            "paddle_ms": round(1e3 * spent["paddle"], 1),
            "engine_ms": round(1e3 * spent["engine"], 1),
            "interface_ms": round(1e3 * (spent[outer] - spent["paddle"] - spent["engine"]), 1),
            "stalled_ms": round(1e3 * max(stalled, 0), 1),
        }


class Probe:
    """The application ends after `count` pages, at `deadline`, or once the file `stop` exists."""

    def __init__(self, settings: dict[str, Any], render: Callable[..., Any]) -> None:
        self._settings, self._done = settings, 0
        self._render = functools.cache(render) if settings["cycle"] else render
        self._clocks = functools.cache(Clocks)  # made only once the application has Paddle

    def page(self, seed: int, *args: Any) -> Any:
        settings = self._settings
        late = time.time() > settings["deadline"]
        if late or self._done == settings["count"] or os.path.exists(settings["stop"]):
            sys.exit()
        time.sleep(settings["pause"] if self._done else 0)
        self._seed = seed % settings["cycle"] if settings["cycle"] else seed
        image, truth = self._render(self._seed, *args)
        image = image.copy()
        self._clocks().spent.clear()
        self._began = time.perf_counter(), time.thread_time()
        return image, truth

    def accuracy(self, lines: list[str], truth: list[str]) -> float:
        """Return the share of lines that are right, which is far quicker than the application's."""
        seconds, cpu = time.perf_counter() - self._began[0], time.thread_time() - self._began[1]
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        row = {"seed": self._seed, "ended": time.time(), "seconds": round(seconds, 3)}
        row |= self._clocks().split(seconds, cpu) | {"host_mb": resident >> 20, "lines": lines}
        with open(self._settings["rows"], "a") as file:
            file.write(json.dumps(row) + "\n")
        self._done += 1
        return len(set(lines) & set(truth)) / max(len(truth), 1)


def main() -> None:
    settings, sys.argv = json.loads(sys.argv[1]), sys.argv[2:]
    path, _, function = sys.argv[0].partition(":")
    sys.path[0] = str(Path(path).resolve().parent)
    pages: Any = importlib.import_module("pages")
    probe = Probe(settings, pages.page)
    pages.page, pages.accuracy = probe.page, probe.accuracy
    names = runpy.run_path(path, run_name=None if function else "__main__")
    if function:
        call = names[function](*map(Path, sys.argv[1:]))
        size = tuple(map(int, settings["size"].split("x"))) if settings["size"] else None
        for seed in itertools.count():
            image, truth = probe.page(seed, size)
            probe.accuracy([str(call(image))], truth)


if __name__ == "__main__":
    main()
