"""Comparing a Layer that draws random numbers with its trace, by giving the trace the same ones."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from paddle2trt_compiler.baseline.models import BaselineModel
from paddle2trt_compiler.baseline.perturbation import Perturbation
from paddle2trt_runtime import threads
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir

THREADS = "it draws random numbers, and other threads keep its trace from being given the same ones"
OTHERS = "it draws random numbers that its trace does not draw alike"


@dataclass(frozen=True)
class Draws:
    """The states of Paddle's CPU generator around a call."""

    before: Any
    after: Any
    was_alone: bool  # or else another thread may have drawn some of the numbers

    @contextlib.contextmanager
    def again(self) -> Iterator[Any]:
        """Give the body the call's numbers, unless another thread could get them a second time."""
        if not (self.was_alone and threads.is_alone()):
            raise Error(THREADS)
        generator = pir.native().default_cpu_generator()
        present = generator.get_state()
        generator.set_state(self.before)
        try:
            yield generator
        finally:
            generator.set_state(present)


def record(call: Callable[[], Any]) -> tuple[Any, Draws]:
    generator = pir.native().default_cpu_generator()
    was_alone, before = threads.is_alone(), generator.get_state()
    results = call()
    return results, Draws(before, generator.get_state(), was_alone)


@dataclass(frozen=True)
class Replay(BaselineModel):
    """Every run of it has to draw just what the recorded call drew."""

    program: BaselineModel
    draws: Draws

    def run(
        self, feeds: Mapping[str, Array], perturbation: Perturbation | None = None
    ) -> list[Array]:
        with self.draws.again() as generator:
            outputs, after = self.program.run(feeds, perturbation), generator.get_state()
        if perturbation is None and pickle.dumps(after) != pickle.dumps(self.draws.after):
            raise Error(OTHERS)
        return outputs
