"""How large a model's inputs may be, before fp16 overflows unseen or INT8 clips."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from paddle2trt_compiler.baseline.isolation import in_child
from paddle2trt_compiler.baseline.synthetic import MIN, peak, sample_feeds, settings_among
from paddle2trt_compiler.frontend.execute import Observer
from paddle2trt_compiler.guards.floors import input_floors
from paddle2trt_compiler.guards.watches import Exposure
from paddle2trt_compiler.ir.graph import Block, Value, before_loops, flatten, inside, op_id, reads
from paddle2trt_compiler.passes.plan import Plan
from paddle2trt_compiler.passes.prune import prune
from paddle2trt_compiler.tensor.dim import Dim
from paddle2trt_compiler.tensor.tensor import Tensor
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.fallback.executor import PaddleError
from paddle2trt_runtime.format.guards import FP16, FP16_MAX, INT8, Floor, Guard

REACH = 1.5  # an input may be this many times as large as any sample has been
LEAST = 8.0  # the lowest limit in fp16; normalised inputs are below it
RATIO = 2**0.25  # between the values that a limit can have
FIRST_SCALE, MAX_RUNS = 1024.0, 4


class Limits(NamedTuple):
    """What protects an engine at the inputs of the whole model."""

    guards: list[Guard]
    floors: list[Floor]


def input_limits(plan: Plan, exposure: Exposure) -> Limits:
    return Limits(list(_upper_limits(plan, exposure)), list(input_floors(plan, exposure)))


def _upper_limits(plan: Plan, exposure: Exposure) -> Iterator[Guard]:
    dtypes = {port.name: np.dtype(port.dtype) for port in plan.ports if port.shapes}
    settings = settings_among(plan.ports)
    for name in plan.inputs_behind(exposure.quantized) if plan.calibrated else ():
        if dtypes[name].kind == "f" or dtypes[name] == np.uint8:
            limit = _rounded_up(REACH * plan.calibrated.get(name, 0))
            yield Guard(name, INT8, f'input "{name}"', limit, is_input=True)
    for name in plan.inputs_behind(exposure.overflowing):
        if dtypes[name].kind == "f":
            least = max(LEAST, REACH * plan.peaks.get(name, 0))
            safe = (_safe_setting if name in settings else _safe)(plan, exposure, name)
            limit = _rounded_up(max(least, safe / RATIO))
            yield Guard(name, FP16, f'input "{name}"', limit, is_input=True)


def _rounded_up(number: float) -> float:
    """Return the next power of `RATIO`, so that a limit reveals no value of a sample."""
    return float(f"{RATIO ** math.ceil(math.log(number, RATIO) - 1e-9):.3g}") if number else 0.0


def _safe_setting(plan: Plan, exposure: Exposure, name: str) -> float:
    """A size in pixels is rightly far above `LEAST`. One that may size a tensor is not raised."""
    tensors = (plan.placer.tensors.get(v) for op in plan.graph.block.ops for v in reads(op))
    shapes = (tensor.shape for tensor in tensors if isinstance(tensor, Tensor))
    is_sized = any(Dim.from_data(size) for shape in shapes for size in shape[1:])
    return FP16_MAX if is_sized else _safe(plan, exposure, name) or FP16_MAX


def _safe(plan: Plan, exposure: Exposure, name: str) -> float:
    """Return how large one input can be, in the worst of a few patterns, before an op overflows."""
    block = _exposed(plan.source.block, exposure)
    feeds = sample_feeds(plan.ports, {}, MIN, caution=1)

    def search() -> float:
        observer = Observer(block, shown=block.outputs)

        def peaks(pattern: Array, scale: float) -> dict[Value, float]:
            arrays = feeds | {name: (pattern * scale).astype(feeds[name].dtype)}
            given = {plan.source.inputs[key]: data for key, data in arrays.items()}
            results = (item for _, found in observer.run(given) for item in found.items())
            return {value: _peak(data) for value, data in results if value in shown}

        shown = set(block.outputs)
        patterns = _patterns(feeds[name].shape)
        return min(_largest(partial(peaks, pattern)) for pattern in patterns)

    with contextlib.suppress(PaddleError):
        return in_child(search) if block.outputs else FP16_MAX
    return 0  # nothing is known, so the samples alone decide


def _exposed(block: Block, exposure: Exposure) -> Block:
    """Return a block that gives the exposed ops' results up to any loop, which might not end."""
    ids, ops, shown = exposure.ops, set(before_loops(block)), []
    beyond = {value for op in block.ops if op not in ops for value in flatten(op.results)}
    for op in block.ops:
        if op.blocks and not ids.isdisjoint(map(op_id, inside(op))):
            shown += [value for value in reads(op) if value not in beyond]
        elif op in ops and op_id(op) in ids:
            shown += flatten(op.results)[:1]
    floats = [v for v in shown if v.constant is None and v.dtype in (np.float32, np.float16)]
    return prune(replace(block, outputs=tuple(dict.fromkeys(floats))))


def _patterns(shape: tuple[int, ...]) -> list[Array]:
    """Return inputs of magnitude 1: high, low and noisy. An image has room for all three."""
    signs = np.random.default_rng(0).choice(np.array([-1, 1], "float32"), shape)
    if len(shape) < 4 or shape[-1] < 24:
        return [np.ones_like(signs), -np.ones_like(signs), signs]
    third = shape[-1] // 3
    signs[..., :third], signs[..., -third:] = 1, -1
    return [signs]


def _peak(data: Array) -> float:
    """NaN and infinity are overflows, and -inf is a mask's."""
    return peak(data) if data.max(initial=0) < math.inf else math.inf


def _largest(peaks: Callable[[float], Mapping[Value, float]]) -> float:
    """Return about the largest scale at which nothing overflows that does not at a scale of 1."""
    start = {value: top for value, top in peaks(1.0).items() if top <= FP16_MAX}
    safe, low = 1.0, max(start.values(), default=0)
    scale, unsafe, high = FIRST_SCALE, math.inf, math.inf
    for _ in range(MAX_RUNS):
        found = peaks(scale)
        top = max((found[value] for value in start), default=0)
        if top <= FP16_MAX:
            safe, low = scale, top
        else:
            unsafe, high = scale, top
        if safe >= FP16_MAX or low > FP16_MAX / 1.5 or unsafe < 1.5 * safe:
            break
        if unsafe == math.inf:  # most models grow in proportion
            scale = min(0.9 * safe * FP16_MAX / max(low, 1), FP16_MAX)
        elif high < math.inf and low > 0:  # and the rest by some power
            scale = safe * (unsafe / safe) ** math.log(0.9 * FP16_MAX / low, high / low)
        else:
            scale = math.sqrt(safe * unsafe)
    return safe
