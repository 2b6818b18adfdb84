"""A model's stats. Under `paddle2trt run` they are kept in files too, however the process ends."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import struct
import tempfile
import uuid
from pathlib import Path
from typing import Any
from weakref import WeakSet

from paddle2trt.tiering import log
from paddle2trt.tiering.launch import LAUNCH
from paddle2trt_compiler.loader.mapped import map_file
from paddle2trt_runtime import threads

COUNTS = struct.Struct("<QQ")
BACKENDS = ("paddle", "tensorrt")
TIERS = ("paddle", "quick", "tuned")
# The reasons that the model's first engine ends, whichever process has built it.
NO_CALL, NOT_READY = "it has had no call", "its first engine is not ready"
TOO_SLOW = "engine is not used"  # in the reason, once an engine has lost its trial
ASKED = "asked"  # the precision of the options, which is not shown. "precision" is the engine's.

_saved: dict[str, tuple[dict[str, Any], dict[str, int]]] = {}  # facts and calls outlast a model


class Stats:
    def __init__(self, path: str, precision: str) -> None:
        self._facts: dict[str, Any] = {"path": path, "precision": precision, "reason": None}
        self._facts[ASKED] = precision
        self._warned = False
        self.restart()
        _all.add(self)
        # The first call holds a lock. Left to the pool's thread, a fork could inherit it locked.
        with contextlib.suppress(OSError):
            tempfile.gettempdir()

    def restart(self) -> None:
        """Count from zero. A forked process does, so that no call is reported twice."""
        self._calls, self._lock = dict.fromkeys(BACKENDS, 0), threads.RLock()
        self._facts |= {"tier": "paddle", "ranges": {}, "engines": [], "builds": 0}
        self._name = uuid.uuid4().hex
        self._file = Path(LAUNCH.folder, self._name) if LAUNCH else None
        self._mapped: Any = None

    def count(self, backend: str) -> None:
        with self._lock:
            self._calls[backend] += 1
            if self._mapped is not None:
                COUNTS.pack_into(self._mapped, 0, *self._calls.values())
            else:
                self.save()

    def update(self, **facts: Any) -> None:
        with self._lock:
            if any(self._facts.get(name) != fact for name, fact in facts.items()):
                self._facts |= facts
                self.save()

    def add_build(self) -> None:
        with self._lock:
            self.update(builds=self._facts["builds"] + 1)

    def warn(self, text: str) -> None:
        """Warn of a model's first trouble. The stats tell of any later one."""
        warned, self._warned = self._warned, True
        path = log.printable(self._facts["path"])
        (log.info if warned else log.warn)(f"{path}: {text}")

    def to_dict(self) -> dict[str, Any]:
        with self._lock:
            found = copy.deepcopy({"path": self._facts["path"], "calls": self._calls} | self._facts)
        del found[ASKED]
        return found

    def save(self) -> None:
        _saved[self._name] = self._facts, self._calls
        if self._file is None:
            return
        try:
            if self._mapped is None:
                with self._file.with_suffix(".calls").open("w+b", buffering=0) as file:
                    file.write(COUNTS.pack(*self._calls.values()))
                    self._mapped = map_file(file.fileno(), COUNTS.size)
            self._file.write_text(json.dumps(self._facts))
            self._file.replace(self._file.with_suffix(".json"))
        except (OSError, ValueError) as error:
            self._file = None
            if not isinstance(error, FileNotFoundError):  # or else the launch has ended
                log.tell(
                    f"{self._facts['path']}: the summary, --report and --wait will miss the calls "
                    f"of process {os.getpid()}, which cannot save them: {error}"
                )


def _after_fork() -> None:
    _saved.clear()
    for stats in _all:
        stats.restart()


_all: WeakSet[Stats] = WeakSet()
os.register_at_fork(after_in_child=_after_fork)


def read_all() -> list[dict[str, Any]]:
    """Return each model's stats, added up over its copies and over the processes of a launch."""
    models: dict[tuple[Any, Any], list[dict[str, Any]]] = {}
    own = {name: facts | {"calls": dict(calls)} for name, (facts, calls) in _saved.copy().items()}
    for stats in (_read_files() | copy.deepcopy(own)).values():
        models.setdefault((stats["path"], stats.pop(ASKED)), []).append(stats)
    return [_added(models[key]) for key in sorted(models)]


def _read_files() -> dict[str, dict[str, Any]]:
    found = {}
    for path in sorted(Path(LAUNCH.folder).glob("*.json")) if LAUNCH else ():
        with contextlib.suppress(OSError):
            counts = COUNTS.unpack(path.with_suffix(".calls").read_bytes())
            calls = dict(zip(BACKENDS, counts, strict=True))
            found[path.stem] = json.loads(path.read_bytes()) | {"calls": calls}
    return found


def _added(copies: list[dict[str, Any]]) -> dict[str, Any]:
    """Take the best engines, and the reason of the copy that has left the most calls to Paddle."""
    best = max(copies, key=lambda one: (TIERS.index(one["tier"]), *one["calls"].values()))
    copies = sorted(copies, key=lambda one: -one["calls"]["paddle"])
    reasons = [one["reason"] for one in copies if one["reason"]]
    lasting = [reason for reason in reasons if reason not in (NO_CALL, NOT_READY)]
    calls = {name: sum(one["calls"][name] for one in copies) for name in BACKENDS}
    return best | {
        "calls": calls,
        "builds": sum(one["builds"] for one in copies),
        "reason": next(iter(lasting or ([] if best["engines"] else reasons)), None),
    }
