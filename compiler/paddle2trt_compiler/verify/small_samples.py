"""Keeping in fp32 what would underflow on the user's own samples."""

from __future__ import annotations

from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.builder.compilation import Compilation
from paddle2trt_compiler.builder.engine import exposure_of
from paddle2trt_compiler.guards.floors import HIGHEST, input_floors
from paddle2trt_compiler.passes.plan import Plan

REASON = "it underflows fp16 on a sample"
HEADROOM = 2  # real inputs may be smaller than the samples


def plan_for_samples(compilation: Compilation, backend: Backend) -> Plan:
    """Return a plan whose floors refuse no sample. `compilation` keeps its planner."""
    planner = compilation.planner
    plan, kept_fp32 = planner.plan(), dict[int, str]()
    troughs = {name: trough / HEADROOM for name, trough in plan.troughs.items()}
    if planner.options.precision == "fp32" or min(troughs.values(), default=HIGHEST) >= HIGHEST:
        return plan
    for partition in (partition for partition in plan.partitions if partition.engine):
        exposure = exposure_of(plan, partition, backend)
        floors = input_floors(plan, exposure)
        if any(troughs.get(floor.port, HIGHEST) < floor.least for floor in floors):
            kept_fp32 |= dict.fromkeys(exposure.underflowing, REASON)
    if not kept_fp32:
        return plan
    compilation.planner = planner.with_mitigations(planner.barriers, kept_fp32, {})
    return compilation.planner.plan()
