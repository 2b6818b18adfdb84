"""How small a model's inputs may be, before fp16 underflows and changes a result."""

from __future__ import annotations

import bisect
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
HIGHEST, RATIO = 2.0**-6, 8  # of a floor, and between the magnitudes that are tried
SCALES = [HIGHEST / RATIO**power for power in range(1, 9)]
SPACING = 2.0**-24  # of fp16's smallest numbers


def input_floors(plan: Plan, exposure: Exposure) -> Iterator[Floor]:
    """Yield the floors of an engine, which are on the inputs of the whole model."""
    if exposure.underflowing <= plan.placer.settings.kept_fp32.keys():
        return
    singles = {port.name for port in plan.ports if port.dtype == "float32" and port.shapes}
    behind = [name for name in plan.inputs_behind(exposure.vanishing) if name in singles]
    settings = settings_among(plan.ports)  # which Paddle is not run on, since they may size tensors
    yield from (_unmeasured(plan, name) for name in behind if name in settings)
    names = [name for name in behind if name not in settings]
    for name in names:
        search = partial(_floors, plan, exposure, name, names)
        try:
            yield from in_child(search)
        except PaddleError:
            yield _unmeasured(plan, name)


def _unmeasured(plan: Plan, name: str) -> Floor:
    """Have each item of the batch hold a number for which fp16 has all its digits."""
    return Floor(name, FP16.tiny, int(len(plan.source.inputs[name].shape or ()) > 1))


def _floors(plan: Plan, exposure: Exposure, name: str, names: Sequence[str]) -> list[Floor]:
    """Lower one input, with the others of `names` at zero and as usual."""
    simulation, usual = _Simulation(plan.source, exposure), affordable_feeds(plan.ports)
    zeros = {other: np.zeros_like(usual[other]) for other in names}
    starts = [usual | zeros, usual | {name: zeros[name]}][: len(names)]
    searches = [_Search(simulation, start, name) for start in starts]
    if not searches[0].vanishes():  # as after a bias in an earlier step
        return []
    floors = [floor for search in searches if (floor := search.floor())]
    floors += [_unmeasured(plan, name)] * simulation.is_partial
    highest = {floor.axes: floor for floor in sorted(floors, key=lambda floor: floor.least)}
    return list(highest.values())


class _Search:
    """For the magnitude of one input at which underflow shows. It is zero in `start`."""

    def __init__(self, simulation: _Simulation, start: Feeds, name: str) -> None:
        self._simulation, self._start, self._name = simulation, start, name
        rng, self._shape = np.random.default_rng(0), start[name].shape
        positive = rng.uniform(0.5, 1, self._shape)
        # The last is for a label that the others leave the same as at zero.
        self._patterns = positive, positive * rng.choice([-1, 1], self._shape), -positive

    def _feeds(self, data: Array) -> Feeds:
        return self._start | {self._name: np.asarray(data, "float32")}

    def vanishes(self) -> bool:
        return self._simulation.vanishes(self._feeds(self._patterns[0] * SCALES[-1]))

    def floor(self) -> Floor | None:
        simulation, harmed = self._simulation, dict[float, Array]()
        at_zero = simulation.exact(self._start)

        def is_past_safe(scale: float) -> bool:
            """Say whether underflow shows, or the input is too small to matter at all."""
            passed = 0
            for pattern in self._patterns:
                expected = simulation.exact(feeds := self._feeds(pattern * scale))
                if _match(at_zero, expected):
                    continue
                if not _match(simulation.rounded(feeds), expected):
                    harmed[scale] = pattern
                    return True
                if (passed := passed + 1) == 2:
                    break
            return not passed

        bisect.bisect(SCALES, False, key=is_past_safe)
        if not harmed:
            return None
        scale = max(harmed)
        return Floor(self._name, scale * RATIO, self._row_axes(harmed[scale], scale))

    def _row_axes(self, pattern: Array, scale: float) -> int:
        """Return the most leading axes at which lowering every other row does harm too."""
        simulation, shape = self._simulation, self._shape
        for axes in reversed(range(1, len(shape))):
            odd = (np.indices(shape[:axes]).sum(0) % 2)[(..., *[None] * (len(shape) - axes))]
            for low in (scale, scale / RATIO):
                feeds = self._feeds(pattern * np.where(odd, 1, low))
                if not _match(simulation.rounded(feeds), simulation.exact(feeds)):
                    return axes
        return 0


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
    small = data.clip(-FP16.tiny, FP16.tiny)  # NumPy's own cast of such numbers is slow
    return np.asarray(data - small + np.rint(small / SPACING) * SPACING, "float32")


def _without_loops(block: Block) -> Block:
    """A loop might not end on synthetic inputs, so what it would read is compared instead."""
    ops = before_loops(block)
    kept = set(ops)
    ends = [*block.outputs, *free_values([op for op in block.ops if op not in kept])]
    made = {value for op in ops for value in flatten(op.results) if value.shape is not None}
    made.update(block.args)
    return replace(block, ops=ops, outputs=tuple(dict.fromkeys(v for v in ends if v in made)))
