"""Writes the table in docs/speed.md, and its chart, from results.json. Needs matplotlib."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parents[1] / "docs/speed.md"
TABLE = re.compile(r"^\| model \| shape \|.*\n(\|.*\n)+", re.MULTILINE)
HEADER = ("model", "shape", "level", "engine ms", "speedup", "call ms", "speedup", "build s")
BUILDS = ("build_s", "peer_build_s", "expert_build_s")


def table(results: dict[str, Any]) -> str:
    def times(values: dict[str, float]) -> str:
        return " / ".join(f"{value:.2f}" for value in values.values())

    def engine_speedups(row: dict[str, Any]) -> str:
        return times({key: row[key] for key in ("engine_speedup", "like_for_like") if key in row})

    def engine_times(row: dict[str, Any]) -> str:
        limit = results["tolerance"]
        marks = {side: "" if error <= limit else "†" for side, error in row["error"].items()}
        return " / ".join(f"{ms:.2f}{marks[side]}" for side, ms in row["engine_ms"].items())

    def cells(row: dict[str, Any]) -> tuple[object, ...]:
        if "peer_error" in row:
            return row["model"], "the ONNX route fails", row["level"], *[""] * 5
        return (
            row["model"],
            "x".join(map(str, row["shape"])),
            row["level"],
            engine_times(row),
            engine_speedups(row),
            times(row["call_ms"]),
            f"{row['call_speedup']:.2f}",
            " / ".join(f"{row[key]:.0f}" for key in BUILDS if key in row),
        )

    mean = results["geometric_mean"]
    engine, call = f"**{engine_speedups(mean)}**", f"**{mean['call_speedup']:.2f}**"
    means = ("geometric mean", "", "", "", engine, "", call, "")
    lines = [HEADER, ["---"] * len(HEADER), *map(cells, results["rows"]), means]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def chart(results: dict[str, Any], path: Path) -> None:
    import matplotlib.pyplot as plt

    rows = [row for row in results["rows"] if "peer_error" not in row]
    labels = [f"{row['model']}, batch {row['shape'][0]}, level {row['level']}" for row in rows]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "paddle2trt"})
    figure, axes = plt.subplots(figsize=(8, 6), layout="constrained")
    for shift, name in ((-0.2, "engine"), (0.2, "call")):
        places = [index + shift for index in range(len(rows))]
        bars = axes.barh(places, [row[f"{name}_speedup"] for row in rows], 0.4, label=name)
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
