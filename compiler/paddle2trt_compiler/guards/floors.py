"""How small a model's inputs may be, before fp16 underflows and changes a result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from paddle2trt_compiler.baseline.isolation import in_child
from paddle2trt_compiler.baseline.perturbation import PRECISIONS
from paddle2trt_compiler.baseline.synthetic import affordable_feeds, peak, settings_among
from paddle2trt_compiler.baseline.tolerances import judge
from paddle2trt_compiler.frontend.execute import Alter, Observer, Use, free_values
from paddle2trt_compiler.guards.watches import Exposure
from paddle2trt_compiler.ir.graph import Block, Graph, Value, before_loops, flatten, op_id
from paddle2trt_compiler.passes.plan import Plan
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.fallback.executor import PaddleError
from paddle2trt_runtime.format.guards import Floor

Feeds = dict[str, Array]
FP16 = PRECISIONS["fp16"]
RATIO = 8  # between the magnitudes that are tried
HIGHEST, LOWEST = 2.0**-6, 2.0**-30  # of a floor, and of those magnitudes


def input_floors(plan: Plan, exposure: Exposure) -> Iterator[Floor]:
    """Yield the floors of an engine, which are on the inputs of the whole model."""
    singles = {port.name for port in plan.ports if port.dtype == "float32" and port.shapes}
    singles -= settings_among(plan.ports)
    names = [name for name in plan.inputs_behind(exposure.vanishing) if name in singles]
    for name in names:
        search = partial(_floor, plan, exposure, name, names)
        try:
            yield from in_child(search)
        except PaddleError:
            yield _unmeasured(plan, name)


def _unmeasured(plan: Plan, name: str) -> Floor:
    """Have each item of the batch hold a number for which fp16 has all its digits."""
    return Floor(name, FP16.tiny, int(len(plan.source.inputs[name].shape or ()) > 1))


def _floor(plan: Plan, exposure: Exposure, name: str, names: Sequence[str]) -> list[Floor]:
    """Lower one input until underflow shows, with the others of `names` at zero and as usual."""
    simulation, usual = _Simulation(plan.source, exposure), affordable_feeds(plan.ports)
    zeros = {other: np.zeros_like(usual[other]) for other in names}
    starts = [usual | zeros, usual | {name: zeros[name]}][: len(names)]
    rng, shape = np.random.default_rng(0), usual[name].shape
    positive = rng.uniform(0.5, 1, shape)
    patterns = positive, positive * rng.choice([-1, 1], shape)

    def scaled(start: Feeds, scale: float | Array) -> list[Feeds]:
        return [start | {name: np.asarray(one * scale, "float32")} for one in patterns]

    def floor_from(start: Feeds) -> Iterator[Floor]:
        at_zero, least = simulation.exact(start), HIGHEST
        while least > LOWEST:
            trials = [(feeds, simulation.exact(feeds)) for feeds in scaled(start, least / RATIO)]
            if all(_match(at_zero, expected) for _, expected in trials):  # nothing is left to lose
                return
            if not all(_match(simulation.rounded(feeds), expected) for feeds, expected in trials):
                yield Floor(name, least, row_axes(start, least / RATIO))
                return
            least /= RATIO

    def row_axes(start: Feeds, scale: float) -> int:
        """Return the most leading axes at which lowering every other row does harm too."""
        for axes in reversed(range(1, len(shape))):
            odd = (np.indices(shape[:axes]).sum(0) % 2)[(..., *[None] * (len(shape) - axes))]
            for low in (scale, scale / RATIO):
                for feeds in scaled(start, np.where(odd, 1, low)):
                    if not _match(simulation.rounded(feeds), simulation.exact(feeds)):
                        return axes
        return 0

    if not simulation.vanishes(scaled(starts[0], LOWEST)[0]):  # as after a bias in an earlier step
        return []
    floors = [floor for start in starts for floor in floor_from(start)]
    return list(dict.fromkeys([*floors, *[_unmeasured(plan, name)] * simulation.is_partial]))


def _match(actual: Sequence[Array], expected: Sequence[Array]) -> bool:
    pairs = zip(actual, expected, strict=True)
    return all(judge(got, want, FP16.tolerance, FP16, lenient=True).ok for got, want in pairs)


class _Simulation:
    """Runs the model on Paddle with and without underflow, and with no other rounding."""

    def __init__(self, graph: Graph, exposure: Exposure) -> None:
        self._inputs, block = graph.inputs, _without_loops(graph.block)
        ids = exposure.underflowing
        rounded = {value for op in block.ops if op_id(op) in ids for value in flatten(op.results)}
        uses = [
            (op, position)
            for op in block.ops
            for position, value in enumerate(op.operands)
            if isinstance(value, Value) and value.constant is None and value.dtype == np.float32
            if op_id(op) in ids or value in rounded
        ]
        self.is_partial = not ids <= set(map(op_id, block.ops))  # some are in or after a loop
        self._observer = Observer(block, uses, block.outputs)
        self._rounds = [value in rounded for value in block.outputs]

    def _run(self, feeds: Feeds, alter: Alter) -> list[Array]:
        pir.paddle().seed(0)
        return self._observer.outputs({self._inputs[n]: data for n, data in feeds.items()}, alter)

    def vanishes(self, feeds: Feeds) -> bool:
        """Say whether any tensor that would be rounded is too small as a whole."""
        peaks = []

        def measured(_: Use, data: Array) -> Array:
            peaks.append(peak(data))
            return data

        outputs = self._run(feeds, measured)
        peaks += [peak(data) for data in outputs if self.is_partial and data.dtype == np.float32]
        return min(peaks, default=1) < FP16.tiny

    def exact(self, feeds: Feeds) -> list[Array]:
        return self._run(feeds, lambda _, data: data)

    def rounded(self, feeds: Feeds) -> list[Array]:
        outputs = zip(self._run(feeds, _underflowed), self._rounds, strict=True)
        return [_underflowed(None, data) if rounds else data for data, rounds in outputs]


def _underflowed(_: Use | None, data: Array) -> Array:
    if data.dtype != np.float32:
        return data
    with np.errstate(over="ignore"):
        return np.where(np.abs(data) < FP16.tiny, data.astype("float16"), data)


def _without_loops(block: Block) -> Block:
    """A loop might not end on synthetic inputs, so what it would read is compared instead."""
    ops = before_loops(block)
    kept = set(ops)
    ends = [*block.outputs, *free_values([op for op in block.ops if op not in kept])]
    made = {value for op in ops for value in flatten(op.results) if value.shape is not None}
    made.update(block.args)
    return replace(block, ops=ops, outputs=tuple(dict.fromkeys(v for v in ends if v in made)))
