"""Checking a model against Paddle before anyone gets it."""

from __future__ import annotations

import contextlib
import warnings
from dataclasses import replace
from itertools import chain
from typing import Any

from core.building.engine import build_model
from core.graph.ir import walk
from core.verifying.repair import Repairer
from core.verifying.verify import Verifier, precision_for
from paddle2trt_reference.truth.checks import Check
from paddle2trt_reference.truth.noise import PRECISIONS, Precision
from paddle2trt_reference.truth.samples import awkward, choices, spread_within
from paddle2trt_runtime.cache import Cache
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.model import Model

Samples = list[dict[str, Array]]


def check_for(
    verifier: Verifier, given: Samples, precision: Precision, rounds: bool = True
) -> tuple[Check, str]:
    """Return a check on the user's samples if there are any, and where its inputs come from."""
    compilation, original = verifier.compilation, verifier.original
    if rounds and compilation.options.tf32 and precision.noise < PRECISIONS["fp16"].noise:
        precision = PRECISIONS["fp16"]
    samples = [[feeds] for feeds in given or spread_within(compilation.samples, compilation.ports)]
    if samples and not compilation.hot:  # they might leave a profile unused
        return Check(original, samples, precision), "given"
    values = {}
    with contextlib.suppress(Error):  # a file that gave no ranges may be of any kind
        values = verifier.given_values()
    if any(op.blocks for op in walk(compilation.graph.block)):
        original = original.bounded()
    made_up = choices([*compilation.profiles, *compilation.hot], values)
    check = Check(original, chain(samples, made_up), precision, awkward(compilation.ports, values))
    return check, "given" if samples else "made up"


def check_tracing(verifier: Verifier, given: Samples) -> None:
    if traced := verifier.original.as_traced():
        check, _ = check_for(verifier, given, PRECISIONS["fp32"], rounds=False)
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


def build_checked(verifier: Verifier, given: Samples, cache: Cache | None) -> Model:
    """Return a model that matches Paddle, after repairs if it takes them."""
    compilation, backend = verifier.compilation, verifier.backend
    plan = compilation.planner.plan()
    precision = precision_for(compilation.graph, plan.report.to_dict(), backend.device)
    check, inputs = check_for(verifier, given, precision)
    model = build_model(plan, backend, compilation.options, cache, check.prepare)
    repairs = []
    outcome = check.apply(verifier.load(model).run, model.output_names)
    if outcome.fault:
        if cache:  # the timings may have led the builder to a faulty kernel
            cache.update_timings(backend.describe(), lambda _: b"")
        model, repaired, remedy = Repairer(verifier, check, outcome).repair()
        repairs.append(f"{remedy}, since {outcome.fault}")
        warnings.warn(f"paddle2trt repaired a wrong engine: {repairs[0]}", stacklevel=2)
        outcome = repaired
    return replace(model, report=model.report | {"check": check.summary(outcome, inputs, repairs)})
