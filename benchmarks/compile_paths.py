"""The cases of paths.py that load, plan, compile and check a model, or start a process."""

from __future__ import annotations

import shutil
from functools import partial

from path_cases import Job, Work, case, command, feeds, on_paddle, perceptron, reading

import core


@case("weights", "reading the weights")
def plan(job: Job) -> tuple[Work, Work]:
    return partial(core.plan, model := job.heavy(), "8.x"), reading(model)


@case("weights", "unpacking it")
def plan_archive(job: Job) -> tuple[Work, Work]:
    archive = shutil.make_archive(str(job.folder / "packed"), "tar", job.heavy())
    unpack = partial(shutil.unpack_archive, archive, job.folder / "unpacked")
    return partial(core.plan, archive, "8.x"), unpack


@case("ops", "Paddle's load and run")
def plan_ops(job: Job) -> tuple[Work, Work]:
    model = job.saved(perceptron(8, 100 * job.scale), [4, 8])
    return partial(core.plan, model, "8.x"), on_paddle(model, feeds(4, 8))


@case("weights", "reading the weights")
def compile_unchecked(job: Job) -> tuple[Work, Work]:
    return partial(job.compile, model := job.heavy()), reading(model)


@case("weights", "Paddle's load and run")
def compile_checked(job: Job) -> tuple[Work, Work]:
    return partial(job.compile, model := job.heavy(), check=True), on_paddle(model, feeds())


@case("weights", "Paddle's load and run")
def verify(job: Job) -> tuple[Work, Work]:
    return partial(job.compile(model := job.heavy()).verify, feeds()), on_paddle(model, feeds())


@case("samples", "Paddle's runs")
def calibrate(job: Job) -> tuple[Work, Work]:
    model, count = job.heavy(1), 20 * job.scale
    work = partial(job.compile, model, precision="fp16", calibration=[feeds()] * count)
    return work, on_paddle(model, feeds(), count)


@case("weights", "Paddle's load and run")
def refit(job: Job) -> tuple[Work, Work]:
    compiled = job.compile(model := job.heavy(), refittable=True)
    return partial(compiled.refit, model, check=True), on_paddle(model, feeds())


@case("weights", "`load` of the entry")
def cache_hit(job: Job) -> tuple[Work, Work]:
    (work := partial(job.compile, job.heavy(), cache=job.folder / "cache"))()
    return work, partial(core.load, next((job.folder / "cache").glob("*.p2trt")))


@case("weights", "reading the file")
def load(job: Job) -> tuple[Work, Work]:
    job.compile(job.heavy()).save(path := job.folder / "model.p2trt")
    return partial(core.load, path), reading(path)


@case("nothing", "Python's start")
def command_start(job: Job) -> tuple[Work, Work]:
    return command("-m", "paddle2trt", "--help"), command("-c", "pass")


@case("children", "the same without `run`")
def children_under_run(job: Job) -> tuple[Work, Work]:
    script = job.folder / "parent.py"
    script.write_text(
        "import subprocess, sys\n"
        f"for _ in range({5 * job.scale}): subprocess.run([sys.executable, '-c', 'pass'])\n"
    )
    return command("-m", "paddle2trt", "run", "--device", "reference", str(script)), command(
        str(script)
    )
