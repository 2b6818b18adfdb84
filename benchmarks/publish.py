"""Writes the table in docs/speed.md, and its chart, from results.json. Needs matplotlib."""

from __future__ import annotations

import json
import re
import statistics
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parents[1] / "docs/speed.md"
TABLE = re.compile(r"^\| model \| shape \|.*\n(\|.*\n)+", re.MULTILINE)
HEADER = ("model", "shape", "GPU", "engine ms", "speedup", "call ms", "speedup", "build s")
KINDS = ("engine", "call")
Row = dict[str, Any]


def speedup(row: Row, kind: str, side: str = "ours") -> float:
    return row[f"{kind}_ms"]["peer"] / row[f"{kind}_ms"][side]


def compared(results: dict[str, Any]) -> list[Row]:
    """Return the rows in which the peer has an engine that is right."""
    rows, limit = results["rows"], results["setting"]["tolerance"]
    return [row for row in rows if "peer_error" not in row and row["error"]["peer"] <= limit]


def table(results: dict[str, Any]) -> str:
    fair = compared(results)

    def pair(values: dict[str, float], digits: int) -> str:
        return f"{values['ours']:.{digits}f} / {values['peer']:.{digits}f}"

    def cells(row: Row) -> list[str]:
        if "peer_error" in row:
            return [row["model"], "the ONNX route fails", *[""] * 6]
        line = [row["model"], "x".join(map(str, row["shape"])), row["gpu"].split()[1]]
        for kind in KINDS:
            ratio = f"{speedup(row, kind):.2f}" if row in fair else "the route's is wrong"
            line += [pair(row[f"{kind}_ms"], 3), ratio]
        return [*line, pair(row["build_s"], 0)]

    def means(title: str, side: str) -> list[str]:
        if not (rows := [row for row in fair if side in row["engine_ms"]]):
            return []
        engine, call = (
            f"**{statistics.geometric_mean(speedup(row, kind, side) for row in rows):.2f}**"
            for kind in KINDS
        )
        return [title, f"{len(rows)} rows", "", "", engine, "", call, ""]

    lines = [HEADER, ["---"] * len(HEADER), *map(cells, results["rows"])]
    lines += [means("geometric mean", "ours"), means("with hot shapes", "hot")]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines if line)


def chart(results: dict[str, Any], path: Path) -> None:
    import matplotlib.pyplot as plt

    rows = compared(results)
    labels = [f"{row['model']}, batch {row['shape'][0]}" for row in rows]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "paddle2trt"})
    figure, axes = plt.subplots(figsize=(8, 1 + 0.4 * len(rows)), layout="constrained")
    for shift, name in ((-0.2, "engine"), (0.2, "call")):
        places = [index + shift for index in range(len(rows))]
        bars = axes.barh(places, [speedup(row, name) for row in rows], 0.4, label=name)
        axes.bar_label(bars, fmt="%.2f", padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), labels)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("speedup over the ONNX route")
    axes.legend()
    figure.savefig(path, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))


if __name__ == "__main__":
    measured = json.loads(RESULTS.read_text())
    PAGE.write_text(TABLE.sub(lambda _: table(measured), PAGE.read_text()))
    chart(measured, PAGE.with_suffix(".svg"))
