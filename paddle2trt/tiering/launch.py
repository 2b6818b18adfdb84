"""What `paddle2trt run` tells the application's processes, through their environment."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import asdict, dataclass
from typing import Any

from paddle2trt_runtime.errors import Error

VARIABLE = "PADDLE2TRT_RUN"


@dataclass(frozen=True)
class RunSettings:
    options: dict[str, Any]
    wait: bool
    report: str | None
    folder: str  # where each process keeps its stats
    pid: int  # of the application's parent, which reports
    worker_python: str | None = None
    adapters: bool = True
    profile: bool = False

    def environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}


def current() -> RunSettings | None:
    text = os.environ.get(VARIABLE)
    return RunSettings(**json.loads(text)) if text else None


LAUNCH = current()
_worker_python = LAUNCH.worker_python if LAUNCH else None


def with_flags(options: dict[str, Any]) -> dict[str, Any]:
    """The flags of `run` fill in what a call of `jit` or `accelerate` leaves out."""
    return (LAUNCH.options if LAUNCH else {}) | options


def worker_python() -> str | None:
    """Return the Python that this process's workers run on, unless that is its own."""
    return _worker_python


def set_worker_python(python: str | os.PathLike[str] | None) -> None:
    """None changes nothing, so that `install` and `jit` keep what `run` was given."""
    global _worker_python
    if python is not None:
        _worker_python = find_python(python)


def find_python(python: str | os.PathLike[str]) -> str:
    """Return its absolute path. A link is kept, since it selects a virtual environment."""
    found = isinstance(python, str | os.PathLike) and shutil.which(os.path.expanduser(python))
    if not found:
        raise Error(
            f"the workers' Python, {python}, is not an executable file. "
            "Give the Python of an environment that has paddle2trt, such as ENV/bin/python."
        )
    return os.path.abspath(found)
