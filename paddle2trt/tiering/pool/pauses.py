"""Short pauses of the application, in which the pool's threads get the GIL.

Paddle holds it for a whole call. Without pauses, each step of sending a job or of loading an engine
would wait for one such call.
"""

from __future__ import annotations

import time
from collections.abc import Callable

SAVED_SHARE, MAX_SAVED_SECONDS = 0.005, 0.15  # of the time in which the application computes
MAX_SHARE = 0.1  # that one pause takes, of that time since the pause before it
MIN_SECONDS, STEP_SECONDS = 0.0001, 0.002


class Pauses:
    """Time is saved up while the pool only waits, and spent once it has work."""

    def __init__(self) -> None:
        self._saved, self._clocks = 0.0, _clocks()

    def pause(self, has_work: Callable[[], bool]) -> None:
        before, self._clocks = self._clocks, _clocks()
        computed = min(now - then for now, then in zip(self._clocks, before, strict=True))
        earned = computed * SAVED_SHARE
        self._saved = min(self._saved + earned, MAX_SAVED_SECONDS)
        if earned < MIN_SECONDS:
            return
        start, longest = time.monotonic(), min(self._saved, computed * MAX_SHARE)
        time.sleep(min(earned, STEP_SECONDS))  # in which a thread can find that it has work
        while has_work() and time.monotonic() - start + STEP_SECONDS < longest:
            time.sleep(STEP_SECONDS)
        self._saved = max(self._saved - (time.monotonic() - start), 0)


def _clocks() -> tuple[float, float]:
    return time.monotonic(), time.process_time()
