"""One job: choosing its ranges and samples, then building and checking its engine."""

from __future__ import annotations

import logging
import math
import time
import warnings
from dataclasses import replace
from pathlib import Path
from pickle import PickleBuffer
from typing import Any

from core.registry.selection import Registry
from paddle2trt.tiering import log
from paddle2trt.tiering.history import Sample, accepts
from paddle2trt.tiering.options import QUICK_LEVEL, tuned_level
from paddle2trt.tiering.pool import plugins
from paddle2trt.tiering.pool.messages import Built, DroppedError, Job, Retry
from paddle2trt.tiering.shape_ranges import ShapeRange, shape_of
from paddle2trt.tiering.worker import foreign, memory
from paddle2trt.tiering.worker.learning import Learner, Ranges, ops_on_paddle
from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.compiler import Compiler
from paddle2trt_compiler.frontend.load import decode_model
from paddle2trt_compiler.options import Options
from paddle2trt_compiler.timing import timed
from paddle2trt_compiler.verify.examine import UnprovenError
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.format.model import EngineStep, Model
from paddle2trt_runtime.format.report import PADDLE, left_to_paddle
from paddle2trt_runtime.logs import keep_quiet

logger = logging.getLogger(__name__)
keep_quiet("paddle2trt")
SAMPLE_ELEMENTS = 4_000_000  # in all, since Paddle runs each sample, perhaps several times


def build(job: Job) -> Built:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        built = _build(job)
    paddle = str(Path(pir.paddle().__file__).parent)
    texts = (one for one in caught if one.category is UserWarning and paddle not in one.filename)
    ours = [str(one.message).removeprefix("paddle2trt ") for one in texts]
    return replace(built, notes=list(dict.fromkeys([*ours, *built.notes])))


def _build(job: Job) -> Built:
    backend = Backend.choose(job.options.trt_version, job.options.device, job.options.gpu)
    free = _free_memory(backend)
    try:
        options = replace(_tier_options(job), plugins=plugins.unpack(job.plugins))
        decoded = decode_model(job.source)
        learner = Learner(job, decoded, options, free * memory.RANGE_SHARE if free else math.inf)
        with timed(logger, "choice of ranges"):
            ranges = learner.kept() if job.level != QUICK_LEVEL else learner.widened()
        if ranges is None and job.recalibrates:
            ranges = learner.kept()
            ranges = replace(ranges, opts=ranges.opts[:1], hot=())
    except Error as error:
        raise DroppedError(str(error)) from error
    if ranges is None:
        return Built(None, None, frozenset(learner.declined), learner.notes, job.recalibrates)
    fitting = _fitting(job, ranges)
    samples, answered = _samples(job, options, ranges, fitting), foreign.answered(job, fitting)
    log.info(f"{job.source.title}: level {job.level}, {len(samples)} samples, {ranges.options}")
    if free and options.workspace_mb is None:
        limit = memory.workspace_mb(free, job.builders, learner.nbytes(ranges))
        options = replace(options, workspace_mb=limit)
    settings = replace(
        options,
        **ranges.options,
        optimization_level=job.level,
        calibration=_calibration(options, samples),
        check=[sample.feeds for sample in samples],
        widened=True,
    )
    try:
        compiler = Compiler.of(decoded, backend, settings, Registry.of(settings), job.store.cache)
        if _why_no_steps(job) and settings.precision != "auto":  # which has no one plan
            _refuse_steps(job, compiler.compilation.planner.plan().report.to_dict())
        model = compiler.build()
    except UnprovenError as error:
        raise DroppedError(str(error).splitlines()[0], Retry.OTHER_CALLS) from error
    _approve(job, model.report)
    _refuse_steps(job, model.report)  # which a repair may have added
    if answered:
        foreign.compare(job, compiler, model, answered)
    before = job.previous.report["jit"]["recalibrations"] if job.previous else 0
    facts = {"level": job.level, "built": time.time(), "recalibrations": before + job.recalibrates}
    facts |= ranges.facts()
    model = replace(model, report=model.report | {"jit": facts})
    stored = job.store.put(model, job.source.title)
    declined = frozenset(learner.declined)
    return Built(_for_sending(model), stored, declined, learner.notes, job.recalibrates)


def _tier_options(job: Job) -> Options:
    """An engine that a tuned one will replace is in fp32, which builds and is checked soonest."""
    if job.options.precision in ("fp16", "auto") and job.level < tuned_level(job.options):
        return replace(job.options, precision="fp32", calibration=None)
    return job.options


def _free_memory(backend: Backend) -> int | None:
    if backend.reference or backend.gpu is None:
        return None
    return max(backend.gpu.free_memory(), 1)


def _fitting(job: Job, ranges: Ranges) -> list[Sample]:
    """Return the recorded calls that lie in the range, the latest first."""
    fitting = [
        sample
        for sample in reversed(job.samples)
        if ranges.bounds.holds(shape := shape_of(sample.signature, ranges.shape_inputs))
        and shape.keys() == ranges.bounds.lo.keys()
        and accepts(ranges.types, sample.signature)
    ]
    if not fitting:
        raise DroppedError("none of the recorded calls lies in the range", Retry.OTHER_CALLS)
    return fitting


def _samples(job: Job, options: Options, ranges: Ranges, fitting: list[Sample]) -> list[Sample]:
    """Return the recorded calls that tell the most, as far as they are quick to run.

    Any one of them may rule a precision out, so "auto" gets them all.
    """
    before = ShapeRange.of(job.previous.inputs if job.previous else ())

    def order(sample: Sample) -> tuple[Any, ...]:
        known = before.holds(shape_of(sample.signature, ranges.shape_inputs))
        return sample.blank, known, sample.nbytes

    chosen, elements = list[Sample](), 0
    peak_sample = max(fitting, key=lambda sample: (not sample.blank, sample.peak))
    for sample in sorted(fitting, key=order):
        elements += sum(data.size for data in sample.feeds.values())
        calibrates = sample.refused or (sample is peak_sample and sample.peak)
        if not chosen or elements <= SAMPLE_ELEMENTS or calibrates or options.precision == "auto":
            chosen.append(sample)
    return chosen


def _calibration(options: Options, samples: list[Sample]) -> list[Any] | None:
    recorded = [sample.feeds for sample in samples if options.calibrates and not sample.blank]
    return [*(options.calibration or ()), *recorded] or None


def _why_no_steps(job: Job) -> str | None:
    """A step on Paddle is a PIR program of the worker's version, which the application runs."""
    if job.paddle not in (None, own := pir.paddle().__version__):
        return f"the application's Paddle {job.paddle} cannot run those of the workers' {own}"
    return None if job.runs_pir else "Paddle cannot run them with FLAGS_enable_pir_api=0"


def _refuse_steps(job: Job, report: dict[str, Any]) -> None:
    if PADDLE in report["steps"] and (why := _why_no_steps(job)):
        raise DroppedError(f"it needs steps on Paddle, and {why}: {_left(report)}")


def _left(report: dict[str, Any]) -> str:
    return "; ".join(line.strip() for line in left_to_paddle(report["ops"]))


def _approve(job: Job, report: dict[str, Any]) -> None:
    left = _left(report)
    if not report["engines"]:
        raise DroppedError(f"no part of it runs rightly in TensorRT: {left or 'it is constant'}")
    quick = job.previous if job.level != QUICK_LEVEL else None
    if quick and ops_on_paddle(report) > ops_on_paddle(quick.report):
        raise DroppedError(f"the tuned engine would leave more to Paddle: {left}")


def _for_sending(model: Model) -> Model:
    """Let the engines travel without a copy."""
    wrap: Any = PickleBuffer
    steps = [replace(s, blob=wrap(s.blob)) if isinstance(s, EngineStep) else s for s in model.steps]
    return replace(model, steps=steps)
