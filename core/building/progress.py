"""Waiting for a long build: progress on a terminal, silence in a pipe, and a prompt Ctrl-C."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")
QUIET_SECONDS = 2.0


def run_patiently(title: str, work: Callable[..., Result], *args: Any) -> Result:
    """Return `work(*args)`. It runs in a thread, since TensorRT's builder ignores signals."""
    results: list[Result] = []
    errors: list[BaseException] = []

    def target() -> None:
        try:
            results.append(work(*args))
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=target, name="paddle2trt-build", daemon=True)
    thread.start()
    thread.join(QUIET_SECONDS)
    if thread.is_alive() and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        columns = (SpinnerColumn(), TextColumn(title), TimeElapsedColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
            progress.add_task(title, total=None)
            thread.join()
    thread.join()
    if errors:
        raise errors.pop()
    return results.pop()
