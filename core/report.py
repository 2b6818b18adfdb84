"""Where each op of a program goes, through which plugin, and why not."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

TENSORRT, PADDLE, FOLDED = "tensorrt", "paddle", "folded"


@dataclass(frozen=True)
class Report:
    """The plan for a program. Print it, or read it through `to_dict`."""

    _trt_version: str
    _precision: str
    _steps: list[str]
    _ops: list[dict[str, Any]]
    _fp32_ops: list[dict[str, Any]] = field(default_factory=list)
    _plugin_errors: dict[str, str] = field(default_factory=dict)

    @property
    def engines(self) -> int:
        """The number of TensorRT engines."""
        return self._steps.count(TENSORRT)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON data."""
        return {"engines": self.engines} | {key[1:]: item for key, item in asdict(self).items()}

    @classmethod
    def _from_dict(cls, saved: dict[str, Any]) -> Report:
        return cls(**{f"_{key}": item for key, item in saved.items() if key != "engines"})

    def _left_to_paddle(self) -> list[str]:
        found = Counter((op["name"], op["reason"]) for op in self._ops if op["placement"] == PADDLE)
        return [f"  {name} x{count}: {reason}" for (name, reason), count in found.items()]

    def __repr__(self) -> str:
        return f"Report(engines={self.engines}, ops={len(self._ops)})"

    def __str__(self) -> str:
        places = Counter(op["placement"] for op in self._ops)
        route = f" ({', '.join(self._steps)})" if PADDLE in self._steps else ""
        lines = [
            f"TensorRT {self._trt_version}, {self._precision}: {self.engines} "
            f"engine{'s' * (self.engines != 1)}{route}",
            f"{len(self._ops)} ops: {places[TENSORRT]} in TensorRT, {places[FOLDED]} folded, "
            f"{places[PADDLE]} left to Paddle",
        ]
        placed = Counter((o["name"], o["plugin"]) for o in self._ops if o["placement"] == TENSORRT)
        width = max((len(name) for name, _ in placed), default=0)
        sections = {
            "In TensorRT": [
                f"  {name:<{width}} {count:>5}  {plugin}"
                for (name, plugin), count in placed.most_common()
            ],
            "Left to Paddle": self._left_to_paddle(),
            "Kept in fp32": [f"  {o['name']}#{o['id']}: {o['reason']}" for o in self._fp32_ops],
            "Plugins not loaded": [f"  {n}: {error}" for n, error in self._plugin_errors.items()],
        }
        for title, rows in sections.items():
            lines += ["", f"{title}:", *rows] if rows else []
        return "\n".join(lines)
