"""Finding an engine's input limits on Paddle, while another thread builds or refits it."""

from __future__ import annotations

import logging
from collections import deque
from concurrent.futures import Future
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

from paddle2trt_compiler.builder.network import Network
from paddle2trt_compiler.guards.limits import Limits, input_limits
from paddle2trt_compiler.guards.watches import merged
from paddle2trt_compiler.passes.plan import Plan
from paddle2trt_compiler.progress import Callback
from paddle2trt_compiler.timing import timed
from paddle2trt_runtime.format.model import EngineStep

logger = logging.getLogger(__name__)


class LimitSearch:
    """The building thread `add`s `count` networks. `meanwhile` is the waiting thread's callback."""

    def __init__(self, plan: Plan, count: int, first: Callback) -> None:
        self._plan, self._count, self._first = plan, count, first
        self._networks: SimpleQueue[Network | None] = SimpleQueue()
        self._found: deque[Limits | None] = deque()

    def add(self, made: Network) -> None:
        self._networks.put(made)

    def meanwhile(self, building: Future[Any]) -> None:
        building.add_done_callback(lambda _: self._networks.put(None))
        if self._first:
            self._first(building)
        for _ in range(self._count):
            made = self._networks.get()
            if made is None or (building.done() and building.exception()):
                return
            with timed(logger, "input limits"):
                exposure = made.exposure
                self._found.append(input_limits(self._plan, exposure) if exposure else None)

    def limited(self, step: EngineStep) -> EngineStep:
        """Return the step of the next network, with its limits."""
        if (limits := self._found.popleft()) is None:
            return step
        return replace(step, guards=merged([*step.guards, *limits.guards]), floors=limits.floors)
