"""How an unchanged OCR application fares under `paddle2trt run`, from an empty cache.

    applications.py --json FILE [OPTIONS] APP.py[:FUNCTION] [ARGS...]

The application is started with `OUT.json PAGES FIRST_SEED [WIDTHxHEIGHT]` after its ARGS. For each
page it calls `page(seed, size)` and then `accuracy(lines, truth)`, from a module `pages` beside it.
Or else FUNCTION takes the ARGS as paths, and returns a function that is called with each image.

`--until` only shows the stages of the first start, and stops once all models have a tier. Without
it, each figure has `met`, which is null if the time ran out. The exit status says if all are met.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from application_runs import Run
from application_stages import TIERS, follow

FIGURES = ("first_page", "engines", "share", "hold_up", "second_start", "kill", "memory", "text")
# The most that each step may take, as a share of all the time. The last steps have what is left.
START_SHARE, ENGINES_SHARE, LATER_SHARE = 0.2, 0.55, 0.08
POLL_SECONDS, SAVE_SECONDS = 0.2, 5
BUILD_SECONDS = 2  # into a build, its worker is killed
PAUSE_SECONDS = 2  # between the pages of that run, which shares the processor with two others
FLAT_MB = 32
BUILD_EVENT = re.compile(r"\[(\d+)\] (?:.*: (level) 0, \d+ samples|Job took)")


class Benchmark:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.began = self._saved = time.time()
        self.deadline = self.began + options.seconds
        self.figures: dict[str, dict[str, Any]] = {name: {"met": None} for name in FIGURES}
        self.runs: dict[str, Run] = {}

    def start(self, name: str, flags: list[str] | None, cache: str = "", **probe: Any) -> Run:
        options = self.options
        command, probe = list(options.command), probe | {"size": options.size}
        if ":" not in command[0]:
            command += [str(self.folder / f"{name}.json"), "1000000", "0"]
            command += [options.size] if options.size else []
        given = ["--device", options.device, *shlex.split(options.flags)]
        flags = None if flags is None else [*given, *flags]
        engines = self.folder / cache if cache else options.cache or self.folder / "cache"
        run = Run(self.folder / name, command, flags, engines, deadline=self.deadline, **probe)
        self.runs[name] = run
        return run

    def until(self, condition: Callable[[], Any], share: float = 1) -> None:
        deadline = min(self.deadline, time.time() + share * self.options.seconds)
        while not condition() and time.time() < deadline:
            time.sleep(POLL_SECONDS)
            if time.time() > self._saved + SAVE_SECONDS:
                self.save()

    def first_page(self, run: Run) -> dict[str, Any]:
        self.until(lambda: run.rows() or run.has_ended(), START_SHARE)
        if not run.rows():
            sys.exit("\n".join([*run.details()["output"], "The application has read no page."]))
        return run.rows()[0]

    def record(self, name: str, met: bool | None, **facts: Any) -> None:
        if self.figures[name] != {"met": met, **facts}:
            self.figures[name] = {"met": met, **facts}
            self.save()

    def show(self, *names: str) -> None:
        for name in names:
            facts = dict(self.figures[name])
            verdict = {True: "met", False: "MISSED", None: "UNFINISHED"}[facts.pop("met")]
            print(f"{time.time() - self.began:4.0f} s  {name} {verdict}: {json.dumps(facts)}")
        sys.stdout.flush()

    def save(self) -> None:
        document = {"command": self.options.command, "device": self.options.device}
        document["figures"] = self.figures
        document["runs"] = {name: run.details() for name, run in self.runs.items()}
        partial = self.options.json.with_suffix(".partial")
        partial.write_text(json.dumps(document, indent=1))
        partial.replace(self.options.json)
        self._saved = time.time()

    def time_tiers(self) -> None:
        reached = follow(self.start("cold", ["-v"]), self.options.until, self.deadline)
        self.figures = {tier: {"met": bool(s) or None, "seconds": s} for tier, s in reached.items()}
        print(json.dumps(reached), flush=True)

    def measure(self) -> None:
        for name in ("warm-up", "plain"):  # the first fills the caches of the disk and of Python
            plain = self.first_page(self.start(name, None, count=1))
            self.runs[name].stop()
        self.cold_start(plain)
        second = self.second_start(plain)
        self.start("truth", None, count=self.options.pages)
        killed = self.start("killed", [], "empty", cycle=self.options.pages, pause=PAUSE_SECONDS)
        steps = [Soak(self, second).step, Kill(self, killed).step, self.compare]
        self.until(lambda: all([step() for step in steps]))  # noqa: C419
        self.show("kill", "memory", "text")

    def cold_start(self, plain: dict[str, Any]) -> None:
        cold = self.start("cold", [])
        first = self.first_page(cold)
        ratio = round(first["seconds"] / plain["seconds"], 2)
        facts = {"seconds": first["seconds"], "plain": plain["seconds"], "ratio": ratio}
        facts["from_the_start"] = {"seconds": first["ended"], "plain": plain["ended"]}
        self.record("first_page", ratio <= 1.2, **facts)
        self.show("first_page")
        arrivals: dict[str, float] = {}

        def have_arrived() -> bool:
            models = cold.models()
            for model in models:
                if model["tier"] != "paddle":
                    arrivals.setdefault(model["path"], round(time.time() - cold.began, 1))
            left = {m["path"]: m["reason"] for m in models if m["path"] not in arrivals}
            done = bool(arrivals) and not left
            seconds = max(arrivals.values()) if done else time.time() - cold.began
            met = False if seconds > 100 else done or None
            self.record("engines", met, seconds=dict(arrivals), on_paddle=left)
            return done

        self.until(lambda: have_arrived() or cold.has_ended(), ENGINES_SHARE)
        self.show("engines")
        before, goal = _calls(cold), len(cold.rows()) + self.options.pages
        self.until(lambda: len(cold.rows()) >= goal or cold.has_ended(), LATER_SHARE)
        cold.stop()
        later = _calls(cold) - before
        share = later["tensorrt"] / max(later.total(), 1)
        builds = {model["path"]: model["builds"] for model in cold.models()}
        self.record("share", share >= 0.95, share=round(share, 4), calls=later, builds=builds)
        worst = max(cold.rows(), key=_held_up)
        facts = {"ms": round(_held_up(worst)), "pages": len(cold.rows())}
        facts["page"] = {name: fact for name, fact in worst.items() if name != "lines"}
        facts["plain_stalled_ms"] = plain["stalled_ms"]
        facts["longest_in_engines_ms"] = max(row["engine_ms"] for row in cold.rows())
        self.record("hold_up", facts["ms"] <= 250, **facts)
        self.show("share", "hold_up")

    def second_start(self, plain: dict[str, Any]) -> Run:
        """It tunes nothing, so that its engines have settled when its memory is watched."""
        second = self.start("second", ["--optimization-level", "0"], cycle=self.options.pages)
        first = self.first_page(second)
        later = round(first["ended"] - plain["ended"], 2)
        facts = {name: first[name] for name in ("paddle_calls", "engine_calls", "ended")}
        met = later <= 3 and first["engine_calls"] > 0 and not first["paddle_calls"]
        self.record("second_start", met, seconds_later=later, plain=plain["ended"], **facts)
        self.show("second_start")
        return second

    def differences(self, rows: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], list[Any]]:
        """Return the pages that plain Paddle has read too, and the lines that are not the same."""
        truth = {row["seed"]: row["lines"] for row in self.runs["truth"].rows()}
        compared, found = [row for row in rows if row["seed"] in truth], {}
        for row in compared:
            ours, theirs = row["lines"], truth[row["seed"]]
            if ours != theirs:
                found[row["seed"]] = {
                    "seed": row["seed"],
                    "ours": [line for line in ours if line not in theirs],
                    "paddle": [line for line in theirs if line not in ours],
                }
        return compared, list(found.values())

    def compare(self) -> bool:
        compared, found = self.differences(self.runs["cold"].rows() + self.runs["second"].rows())
        on_engines = {row["seed"]: len(row["lines"]) for row in compared if not row["paddle_calls"]}
        facts = {"pages_on_engines": len(on_engines), "their_lines": sum(on_engines.values())}
        met = False if found else True if facts["their_lines"] else None
        self.record("text", met, **facts, differences=found)
        return self.runs["truth"].has_ended()


class Soak:
    """Memory over further calls, once each page has been read once."""

    def __init__(self, benchmark: Benchmark, run: Run) -> None:
        self._benchmark, self._run = benchmark, run
        self._first, self._gpu, self._done = 0, list[dict[str, Any]](), False

    def step(self) -> bool:
        rows, options = self._run.rows(), self._benchmark.options
        if self._done or len(rows) < options.pages or self._run.has_ended():
            return self._done or self._run.has_ended()
        self._first = self._first or len(rows)
        calls = sum(row["engine_calls"] for row in rows[self._first :])
        self._done = calls >= options.calls
        if self._done or calls >= len(self._gpu) * options.calls / 8:
            self._gpu.append(self._run.gpu_memory())
            # The pages differ in size, so each end is the peak over one round of them.
            ends = rows[: self._first][-options.pages :], rows[-options.pages :]
            host = [max(row["host_mb"] for row in end) for end in ends]
            self._record(calls, host)
        if self._done:
            self._run.stop()
        return self._done

    def _record(self, calls: int, host: list[int]) -> None:
        own, whole = [one["own"] for one in self._gpu], [sum(one["gpus"]) for one in self._gpu]
        gpu = whole if None in own else own  # in a container, the driver may list no process
        flat = host[1] - host[0] <= FLAT_MB and gpu[-1] - gpu[0] <= FLAT_MB
        facts = {"calls": calls, "host_mb": host, "gpu_mb": own, "all_processes_gpu_mb": whole}
        facts["listed"] = [self._gpu[0]["listed"], self._gpu[-1]["listed"]]
        measured = gpu[0] > 0 or self._benchmark.options.device == "reference"
        self._benchmark.record("memory", flat if self._done and measured else None, **facts)


class Kill:
    """Kills one worker in the middle of a build, and follows the application until it recovers."""

    def __init__(self, benchmark: Benchmark, run: Run) -> None:
        self._benchmark, self._run = benchmark, run
        self._since: dict[int, float] = {}
        self._killed: float | None = None
        self._recovered: float | None = None

    def step(self) -> bool:
        run, now = self._run, round(time.time() - self._run.began, 1)
        if self._killed is None:
            self._try_to_kill(now)
            return run.has_ended()
        if self._recovered is None and run.is_on_engines():
            self._recovered = now
        if self._recovered and run.rows()[-1]["ended"] > self._recovered:
            run.stop()
        compared, found = self._benchmark.differences(run.rows())
        after = sum(row["ended"] > self._killed for row in compared)
        noticed = "the quick build failed" in run.log()
        broken = found or run.process.poll()
        facts = {"killed_at": self._killed, "noticed": noticed, "on_engines_at": self._recovered}
        met = False if broken else True if after and noticed else None
        self._benchmark.record("kill", met, **facts, pages_after=after, differences=found)
        return run.has_ended()

    def _try_to_kill(self, now: float) -> None:
        building = {int(pid): level for pid, level in BUILD_EVENT.findall(self._run.log())}
        self._since = {pid: self._since.get(pid, now) for pid, level in building.items() if level}
        for pid, since in self._since.items():
            if now - since >= BUILD_SECONDS:
                os.kill(pid, signal.SIGKILL)
                self._killed = now
                return


def _calls(run: Run) -> Counter[str]:
    return sum((Counter(model["calls"]) for model in run.models()), Counter())


def _held_up(row: dict[str, Any]) -> float:
    """Return at least the milliseconds that we added to a page, beside running its models."""
    return row["interface_ms"] + row["stalled_ms"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", type=Path, required=True, help="gets the figures and the logs")
    parser.add_argument("--device", default="cuda", choices=("cuda", "reference"))
    parser.add_argument("--flags", default="", help="for `run`, as in --flags='--precision fp16'")
    parser.add_argument("--cache", type=Path, help="a new folder, which keeps the engines")
    parser.add_argument("--until", choices=TIERS)
    parser.add_argument("--seconds", type=float, default=300, help="the most that it all takes")
    parser.add_argument("--pages", type=int, default=40, help="for the share, and for the text")
    parser.add_argument("--calls", type=int, default=2000, help="over which memory is watched")
    parser.add_argument("--size", metavar="WIDTHxHEIGHT", help="by default, sizes vary")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.command:
        parser.error("name the application")
    if options.cache and options.cache.exists() and any(options.cache.iterdir()):
        parser.error(f"{options.cache} is not empty")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    with tempfile.TemporaryDirectory(prefix="paddle2trt-benchmark-") as folder:
        benchmark = Benchmark(options, Path(folder))
        benchmark.save()
        try:
            benchmark.time_tiers() if options.until else benchmark.measure()
        finally:
            for run in benchmark.runs.values():
                run.kill()
            benchmark.save()
    sys.exit(not all(figure["met"] for figure in benchmark.figures.values()))


if __name__ == "__main__":
    main()
