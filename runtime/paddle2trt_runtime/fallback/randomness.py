"""Keeping our own runs out of the application's random stream, which all its threads share."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from paddle2trt_runtime import threads
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.forks import ForkLock

SEED = 0x70327472


class _PrivateStream:
    """A second state of Paddle's generator. The application's own is set aside, and never rewound.

    With no other thread, each use gives the same numbers, so that two runs can be compared.
    Otherwise each is seeded anew, since another thread that draws meanwhile gets these numbers.
    """

    def __init__(self) -> None:
        self._generator = pir.native().default_cpu_generator()
        self._lock, self._users = ForkLock("a comparison with Paddle had begun"), 0
        self._index: int | None = None

    def __enter__(self) -> Any:
        with self._lock:
            if not self._users:
                self._switch()
            self._users += 1
        return self._generator

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._switch_back()

    def _switch(self) -> None:
        generator, self._is_alone = self._generator, threads.is_alone()
        self._theirs = generator.get_state_index()
        if self._index is None:
            self._index = generator.register_state_index(pir.native().Generator().get_state())
        generator.set_state_index(self._index)
        generator.manual_seed(SEED) if self._is_alone else generator.seed()
        self._seed = generator.initial_seed()

    def _switch_back(self) -> None:
        generator = self._generator
        was_seeded, state = generator.initial_seed() != self._seed, generator.get_state()
        generator.set_state_index(self._theirs)
        if was_seeded and not self._is_alone:  # by another thread, for the application
            generator.set_state(state)


_stream = functools.cache(_PrivateStream)


@contextmanager
def private_randomness(may_draw: bool = True) -> Iterator[list[bool]]:
    """Give the body its own random numbers. The yielded list then holds whether any were drawn."""
    if not may_draw:
        yield [False]
        return
    with _stream() as generator:
        before, drew = pickle.dumps(generator.get_state()), list[bool]()  # states have no `==`
        try:
            yield drew
        finally:
            drew.append(pickle.dumps(generator.get_state()) != before)
