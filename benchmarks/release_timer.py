"""The process of one side in `releases.py`. It imports paddle2trt only for examples/ocr.

    release_timer.py APPS CORPUS PAGES OPTIONS

Each line of its input has the arguments of `Timer.turn`, and gets a line with the result or null.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

WAKING_SECONDS = 0.6  # on old pages before a turn, for the clocks and the stalls that idling allows


class Timer:
    def __init__(self, apps: str, corpus: str, pages: str, options: str) -> None:
        sys.path.insert(0, apps)
        os.environ["PADDLE2TRT_CORPUS"] = corpus
        if cores := os.environ.get("TIMER_CORES"):  # which limits the workers, and pins none
            os.sched_getaffinity = lambda _: set(range(int(cores)))
        self._corpus, self._options = Path(corpus), json.loads(options)
        self._image = functools.cache(lambda name: np.load(Path(pages, f"{name}.npy")))
        self._reader = functools.cache(self._load)
        self._pool = functools.cache(ThreadPoolExecutor)

    def _load(self, app: str, index: int) -> Callable[[Any], Any]:
        """A library's threads each have a reader. Those of examples/ocr share one."""
        if app != "example":
            return getattr(importlib.import_module("steady"), app)(self._corpus)
        if index:
            return self._reader(app, 0)
        return importlib.import_module("ocr_page").ours(self._options)

    def turn(
        self, app: str, pages: Sequence[Any], threads: int, warm: Sequence[Any], end: float
    ) -> tuple[float, int, int]:
        """Have each thread read all pages, or stop at the time `end`.

        Return the seconds, the pages that were read, and the items that were found on them.
        """
        readers = [self._reader(app, index) for index in range(threads)]
        images, awake = list(map(self._image, pages)), time.time() + WAKING_SECONDS
        while warm and time.time() < awake:
            self.turn(app, warm, threads, (), awake)

        def read_all(read: Callable[[Any], Any]) -> list[int]:
            return [len(read(image)) for image in images if time.time() < end]

        spread = self._pool(threads).map if threads > 1 else map
        start = time.perf_counter()
        found = [count for counts in spread(read_all, readers) for count in counts]
        return time.perf_counter() - start, len(found), sum(found)

    def serve(self) -> None:
        answers = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        for line in sys.stdin:
            try:
                result = self.turn(*json.loads(line))
            except Exception:  # the other applications' engines must still be built
                traceback.print_exc()
                result = None
            print(json.dumps(result), file=answers, flush=True)


if __name__ == "__main__":
    Timer(*sys.argv[1:]).serve()
