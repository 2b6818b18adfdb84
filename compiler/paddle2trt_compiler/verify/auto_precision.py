"""`precision="auto"`: the fastest precision in which a model matches Paddle on real samples."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from paddle2trt_compiler.baseline.checks import Feeds, describe
from paddle2trt_compiler.baseline.perturbation import PRECISIONS
from paddle2trt_compiler.baseline.runs import BaselineRun
from paddle2trt_compiler.baseline.synthetic import fits, is_blank
from paddle2trt_compiler.timing import timed
from paddle2trt_compiler.verify.mitigations import PADDLE
from paddle2trt_compiler.verify.verify import Verifier
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.format.model import Model

logger = logging.getLogger(__name__)

# The options behind each choice, fastest first.
CHOICES: dict[str, dict[str, Any]] = {
    "fp16": {"precision": "fp16"},
    "tf32": {"precision": "fp32", "tf32": True},
    "fp32": {"precision": "fp32", "tf32": False},
}
FP16 = PRECISIONS["fp16"]


def choose_precision(
    verifier: Verifier, given: Sequence[Feeds], build: Callable[[str], Model]
) -> Model:
    """Return the model in the first of `CHOICES` that is within fp16's tolerance on every sample.

    `given` are the samples of `check`. The calibration samples count too.
    """
    if verifier.backend.device == "offline":
        raise Error('precision="auto" runs the engines to choose, so it needs device="cuda".')
    if next(_real_samples(verifier, given), None) is None:
        raise Error(
            'precision="auto" needs real inputs within the ranges, on which to compare the '
            "precisions.\nGive some, as in calibration=[feeds, ...] or --calibration FILE.npz."
        )
    rejections: list[str] = []
    for name in ("fp16", "tf32") if verifier.backend.has_tf32 else ("fp16",):
        with timed(logger, f"trial of {name}"):
            try:
                model = build(name)
            except Error as failure:  # which fp32 raises again, unless the precision is its cause
                logger.info("%s", failure)  # the report must hold no number from a sample
                rejections.append(f"in {name}, no engine is built that passes the check")
                continue
            mismatch = _mismatch(verifier, model, _real_samples(verifier, given))
        if mismatch is None:
            verdict = f"{name} is within {FP16.tolerance:g} of Paddle on every sample"
            return _labelled(model, name, [*rejections, verdict])
        rejections.append(f"in {name}, {mismatch}")
    return _labelled(build("fp32"), "fp32", rejections)


def _real_samples(verifier: Verifier, given: Sequence[Feeds]) -> Iterator[Feeds]:
    compilation = verifier.compilation
    for feeds in chain(given, compilation.samples):
        if fits(feeds, compilation.ports) and not is_blank(feeds):
            yield feeds


def _mismatch(verifier: Verifier, model: Model, samples: Iterable[Feeds]) -> str | None:
    """Say why the model will not do. Unlike the check, this makes no allowance for instability."""
    repairs = (model.report.get("check") or {}).get("repairs", ())
    if any(repair.startswith(PADDLE) for repair in repairs):
        return "it is right only with ops left to Paddle"
    pipeline = verifier.load(model)
    try:
        for feeds in samples:
            baseline = BaselineRun(verifier.baseline, feeds, FP16)
            if baseline.random:
                return "it cannot be compared, since the model draws random numbers"
            try:
                actual = pipeline.run(feeds)
            except Error as refusal:
                logger.info("%s", refusal)
                return f"the call at {describe(feeds)} is refused"
            comparisons = baseline.judge(actual, FP16.tolerance)
            for name, one in zip(model.output_names, comparisons, strict=True):
                if not one.ok:
                    return f'output "{name}" is beyond {FP16.tolerance:g} at {describe(feeds)}'
    finally:
        pipeline.close()
    return None


def _labelled(model: Model, name: str, reasons: list[str]) -> Model:
    facts = {"precision": name, "precision_reason": "; ".join(reasons)}
    return replace(model, report=model.report | facts)
