"""The start of each Python process under `paddle2trt run`."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from pathlib import Path

from paddle2trt.adapters import imports, profile
from paddle2trt.dropin.installing import install
from paddle2trt.tiering.launch import LAUNCH
from paddle2trt.tiering.leftovers import KEEPER

ENTERED = "entered"  # the file that shows that some process has got this far
PROFILE = ".profile"


def start() -> None:
    if LAUNCH is None or LAUNCH.pid == os.getpid():
        return
    folder = Path(LAUNCH.folder)
    install(adapters=LAUNCH.adapters, **LAUNCH.options)
    with contextlib.suppress(OSError):
        (folder / ENTERED).touch()
    if KEEPER:
        atexit.register(KEEPER.discard)  # it runs last, so after the wait for this process's builds
    if LAUNCH.profile:
        profile.start()
        atexit.register(_save_profile, folder, os.getpid(), os.getppid() == LAUNCH.pid)


def triggers() -> list[str]:
    """Return the packages whose import `start` can wait for, or none if it cannot wait."""
    return [] if LAUNCH is None or LAUNCH.profile else sorted(imports.awaited() | {"paddle2trt"})


def _save_profile(folder: Path, pid: int, is_the_command: bool) -> None:
    """A forked process has no sampling thread, and a helper without Paddle is of no interest."""
    if os.getpid() == pid and (is_the_command or "paddle" in sys.modules):
        lines = ([] if is_the_command else [f"in process {pid}:"]) + profile.lines()
        with contextlib.suppress(OSError):
            (folder / f"{pid}{PROFILE}").write_text("\n".join(lines), "utf-8", "backslashreplace")
