"""A limit on the time that goes to creating further execution contexts.

TensorRT 8.6 holds the GIL while it creates one, which takes as long as dozens of calls. So every
thread of the application stalls, whichever thread does it.
"""

from __future__ import annotations

import time

MAX_SHARE = 0.05  # of wall time
MAX_BURST = 0.5  # seconds of stalls that can be saved up


class StallBudget:
    """A token bucket. It only guides choices, so it needs no lock."""

    def __init__(self) -> None:
        self._balance, self._updated = MAX_BURST, time.monotonic()
        self._has_overlapping_calls = False

    def spend_on_slot(self, seconds: float) -> bool:
        """Say whether a stall may begin now, and if so charge for it."""
        self._has_overlapping_calls = True
        return self._spend(seconds, may_burst=True)

    def spend_on_graph(self, seconds: float) -> bool:
        """Where calls overlap, they hide each other's enqueues, and a stall stops them all.

        Shapes that are equally common earn their graphs together, so these stalls are spread out.
        """
        return self._spend(seconds, may_burst=not self._has_overlapping_calls)

    def _spend(self, seconds: float, may_burst: bool) -> bool:
        now = time.monotonic()
        balance = min(self._balance + MAX_SHARE * (now - self._updated), MAX_BURST)
        allowed = balance > 0 if may_burst else balance >= MAX_BURST
        self._balance, self._updated = balance - seconds * allowed, now
        return allowed


budget = StallBudget()  # of the process, like the GIL
