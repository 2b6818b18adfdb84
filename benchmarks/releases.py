"""Unchanged applications under `paddle2trt run` in fp16, against an earlier release.

    releases.py fill APPS CORPUS --release PYTHON --folder FOLDER
    releases.py time APPS CORPUS --release PYTHON --folder FOLDER

APPS is as for pages.py, and PYTHON has the release. FOLDER keeps the caches and the logs. `fill`
builds each side's engines from one page. `time` starts a process for each side and application,
warms them up together, and times them in turns on new pages. It also times examples/ocr's threads.
A row counts only if engines and adapters answered every call. The exit status says whether all did.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import runpy
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

RELEASE, ADAPTERS, NO_ADAPTERS, EXAMPLE = "release", "adapters", "no-adapters", "example"
TIMER = Path(__file__).resolve().with_name("release_timer.py")
WORKERS = {RELEASE: 3, ADAPTERS: 2, NO_ADAPTERS: 1, EXAMPLE: 1}  # of each side, in `fill`
FIRST_SEED, FIRST_SIZE = 1000, (1024, 384)  # small for Paddle, and its ranges hold the timed pages
FIRST_SIZES = {"rapidocr": (1240, 1000)}  # its models declare no ranges, which grow from this page
PASSES = {"layout": 3, "classify": 20}  # over a round's pages, which reach the model at one shape
WARM_SHARE = 0.5  # of the seconds that `time` has
REPORT_SECONDS = 1.5  # within which a report shows a call
EXIT_SECONDS = 15


class Run(NamedTuple):
    side: str
    app: str
    threads: int = 1

    def __str__(self) -> str:
        return f"{self.app} ({self.side}, {self.threads})"


class Row(NamedTuple):
    run: Run
    base: Run
    target: float  # times the speed of `base`


def against_release(run: Run, target: float) -> Row:
    return Row(run, run._replace(side=RELEASE), target)


ROWS = (  # layout is first, since its build takes longest
    against_release(Run(ADAPTERS, "layout"), 2),
    against_release(Run(ADAPTERS, "paddleocr"), 6),
    against_release(Run(ADAPTERS, "paddleocr", 4), 6),
    against_release(Run(ADAPTERS, "classify"), 1),
    against_release(Run(NO_ADAPTERS, "paddleocr"), 1.25),
    against_release(Run(NO_ADAPTERS, "rapidocr"), 1.25),
    Row(Run(EXAMPLE, EXAMPLE, 4), Run(EXAMPLE, EXAMPLE), 2),
)


class Process:
    """One side's timer. Once it has a `fault`, it gives no more answers."""

    def __init__(self, given: Any, side: str, name: str, pages: str, *flags: str) -> None:
        self.side, self.fault, self.log = side, "", given.folder / f"{name}.log"
        self._report = self.log.with_suffix(".json")
        self._report.unlink(missing_ok=True)
        variables = {
            "PADDLE2TRT_CACHE": str(given.folder / f"cache-{side}"),
            "PADDLE2TRT_LOG": str(self.log.with_suffix(".builds")),
            "PADDLE_PDX_ENABLE_MKLDNN_BYDEFAULT": "False",  # oneDNN fails in Paddle 3.3
        }
        options = {"precision": "fp16", "device": given.device, "optimization_level": given.level}
        launcher = [
            *("-m", "paddle2trt", "run", "--report", self._report, *flags),
            *(f"--{key.replace('_', '-')}={value}" for key, value in options.items()),
            *["--no-adapters"] * (side == NO_ADAPTERS),
        ]
        words = [
            given.release if side == RELEASE else sys.executable,
            *(() if side == EXAMPLE else launcher),
            *(TIMER, given.apps, given.corpus, pages, json.dumps(options)),
        ]
        with self.log.open("wb") as log:
            self._process: Any = subprocess.Popen(
                list(map(str, words)),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=pages,  # where no checkout hides the release
                env=os.environ | variables,
            )

    def ask(
        self, run: Run, pages: Iterable[Any], warm: Iterable[Any] = (), end: float = math.inf
    ) -> None:
        line = json.dumps([run.app, [*pages], run.threads, [*warm], end])
        with contextlib.suppress(BrokenPipeError):  # `answer` notices
            self._process.stdin.write(f"{line}\n".encode())

    def answer(self, deadline: float, others: Iterable[Process] = ()) -> list[float]:
        """Return the oldest request's seconds, pages and items, and watch `others` meanwhile."""
        output = self._process.stdout
        while not self.fault:
            if select.select([output], [], [], REPORT_SECONDS)[0]:
                if result := json.loads(output.readline() or "null"):
                    return result
                self._stop("it has failed")
            elif time.time() > deadline:
                self._stop("it took too long")
            for other in others:
                other.stop_if_building()
        return [math.nan] * 3

    def stop_if_building(self) -> None:
        """Paddle and the builders would disturb the other processes' times."""
        models = self.report()["models"]
        if any(model["calls"]["paddle"] and not model["engines"] for model in models):
            self._stop("a model has no engine")

    def _stop(self, fault: str) -> None:
        self.fault = self.fault or fault
        self._process.terminate()

    def finish(self) -> None:
        self._process.stdin.close()

    def wait(self, deadline: float) -> None:
        try:
            if status := self._process.wait(max(deadline - time.time(), 0)):
                self._stop(f"its exit status is {status}")
        except subprocess.TimeoutExpired:
            self._stop("it took too long")

    def report(self) -> dict[str, Any]:
        empty: dict[str, Any] = {"models": [], "adapters": []}
        with contextlib.suppress(FileNotFoundError):
            return empty | json.loads(self._report.read_bytes())
        return empty

    def calls(self) -> dict[str, int]:
        """Return how many calls engines, Paddle, adapters and the originals have answered."""
        report = self.report()
        counts = [one["calls"] for one in (*report["models"], *report["adapters"])]
        names = ("tensorrt", "paddle", "adapter", "original")
        return {name: sum(one.get(name, 0) for one in counts) for name in names}

    def doubt(self) -> str:
        """Say why its times are not those of its engines and adapters."""
        if self.fault or self.side == EXAMPLE:  # which compiles its models itself
            return self.fault
        calls = self.calls()
        if calls["paddle"] or calls["original"]:
            return "Paddle or the original has answered"
        if not calls["tensorrt"] or (self.side == ADAPTERS and not calls["adapter"]):
            return "no engine or no adapter has answered"
        return ""


def render(given: Any, folder: str, pages: dict[Any, tuple[int, Any]]) -> None:
    page = runpy.run_path(str(given.apps / "pages.py"))["page"]
    for name, (seed, size) in pages.items():
        np.save(Path(folder, f"{name}.npy"), page(seed, given.size or size)[0])


def runs_of(rows: Sequence[Row]) -> list[Run]:
    return list(dict.fromkeys(run for row in rows for run in (row.base, row.run)))


def fill(given: Any, rows: Sequence[Row], folder: str) -> bool:
    """A side's applications share one process, and so its workers, which are slow to start."""
    start, runs = time.time(), [run for run in runs_of(rows) if run.threads == 1]
    render(given, folder, {r.app: (FIRST_SEED, FIRST_SIZES.get(r.app, FIRST_SIZE)) for r in runs})
    processes = []
    for side in dict.fromkeys(run.side for run in runs):
        os.environ["TIMER_CORES"] = str(2 * WORKERS[side])  # there is a worker for every two
        processes.append(process := Process(given, side, f"fill-{side}", folder, "--wait"))
        for run in (run for run in runs if run.side == side):
            process.ask(run, [run.app])
        process.finish()
    for process in processes:
        process.wait(start + given.seconds)
        for _ in (run for run in runs if run.side == process.side):
            process.answer(start)
        for model in process.report()["models"]:
            ranges = [engine["ranges"] for engine in model["engines"]]
            print(f"{process.side}: {model['path']}: {ranges or model['reason']}")
            process.fault = process.fault or ("" if ranges else "a model has no engine")
        outcome = f"{process.fault}. See {process.log}" if process.fault else "done"
        print(f"{process.side}, by {time.time() - start:.0f} s: {outcome}", flush=True)
    return not any(process.fault for process in processes)


def take_turns(
    given: Any, runs: Sequence[Run], processes: dict[Run, Process], folder: str, start: float
) -> dict[Run, Any]:
    """Return each run's seconds, pages and items."""
    end, warm_end = start + given.seconds, start + WARM_SHARE * given.seconds
    for run in runs:
        processes[run].ask(run, [])  # so that it loads while the pages are drawn
    warm, timed = range(given.warm), range(given.warm, given.warm + given.rounds * given.pages)
    render(given, folder, {seed: (seed, None) for seed in (*warm, *timed)})
    for run in runs:
        processes[run].ask(run, warm, end=warm_end)
    patience, everyone = warm_end + (end - warm_end) / 5, set(processes.values())
    for run in runs:
        processes[run].answer(patience, everyone)
    for run in runs:
        if (count := processes[run].answer(patience, everyone)[1]) < len(warm) * run.threads:
            print(f"{run} had time for only {count} warm-up pages")
    print(f"warm after {time.time() - start:.0f} s", flush=True)
    totals, last = {run: np.zeros(3) for run in runs}, 0.0
    for turn in range(given.rounds):
        if (began := time.time()) + last > end:
            break
        pages, shown = list(timed[turn * given.pages :][: given.pages]), []
        for run in runs:
            processes[run].ask(run, pages * PASSES.get(run.app, 1), warm)
            seconds, count, _ = answer = processes[run].answer(end)
            totals[run] += answer
            shown.append(f"{run} {1e3 * seconds / count:.1f}")
        print(f"round {turn + 1}, ms a page: {', '.join(shown)}", flush=True)
        last = time.time() - began
    return totals


def measure(given: Any, rows: Sequence[Row], folder: str) -> bool:
    start, runs = time.time(), runs_of(rows)
    pairs = dict.fromkeys(run[:2] for run in runs)
    started = {pair: Process(given, pair[0], "-".join(pair), folder) for pair in pairs}
    processes = {run: started[run[:2]] for run in runs}
    totals = take_turns(given, runs, processes, folder, start)
    time.sleep(REPORT_SECONDS)
    print("| what (side, threads) | ms a page | pages/s | items a page | its process's calls |")
    for run, (seconds, count, items) in totals.items():
        figures = f"{1e3 * seconds / count:.2f} | {count / seconds:.1f} | {items / count:.1f}"
        calls = "core.compile" if run.side == EXAMPLE else processes[run].calls()
        print(f"| {run} | {figures} | {calls} |")
    print("\n| what | ms | against | ms | times as fast | target | |")
    doubts = {run: process.doubt() for run, process in processes.items()}
    for run, base, target in rows:
        now, then = (1e3 * totals[one][0] / totals[one][1] for one in (run, base))
        faults = [f"NOT VALID, {one}: {doubts[one]}" for one in (base, run) if doubts[one]]
        verdict = "; ".join(faults) or ("met" if then / now >= target else "missed")
        figures = f"{run} | {now:.2f} | {base} | {then:.2f} | {then / now:.2f} | {target}"
        print(f"| {figures} | {verdict} |", flush=True)
    for process in started.values():
        process.finish()
    for process in started.values():
        process.wait(start + given.seconds + EXIT_SECONDS)
    return not any(doubts.values())


def main() -> int:
    def path(text: str) -> Path:
        return Path(text).absolute()

    steps = {"fill": fill, "time": measure}
    names = [f"{row.run.app}:{row.run.side}" for row in ROWS]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("step", choices=steps)
    add("apps", type=path)
    add("corpus", type=path)
    add("--release", type=path, metavar="PYTHON", required=True)
    add("--folder", type=path, required=True)
    add("--rows", nargs="+", choices=sorted(set(names)), default=names)
    add("--level", type=int, default=0, help="the optimization level")
    add("--warm", type=int, default=32, help="pages before the timed ones")
    add("--pages", type=int, default=24, help="in each round")
    add("--rounds", type=int, default=2)
    add("--seconds", type=float, default=600, help="the most that the step may take")
    add("--size", type=int, nargs=2, metavar=("WIDTH", "HEIGHT"), help="of every page")
    add("--device", default="cuda")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    rows = [row for row, name in zip(ROWS, names, strict=True) if name in given.rows]
    with tempfile.TemporaryDirectory() as folder:
        return int(not steps[given.step](given, rows, folder))


if __name__ == "__main__":
    sys.exit(main())
