"""The resident memory of a process, as Linux counts it."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple


class Memory(NamedTuple):
    """In MiB."""

    peak: float
    kept: float

    def beyond(self, other: Memory) -> Memory:
        return Memory(self.peak - other.peak, self.kept - other.kept)


def resident(pid: int | str = "self") -> Memory:
    """A process that has ended has none."""
    status = Path(f"/proc/{pid}/status").read_text()
    found = dict(re.findall(r"(VmHWM|VmRSS):\s*(\d+)", status))
    return Memory(*(int(found.get(field, 0)) / 1024 for field in ("VmHWM", "VmRSS")))


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")
