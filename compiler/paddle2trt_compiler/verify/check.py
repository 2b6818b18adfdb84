"""Checking a model against Paddle before anyone gets it."""

from __future__ import annotations

import contextlib
import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from paddle2trt_compiler.baseline.checks import Check, Feeds
from paddle2trt_compiler.baseline.isolation import Isolated
from paddle2trt_compiler.baseline.models import BaselineModel
from paddle2trt_compiler.baseline.patterns import varied
from paddle2trt_compiler.baseline.perturbation import PRECISIONS, Precision
from paddle2trt_compiler.baseline.resized import across_range
from paddle2trt_compiler.baseline.synthetic import (
    choices,
    edge_case_inputs,
    is_blank,
    spread_within,
)
from paddle2trt_compiler.builder.cache import Cache
from paddle2trt_compiler.builder.compilation import Compilation
from paddle2trt_compiler.ir.graph import walk
from paddle2trt_compiler.timing import timed
from paddle2trt_compiler.verify.build_failures import build_repaired
from paddle2trt_compiler.verify.examine import Examiner
from paddle2trt_compiler.verify.repair import Repairer
from paddle2trt_compiler.verify.small_samples import plan_for_samples
from paddle2trt_compiler.verify.verify import Verifier, precision_for
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.format.model import Model

logger = logging.getLogger(__name__)
Samples = list[dict[str, Array]]


def check_for(
    verifier: Verifier, samples: Samples, precision: Precision, rounds: bool = True
) -> tuple[Check, str]:
    """Return a check on the user's samples if there are any, and where its inputs come from."""
    compilation, baseline = verifier.compilation, verifier.baseline
    if rounds and compilation.options.tf32 and precision.noise < PRECISIONS["fp16"].noise:
        precision = PRECISIONS["fp16"]
    values = {}
    with contextlib.suppress(Error):  # a file that gave no ranges may be of any kind
        values = verifier.given_values()
    ports, profiles = compilation.ports, [*compilation.profiles, *compilation.hot]
    synthetic, reserve = choices(profiles, values), varied(ports, values)
    samples = samples or spread_within(compilation.samples, ports)
    screened = _screened(baseline, compilation)
    if not (real := [feeds for feeds in samples if not is_blank(feeds)]):
        wanted = chain[Sequence[Feeds]](([feeds] for feeds in samples), synthetic)
        check = Check(
            baseline, wanted, precision, edge_case_inputs(ports, values), reserve, screened
        )
        return check, "made up"
    if compilation.hot or compilation.options.widened:
        samples = [*samples, *across_range(profiles, real)]
    reserve = chain(chain.from_iterable(synthetic), reserve)
    one_each = [[feeds] for feeds in samples]
    return Check(baseline, one_each, precision, (), reserve, screened), "given"


def _screened(baseline: BaselineModel, compilation: Compilation) -> BaselineModel:
    """Return the model such that synthetic inputs neither keep it looping nor crash this process.

    Paddle's kernels trust lengths and offsets. Those of the common ops trust no float.
    """
    ops, version = list(walk(compilation.graph.block)), compilation.target.version
    traced = baseline.as_traced() or baseline
    if any(op.blocks for op in ops):
        baseline, traced = baseline.bounded(), traced.bounded()
    integers = any(port.dtype.startswith("int") and not port.values for port in compilation.ports)
    kinds = {op.name: op for op in ops}.values()
    if integers or not all(compilation.registry.ask(op, version)[0] for op in kinds):
        return Isolated(baseline, traced)
    return baseline


def check_tracing(verifier: Verifier, samples: Samples) -> None:
    if traced := verifier.baseline.as_traced():
        check, _ = check_for(verifier, samples, PRECISIONS["fp32"], rounds=False)
        with timed(logger, "comparison with eager mode"):
            check.approve_tracing(traced.run, verifier.compilation.graph.output_names)


def start_check(verifier: Verifier, check: Any) -> tuple[Samples, bool]:
    """Read the argument `check`, and check the tracing. Say whether to check the engines too."""
    feeds, backend = None if isinstance(check, int) else check, verifier.backend
    samples = list(verifier.compilation.read_samples("check", feeds))
    on_gpu = backend.gpu is not None and not backend.reference
    checked = on_gpu if check is None else bool(samples or check)
    if checked or check is None:
        check_tracing(verifier, samples)
    return samples, checked


def build_checked(verifier: Verifier, samples: Samples, cache: Cache | None) -> Model:
    """Return a model that matches Paddle, after repairs if it takes them."""
    compilation, backend = verifier.compilation, verifier.backend
    compilation.planner.allow(samples)
    plan = plan_for_samples(compilation, backend)
    precision = precision_for(compilation.graph, plan.report.to_dict(), backend.device)
    check, inputs = check_for(verifier, samples, precision)
    plan, model, repairs = build_repaired(compilation, plan, backend, cache, check.prepare)
    examiner = Examiner(verifier, check)
    outcome = examiner.examine(compilation.planner, plan, model)
    if fault := outcome.fault:
        if cache:  # the timings may have led the builder to a faulty kernel
            cache.update_timings(backend.describe(), lambda _: b"")
        model, outcome, remedy = Repairer(verifier, examiner, fault).repair()
        repairs.append(f"{remedy}, since {fault.summary}")
        warnings.warn(f"paddle2trt repaired a wrong engine: {remedy}, since {fault}", stacklevel=2)
    return replace(model, report=model.report | {"check": check.summary(outcome, inputs, repairs)})
