"""The cases of paths.py that start a process: the commands, and applications under `run`."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from path_cases import WIDTH, Job, Work, case, command, perceptron
from resident import Memory

PADDLE = "import paddle, sys; paddle.jit.load(sys.argv[1])"
PROBE = Path(__file__).with_name("memory_probe.py")


def on_model(job: Job, name: str, *flags: object) -> tuple[Work, Work]:
    model = job.heavy()
    ours = command("-m", "paddle2trt", name, model, *flags)
    return ours, command("-c", PADDLE, model / "inference")


def build_flags(job: Job) -> list[str]:
    return ["--device", str(job.options["device"]), "--optimization-level", "0"]


def under_run(job: Job) -> list[str]:
    return ["-m", "paddle2trt", "run", *build_flags(job)]


def probe(launch: list[str], model: Path, width: int, whose: str) -> Memory:
    words = [sys.executable, *launch, str(PROBE), str(model), str(width)]
    cache = {"PADDLE2TRT_CACHE": str(model / "cache")}
    output = subprocess.check_output(words, env=os.environ | cache)
    return Memory(*json.loads(output.splitlines()[-1])[whose])


@case("nothing", "Python's start")
def command_start(job: Job) -> tuple[Work, Work]:
    return command("-m", "paddle2trt", "--help"), command("-c", "pass")


@case("weights", "a script that loads it in Paddle")
def command_inspect(job: Job) -> tuple[Work, Work]:
    return on_model(job, "inspect")


@case("weights", "a script that loads it in Paddle")
def command_compile(job: Job) -> tuple[Work, Work]:
    output = job.folder / "model.p2trt"
    return on_model(job, "compile", *build_flags(job), "--no-cache", "--check", "-o", output)


@case("weights", "a script that loads it in Paddle")
def command_verify(job: Job) -> tuple[Work, Work]:
    return on_model(job, "verify", *build_flags(job), "--no-cache")


@case("children", "the same without `run`")
def children_under_run(job: Job) -> tuple[Work, Work]:
    script = job.folder / "parent.py"
    script.write_text(
        "import subprocess, sys\n"
        f"for _ in range({10 * job.scale}): subprocess.run([sys.executable, '-c', 'pass'])\n"
    )
    return command(*under_run(job), script), command(script)


@case("weights", "the application on plain Paddle")
def application_under_run(job: Job) -> tuple[Work, Work]:
    """Until its engine has taken over."""
    application = partial(probe, model=job.heavy(), width=WIDTH, whose="application")
    return partial(application, under_run(job)), partial(application, [])


@case("weights", "the worker of a tiny model")
def idle_worker(job: Job) -> tuple[Work, Work]:
    worker = partial(probe, under_run(job), whose="worker")
    tiny = job.saved(perceptron(8, 1), [4, 8], "tiny")
    return partial(worker, job.heavy(), WIDTH), partial(worker, tiny, 8)
