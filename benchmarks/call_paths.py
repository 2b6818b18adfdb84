"""The time and memory of each way to load and call a model on a GPU, beside its floor or its peer.

    call_paths.py FOLDER [NAME...] [--build | --after FILE]

Every case is set up first, at a usual size and at ten times that, and its engines are kept in
FOLDER. Other work may go on meanwhile. Only the timing, which follows, needs the machine alone.
The case `triton` needs PADDLE2TRT_TRITON, which names an environment as `make test-triton` makes.
"""

from __future__ import annotations

import argparse
import contextlib
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

import call_cases  # noqa: F401
import deployment_cases  # noqa: F401
from call_trials import CASES, Bench, Trial

SCALES = (1, 10)
HEADING = "| path | size | ms | beside, in ms | peak host MiB | GPU MiB |\n" + "| --- " * 6 + "|"


def row(name: str, trial: Trial) -> str:
    ms, *memory = trial.measure()
    ours = ms.pop("ours")
    others = "; ".join(f"{side}: {one:.3f} ({ours / one:.2f}x)" for side, one in ms.items())
    mibs = ("" if one is None else f"{one:.0f}" for one in memory)
    return f"| {' | '.join([name, trial.size, f'{ours:.3f}', others, *mibs])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(CASES)}")
    parser.add_argument("--build", action="store_true", help="set up, and time nothing")
    parser.add_argument("--after", type=Path, metavar="FILE", help="time once this file exists")
    given, trials, failed = parser.parse_args(), list[tuple[str, Trial]](), list[str]()

    @contextlib.contextmanager
    def going_on(name: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            traceback.print_exc()
            failed.append(name)

    with contextlib.ExitStack() as stack:
        bench = Bench(given.folder.resolve(), stack)
        for name, scale in ((name, scale) for name in given.names or CASES for scale in SCALES):
            with going_on(name):
                start = time.perf_counter()
                trials.append((name, CASES[name](bench, scale)))
                print(f"set up {name} x{scale} in {time.perf_counter() - start:.1f} s", flush=True)
        print("ready", flush=True)
        while given.after and not given.after.exists():
            time.sleep(0.1)
        if not given.build:
            print(HEADING)
            for name, trial in trials:
                with going_on(name):
                    print(row(name, trial), flush=True)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
