"""Paddle's static mode, default program and global scope, while other threads use Paddle too.

They belong to the whole process, so one thread at a time builds a program, be it ours or the
application's.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import threading
import time
from collections.abc import Iterator
from traceback import walk_stack
from typing import Any

from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.forks import ForkLock

_building = ForkLock("the building of a static program had begun")


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if before is None else setattr(owner, name, before)


@contextlib.contextmanager
def mode_kept_to_thread() -> Iterator[None]:
    """Admit one thread, and keep those that start meanwhile from inheriting its static mode.

    Paddle's mode belongs to each thread, but a new one begins in the mode that was last set.
    """
    thread = threading.get_ident()
    kind: Any = type(pir.paddle().base.framework.global_var)

    def assign(state: Any, name: str, value: Any) -> None:
        if name == "_dygraph_tracer_" and threading.get_ident() == thread:
            pir.native()._switch_tracer(value)
            vars(state)[name] = value
        elif name == "_dygraph_tracer_" and value is None and "_dygraph_tracer_" in vars(state):
            with _building:  # another thread's `enable_static` waits its turn
                usual(state, name, value)
        else:
            usual(state, name, value)

    _share_lock_with_paddle()
    with _building:
        usual = kind.__setattr__
        with replaced(kind, "__setattr__", assign):
            yield


@contextlib.contextmanager
def default_program_to_itself() -> Iterator[None]:
    """Refuse while another thread is in static mode, where it can add ops without the lock."""
    with mode_kept_to_thread():
        local = pir.paddle().base.framework.global_var
        tables = [one for one in gc.get_referents(local) if isinstance(one, dict)]
        others = [one for table in tables for one in [*table.values()] if one is not vars(local)]
        if any(isinstance(one, dict) and one.get("_dygraph_tracer_", 0) is None for one in others):
            raise Error("another thread is in static mode, and Paddle has one default program")
        yield


@contextlib.contextmanager
def in_static_mode() -> Iterator[None]:
    """`IrGuard` alone would switch the mode in a way that needs the main thread."""
    paddle = pir.paddle()
    with mode_kept_to_thread(), paddle.base.framework._dygraph_guard(None):  # noqa: SIM117
        with paddle.pir_utils.IrGuard():
            yield


@contextlib.contextmanager
def loading_into(scope: Any) -> Iterator[None]:
    """Have this thread load weights into `scope`. `scope_guard` would apply to every thread."""
    module, thread = pir.paddle().static.pir_io, threading.get_ident()

    def global_scope() -> Any:
        return scope if threading.get_ident() == thread else usual()

    with _building:
        usual = module.global_scope
        with replaced(module, "global_scope", global_scope):
            yield


@functools.cache
def _share_lock_with_paddle() -> None:
    """`to_static` and `jit.save` enter static mode through one guard, which now takes the lock."""
    base = pir.paddle().base
    usual = base.framework._dygraph_guard

    @contextlib.contextmanager
    def guard(tracer: Any) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if tracer is None:
                with contextlib.suppress(Error):  # its holder was left behind by a fork
                    stack.enter_context(_building)
            stack.enter_context(usual(tracer))
            yield

    base.framework._dygraph_guard = guard
    unlocked = base.dygraph.base._switch_to_static_graph_(None).__code__
    while _runs_in_another_thread(unlocked):
        time.sleep(0.01)


def _runs_in_another_thread(code: Any) -> bool:
    tops = sys._current_frames()  # noqa: SLF001
    del tops[threading.get_ident()]
    return any(frame.f_code is code for top in tops.values() for frame, _ in walk_stack(top))
