"""Following one start of an application until it is on engines, for `applications.py --until`."""

from __future__ import annotations

import re
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from application_runs import Run

TIERS = ("quick", "tuned")
POLL_SECONDS = 0.2
MIN_SECONDS = 0.3  # of a stage that is shown
LINE = re.compile(r"\S+ \[(\d+)\] (.*)")
STAGE = re.compile(r"(.*?)(?: at .*)?(?:: |: stopped after )(\d+\.\d+) s")
END = re.compile(r"(Start|Job) took (\d+\.\d+) s")
TITLE = re.compile(r"(.*: level \d), ")
EVENT = re.compile(r"st\w+ed worker|the \w+ build|level \d, |is not used|attempt failed|Start took")
WIDTH = 240


@dataclass
class Build:
    """What a worker has logged of one job. Its stages nest, and Paddle runs beside the engine's."""

    began: float
    title: str = "a job"
    seconds: float | None = None
    stages: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        stages = (f"{name} {s:.1f}" for name, s in self.stages.most_common() if s >= MIN_SECONDS)
        took = "unfinished" if self.seconds is None else f"{self.seconds} s"
        return f"{self.title}, from {self.began} s, {took}: {', '.join(stages)}"


class Timeline:
    def __init__(self) -> None:
        self.builds, self.starts = list[Build](), list[float]()
        self._open: dict[str, Build] = {}

    def read(self, line: str, now: float) -> None:
        if not (parts := LINE.match(line)):
            return
        pid, text = parts[1], re.sub(r"^/[^:]*/([^/:]+)/[^/:]+:", r"\1:", parts[2])
        if EVENT.search(text):
            _show(now, f"[{pid}] {text}"[:WIDTH])
        if (end := END.fullmatch(text)) and end[1] == "Start":
            self.starts.append(float(end[2]))
        elif end and pid in self._open:
            self._open[pid].seconds = float(end[2])
            _show(now, f"[{pid}] {self._open.pop(pid)}")
        elif stage := STAGE.fullmatch(text):
            self._build(pid, now - float(stage[2])).stages[stage[1]] += float(stage[2])
        elif title := TITLE.match(text):
            self._build(pid, now).title = title[1]

    def _build(self, pid: str, began: float) -> Build:
        if pid not in self._open:
            self._open[pid] = Build(round(began, 1))
            self.builds.append(self._open[pid])
        return self._open[pid]


def follow(run: Run, last: str, deadline: float) -> dict[str, Any]:
    """Print events as they happen. Return the seconds until every model had each tier."""
    reached: dict[str, Any] = dict.fromkeys(TIERS[: TIERS.index(last) + 1])
    timeline, read, shown = Timeline(), 0, set[tuple[str, str]]()
    while reached[last] is None and time.time() < deadline and not run.has_ended():
        time.sleep(POLL_SECONDS)
        models, lines = run.models(), run.log().split("\n")[:-1]
        now = round(time.time() - run.began, 1)
        for line in lines[read:]:
            timeline.read(line, now)
        read = len(lines)
        for model in models:
            if model["tier"] in TIERS and (key := (_name(model), model["tier"])) not in shown:
                shown.add(key)
                _show(now, f"{key[0]} IS ON A {key[1].upper()} ENGINE, in {model['precision']}")
        for tier in (tier for tier, seconds in reached.items() if seconds is None):
            if models and all(model["tier"] in (tier, TIERS[-1]) for model in models):
                reached[tier] = now
                _show(now, f"ALL ARE ON {tier.upper()} ENGINES")
    _summarize(run, timeline)
    return reached


def _summarize(run: Run, timeline: Timeline) -> None:
    pages = [f"{row['seconds']} s, ending at {row['ended']} s" for row in run.rows()]
    print(f"\n{len(pages)} pages. The first and the last: {'; '.join(pages[:1] + pages[-1:])}")
    print(f"Seconds for Paddle's import and a builder: {[s for s in timeline.starts if s]}")
    print(*timeline.builds, sep="\n")
    for model in run.models():
        facts = {key: model[key] for key in ("tier", "precision", "builds", "calls", "reason")}
        print(f"{_name(model)}: {facts}")
    if run.has_ended():
        print(*run.details()["output"][-20:], sep="\n")


def _name(model: dict[str, Any]) -> str:
    return Path(model["path"]).parent.name


def _show(now: float, text: str) -> None:
    print(f"{now:6.1f} s  {text}", flush=True)
