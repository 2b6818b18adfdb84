"""From a model's calls to ranges whose min, opt and max the model can run at."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from core.registry.selection import Registry
from paddle2trt.tiering.history import Signature, accepts
from paddle2trt.tiering.pool.messages import Job
from paddle2trt.tiering.shape_ranges import (
    SHAPES,
    VALUES,
    Axis,
    Shape,
    ShapeRange,
    by_input,
    largest_seen,
    shape_of,
    usual,
    volume,
)
from paddle2trt.tiering.worker.headroom import Headroom
from paddle2trt.tiering.worker.memory import activation_bytes
from paddle2trt_compiler.baseline.compose import Chain
from paddle2trt_compiler.baseline.models import BaselineModel
from paddle2trt_compiler.builder.compilation import Compilation
from paddle2trt_compiler.frontend.load import DecodedModel
from paddle2trt_compiler.ir.graph import Value
from paddle2trt_compiler.loader.connections import AFTER
from paddle2trt_compiler.options import Options
from paddle2trt_compiler.passes.plan import Plan
from paddle2trt_compiler.ranges import hot_choices, input_profiles
from paddle2trt_compiler.targets.choice import resolve_target, target_for
from paddle2trt_compiler.tensor import dim
from paddle2trt_compiler.tensor.tensor import Tensor
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.format.report import PADDLE
from paddle2trt_runtime.format.tensor_specs import TensorSpec

MAX_PLANS = 60
MAX_SIZE = 2**31 - 1
# A second opt is for calls that are this many times larger or smaller, and have this share of time.
APART, SHARE = 4, 0.25
# A shape is hot once it has come this often, and in this share of the calls. Each costs a build.
HOT_CALLS, HOT_SHARE, MAX_HOT = 8, 0.25, 2


def ops_on_paddle(report: dict[str, Any]) -> int:
    return sum(op["placement"] == PADDLE for op in report["ops"])


def _empty_tensors(plan: Plan) -> int:
    tensors = (one for one in plan.placer.tensors.values() if isinstance(one, Tensor))
    return sum(any(0 in (dim.samples(size) or ()) for size in one.shape) for one in tensors)


class Cost(NamedTuple):
    """What a range loses. Where a window outgrows its input, planning sees only an empty result."""

    on_paddle: float = math.inf
    empty: float = math.inf
    nbytes: int = 0  # of GPU memory, by estimate


@dataclass(frozen=True)
class Ranges:
    bounds: ShapeRange
    opts: list[Shape]
    seen: Shape  # the largest sizes of real calls
    types: dict[str, TensorSpec]
    hot: Sequence[Shape] = ()
    has_all_profiles: bool = True

    @property
    def shape_inputs(self) -> Collection[str]:
        return by_input(self.bounds.lo, VALUES).keys()

    @property
    def options(self) -> dict[str, Any]:
        hot = [by_input(shape, SHAPES) for shape in self.hot]
        by_name = {name: [one[name] for one in hot] for name in (hot[0] if hot else ())}
        return _options(self.bounds, self.opts) | {"hot_shapes": by_name}

    def facts(self) -> dict[str, Any]:
        """Return what a model's report keeps of them."""
        opts, hot = (
            [{name: list(s) for name, s in by_input(shape, SHAPES).items()} for shape in shapes]
            for shapes in (self.opts, self.hot)
        )
        seen = [[list(axis), size] for axis, size in self.seen.items()]
        return {"opts": opts, "hot": hot, "seen": seen, "has_all_profiles": self.has_all_profiles}


def _options(bounds: ShapeRange, opts: list[Shape]) -> dict[str, Any]:
    """Return `shapes` and `values`, as `core.compile` takes them."""
    found: dict[str, Any] = {}
    for option in (SHAPES, VALUES):
        lo, *middle, hi = (by_input(shape, option) for shape in (bounds.lo, *opts, bounds.hi))
        several = option == SHAPES and len(middle) > 1
        found[option] = {
            name: (lo[name], [opt[name] for opt in middle] if several else middle[0][name], top)
            for name, top in hi.items()
        }
    return found


class Learner:
    """Afterwards, `declined` has the calls that no range can cover, and `notes` say why.

    A range gets headroom only as far as its tensors fit in `memory` bytes.
    """

    def __init__(
        self, job: Job, decoded: DecodedModel, options: Options, memory: float = math.inf
    ) -> None:
        self._job, self._decoded, self._memory = job, decoded, memory
        # Ranges are planned without samples. Quantizing moves no op to Paddle, and "auto" may end
        # in fp32.
        precision = {"int8": "fp16", "auto": "fp32"}.get(options.precision, options.precision)
        self._planning = replace(options, precision=precision, calibration=None, hot_shapes=None)
        self._target = target_for(resolve_target(job.options.trt_version))
        self.notes: list[str] = []
        self.declined: set[Signature] = set()
        self._plans, self._refusal = 0, ""
        self._costs: dict[str, tuple[Cost, str]] = {}
        self._before = ShapeRange.of(job.previous.inputs if job.previous else ())
        # A saved model may declare its training size, and Paddle has run it at these others.
        taken = [*(shape_of(s, ()) for s in job.counts), self._before.lo, self._before.hi]
        self._types = {
            name: _declared(name, value, taken if decoded.graph.resizable else [])
            for name, value in decoded.graph.inputs.items()
        }
        self._counts = {s: n for s, n in job.counts.items() if accepts(self._types, s)}

    def kept(self) -> Ranges:
        """Return the last range, with opts where the calls spend their time."""
        shape_inputs = by_input(self._before.lo, VALUES).keys()
        recorded = {sample.signature: 1 for sample in self._job.samples}
        calls = [(shape_of(s, shape_inputs), n) for s, n in (recorded | self._counts).items()]
        inside = [(shape, n) for shape, n in calls if self._before.holds(shape)]
        bounds = ShapeRange(inside[0][0], inside[0][0]).joined(self._before)
        inside = [(shape, n) for shape, n in inside if shape.keys() == bounds.lo.keys()]
        opts = _opts(inside)[: 1 if self._job.backoff else None]
        requested = [bounds.lo | shape for shape in self._requested()]
        hot = [
            shape for shape in requested if shape.keys() == bounds.lo.keys() and bounds.holds(shape)
        ]
        if len(hot) < len(requested):
            self.notes.append("hot shapes outside its range are not used")
        learned = [shape for shape in _hot(inside) if shape not in hot]
        if self._job.backoff or shape_inputs or bounds.lo == bounds.hi:
            hot, learned = [], []
        ranges = Ranges(bounds, opts, largest_seen(self._job.previous), self._types, hot + learned)
        if self._job.is_hurried and (learned or opts[1:]):  # each takes as long as the first opt
            return replace(ranges, opts=opts[:1], hot=hot, has_all_profiles=False)
        return ranges

    def _requested(self) -> list[Shape]:
        """Return the hot shapes that the user has named."""
        return [
            {Axis(SHAPES, name, i): n for name, dims in one.items() for i, n in enumerate(dims)}
            for one in hot_choices(self._job.options.hot_shapes)
        ]

    def widened(self) -> Ranges | None:
        """Return a range that covers the usual calls and the last range, with headroom."""
        for signature in self._job.counts.keys() - self._counts.keys():
            self._decline(signature, "the model declares other shapes or dtypes")
        if not self._counts:
            return None
        hint, known = self._hint(self._job.options), largest_seen(self._job.previous)
        shape_inputs = self._shape_inputs(
            {*by_input(hint.lo, VALUES), *by_input(self._before.lo, VALUES)}
        )
        calls = usual(self._counts, shape_inputs, known)
        shapes = self._coverable({s: shape_of(s, shape_inputs) for s in calls})
        if self._job.previous and all(map(self._before.holds, shapes.values())):
            return None
        opt = _opts([(shape, calls[signature]) for signature, shape in shapes.items()])[0]
        seen = ShapeRange.around(shapes.values())
        limit = self._cost(seen, opt)

        def cost_of(bounds: ShapeRange) -> Cost:
            return self._cost(bounds, opt) if self._plans < MAX_PLANS else Cost()

        def excess(bounds: ShapeRange) -> float:
            return cost_of(bounds).nbytes / max(self._memory, limit.nbytes, 1)

        def runs(bounds: ShapeRange) -> bool:
            cost = cost_of(bounds)
            as_good = cost.on_paddle <= limit.on_paddle and cost.empty <= limit.empty
            return as_good and excess(bounds) <= 1

        fixed = ShapeRange.of(self._types.values())
        headroom = Headroom(list(shapes.values()), fixed, sum(calls.values()), self._types, excess)
        # PaddleX also passes the file's range on as an option.
        if self._job.options.ranges_from_file or hint == self._hint(Options()):
            hint = headroom.within_reach(hint)
        bounds = headroom.choose(self._before, hint, self._job.backoff, runs)
        for shape in () if self._job.backoff else self._requested():
            wider = bounds.joined(ShapeRange(shape, shape))
            bounds = wider if wider != bounds and runs(wider) else bounds
        return Ranges(bounds, [opt], seen.joined(ShapeRange(known, known)).hi, self._types)

    def nbytes(self, ranges: Ranges) -> int:
        """Return an estimate of the GPU memory that the tensors take at the max of `ranges`."""
        return self._cost(ranges.bounds, ranges.opts[0]).nbytes

    def _decline(self, signature: Signature, reason: str) -> None:
        self.declined.add(signature)
        call = ", ".join(f"{feed.name}={feed.dtype}{list(feed.shape)}" for feed in signature)
        self.notes = self.notes or [f"calls such as {call} stay on Paddle: {reason}"]

    def _left(self, bounds: ShapeRange, opt: Shape) -> float:
        """Return how many ops a range leaves to Paddle, which is infinite if it cannot run."""
        return self._cost(bounds, opt).on_paddle

    def _cost(self, bounds: ShapeRange, opt: Shape) -> Cost:
        ranges = _options(bounds, [opt])
        if (key := repr(ranges)) not in self._costs:
            self._plans += 1
            self._costs[key] = self._planned(ranges)
        cost, refusal = self._costs[key]
        self._refusal = refusal or self._refusal
        return cost

    def _planned(self, ranges: dict[str, Any]) -> tuple[Cost, str]:
        graph, config = self._decoded.graph, self._decoded.config
        try:
            options = replace(self._planning, **ranges)
            parts = graph, config, self._target, options, Registry.of(options)
            compilation = Compilation(*parts, ranged=False)
            _check_before(self._decoded.baseline, compilation.ports)
            plan = compilation.planner.plan()
        except Error as error:
            return Cost(), str(error)
        nbytes = activation_bytes(plan, options.precision)
        return Cost(ops_on_paddle(plan.report.to_dict()), _empty_tensors(plan), nbytes), ""

    def _hint(self, options: Options) -> ShapeRange:
        """Return what `options` and the inference.yml say of the ranges."""
        graph, config = self._decoded.graph, self._decoded.config
        try:
            return ShapeRange.of(
                input_profiles(graph, options.shapes, options.values, config, False)[0]
            )
        except Error as error:
            if options.shapes or options.values:
                self.notes.append(f"the given ranges are not used: {error}")
            return ShapeRange({}, {})

    def _shape_inputs(self, known: set[str]) -> set[str]:
        """Return the integer inputs without whose values more ops would stay on Paddle."""
        calls = usual(self._counts, known, {})
        feeds = {(f.name, f.shape if f.values else None) for call in calls for f in call}
        names = [name for name, _ in feeds]
        small = {name for name, dims in feeds if dims is not None and names.count(name) == 1}
        call = max(calls, key=calls.__getitem__)

        def left(shape_inputs: set[str]) -> float:
            shape = shape_of(call, shape_inputs)
            return self._left(ShapeRange(shape, shape), shape)

        shape_inputs = known & small
        if small == shape_inputs or not (without := left(shape_inputs)):
            return shape_inputs
        if (least := left(small)) >= without:
            return shape_inputs
        for name in sorted(small - shape_inputs):
            if left(small - {name}) <= least:
                small.remove(name)
        return small

    def _coverable(self, shapes: dict[Signature, Shape]) -> dict[Signature, Shape]:
        """Return all of `shapes`, unless the range around them has invalid corners."""
        order = sorted(shapes, key=lambda signature: -self._counts[signature])
        first = shapes[order[0]]
        if self._left(ShapeRange.around(shapes.values()), first) < math.inf:
            return shapes
        kept: dict[Signature, Shape] = {}
        for signature in order:
            box = ShapeRange.around([*kept.values(), shapes[signature]])
            inside = kept and box == ShapeRange.around(kept.values())
            if inside or (
                self._plans < MAX_PLANS and self._left(box, shapes[signature]) < math.inf
            ):
                kept[signature] = shapes[signature]
            else:
                self._decline(signature, self._refusal)
        if not kept:
            raise Error(self._refusal)
        return kept


def _check_before(baseline: BaselineModel, ports: list[TensorSpec]) -> None:
    """Refuse a range in which `before` gives other sizes than the model's fixed ones."""
    if isinstance(baseline, Chain) and baseline.connection.consumer == AFTER:
        baseline = baseline.first  # since checking `after` runs the whole model
    baseline.check_connections(ports)


def _declared(name: str, value: Value, taken: list[Shape]) -> TensorSpec:
    """Return what an input accepts. An axis is dynamic too if a shape in `taken` differs there."""
    dims = [
        size if all(shape.get(Axis(SHAPES, name, at), size) == size for shape in taken) else None
        for at, size in enumerate(value.shape or ())
    ]
    least = tuple(0 if size is None else size for size in dims)
    most = tuple(MAX_SIZE if size is None else size for size in dims)
    return TensorSpec(name, str(value.dtype), (least, least, most))


def _opts(calls: list[tuple[Shape, int]]) -> list[Shape]:
    """Return the call in the middle of the time that is spent, and another if much is far off."""
    timed = [(shape, volume(shape), volume(shape) * count) for shape, count in calls]

    def middle(some: list[tuple[Shape, int, int]]) -> tuple[Shape, int, int]:
        def distance(candidate: tuple[Shape, int, int]) -> tuple[float, int]:
            gaps = (cost * abs(math.log(size / candidate[1])) for _, size, cost in some)
            return sum(gaps), -candidate[2]

        return min(some, key=distance)

    first, size, _ = middle(timed)
    far = [call for call in timed if not size / APART < call[1] < size * APART]
    matters = sum(cost for _, _, cost in far) >= SHARE * sum(cost for _, _, cost in timed)
    return [first, middle(far)[0]] if matters else [first]


def _hot(calls: list[tuple[Shape, int]]) -> list[Shape]:
    counts: Counter[Any] = Counter()
    for shape, count in calls:  # calls that differ only in their values have one shape
        counts[tuple(sorted(shape.items()))] += count
    least = max(HOT_CALLS, HOT_SHARE * counts.total())
    return [dict(shape) for shape, count in counts.most_common(MAX_HOT) if count >= least]
