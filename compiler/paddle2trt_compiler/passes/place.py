"""Deciding, op by op, which plugin converts it or why it is left to Paddle."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from paddle2trt_compiler.baseline.synthetic import settings_among
from paddle2trt_compiler.ir.graph import (
    Copies,
    Graph,
    Op,
    Value,
    declaration,
    flatten,
    is_opaque,
    label,
    op_id,
    reads,
    uses,
)
from paddle2trt_compiler.options import Options
from paddle2trt_compiler.passes import probe
from paddle2trt_compiler.passes.probe import Unbounded
from paddle2trt_compiler.passes.resize import resized_inputs
from paddle2trt_compiler.passes.tracer import Settings, Tracer
from paddle2trt_compiler.plugins import Plugin, PluginError, Registry
from paddle2trt_compiler.tensor import Dim, dim
from paddle2trt_compiler.tensor.network_builder import NeedsNetwork
from paddle2trt_compiler.tensor.node import RangeError, check_usable
from paddle2trt_compiler.tensor.tensor import Tensor
from paddle2trt_compiler.tensor.traits import TargetTraits
from paddle2trt_runtime.errors import Error, Unsupported
from paddle2trt_runtime.format.tensor_specs import TensorSpec

NOMINAL_BATCH, NOMINAL_SIZE = 2, 64  # stand in for a missing range when Paddle is asked for shapes


@dataclass(frozen=True)
class Decision:
    plugin: Plugin | None = None  # None leaves the op to Paddle
    reason: str | None = None
    dry: bool = True  # planning has run the converter


class Placer(Tracer):
    """Traces a graph without TensorRT. `forced` gives op ids that must stay on Paddle, and why."""

    def __init__(
        self, settings: Settings, registry: Registry, options: Options, forced: Mapping[int, str]
    ) -> None:
        super().__init__(settings, settings.ranged)
        self.registry, self.options, self.forced = registry, options, forced
        self.decisions: dict[Op, Decision] = {}
        self.pending: dict[Value, Op] = {}  # results whose shapes nobody has needed yet
        self.folded: set[Op] = set()
        self.wide_inputs: set[Value] = set()
        self.copies = Copies()

    def run(self, graph: Graph, ports: list[TensorSpec]) -> Graph:
        """Return a copy of `graph`, whose values have the types and constants that were found."""
        graph = replace(graph, block=self.copies.of_block(graph.block))
        settings = settings_among(ports)
        for value, port in zip(graph.block.args, ports, strict=True):
            self.tensors[value] = self._input(value, port)
            # Sizes and scales set the magnitude of other numbers, and fp16 would round them.
            if port.name in settings and port.dtype == "float32":
                self.tensors[value].wide = True
                self.wide_inputs.add(value)
            _refine(value, self.tensors[value])
        for op in graph.block.ops:
            if results := self._place(op):
                self._fold(op, results)
        return graph

    def describe(self, op: Op) -> str:
        """Return who converts `op`, or why it is left to Paddle, for a dump."""
        if (decision := self.decisions.get(op)) is None:
            return ""
        return f"plugin {decision.plugin.name}" if decision.plugin else f"Paddle: {decision.reason}"

    def converts(self, op: Op) -> bool:
        return self.decisions[op].plugin is not None

    def is_driven_loop(self, op: Op) -> bool:
        return self.converts(op) and label(op) in self.builder.driven_loops

    def _input(self, value: Value, port: TensorSpec) -> Tensor:
        assert value.dtype is not None and value.shape is not None
        if port.shapes is not None:
            shape = [dim.unknown(c[0], c[2], c) for c in zip(*port.shapes, strict=True)]
        else:
            shape = [
                dim.unknown(1, dim.INT32_MAX, (NOMINAL_SIZE if axis else NOMINAL_BATCH,) * 3)
                if size is None
                else size
                for axis, size in enumerate(value.shape)
            ]
        columns = None if port.values is None else zip(*port.values, strict=True)
        items = None if columns is None else [self.element(c[0], c[2], c) for c in columns]
        return self.builder.source(shape, value.dtype, items)

    def trace(self, op: Op) -> None:
        """Convert an op inside a block, where a refusal refuses the op that owns the block."""
        self._place(op)
        if self.decisions[op].plugin is None:
            raise Unsupported(f"it contains {op.name} ({self.decisions[op].reason})")

    def _place(self, op: Op) -> dict[Value, Any]:
        decision, results = self._choose(op)
        self.decisions[op] = decision
        self.tensors.update(results)
        if decision.plugin is None or not decision.dry:
            self.pending.update(dict.fromkeys(flatten(op.results), op))
        for value, tensor in results.items():
            if (
                isinstance(tensor, Tensor) and self.builder.scope.blocks
            ):  # a block may get other shapes too
                value.dtype = tensor.dtype
            elif isinstance(tensor, Tensor):
                _refine(value, tensor)
        return results

    def _fold(self, op: Op, results: dict[Value, Any]) -> None:
        """Keep the results that the shapes alone have decided as constants."""
        used = [value for value in flatten(op.results) if self.settings.uses(value)]
        for value in used:
            data = getattr(results[value], "constant", None)
            if data is not None and (not data.size or op.name not in self.options.unfolded):
                value.constant = data
        if all(value.constant is not None for value in used):
            self.folded.add(op)

    def _choose(self, op: Op) -> tuple[Decision, dict[Value, Any]]:
        if op.name in self.options.disable_ops:
            return Decision(reason="it is disabled by the user"), {}
        if op_id(op) in self.forced:
            return Decision(reason=self.forced[op_id(op)]), {}
        accepts, reasons = self.registry.ask(op, self.settings.target.version)
        if accepts and (obstacle := self._obstacle(op)):
            return Decision(reason=obstacle), {}
        for priority, group in groupby(accepts, lambda pair: pair[0].priority):
            winners = []
            for accept, plugin in group:
                try:
                    winners.append(self._try(op, plugin, accept.dry_run))
                except Unsupported as refusal:
                    reasons.append(f"{plugin.name}: {refusal}")
                except PluginError as crash:
                    reasons.append(crash.as_refusal(self.options.fallback))
            if len(winners) > 1:
                names = " and ".join(f'"{d.plugin.name}"' for d, _ in winners if d.plugin)
                raise PluginError(
                    f"plugins {names} both convert {op.name} at priority {priority}.\n"
                    "Block one of them, or give one a higher priority."
                )
            if winners:
                return winners[0]
        return Decision(reason="; ".join(reasons) or "no installed plugin converts it"), {}

    def _try(self, op: Op, plugin: Plugin, dry_run: bool) -> tuple[Decision, dict[Value, Any]]:
        if dry_run:
            try:
                return Decision(plugin), self.convert(op, plugin)
            except NeedsNetwork:
                pass
        if self.builder.scope.blocks:
            raise Unsupported("a converter on the raw network cannot work in a loop or a branch")
        for value in flatten(op.operands):
            if value.constant is None:
                check_usable(self.get(value))
        for value in flatten(op.results):
            if self.settings.uses(value) and value.dtype is not None:
                check_usable(self.builder.source([1] * len(value.shape or ()), value.dtype))
        return Decision(plugin, dry=False), {}

    def _obstacle(self, op: Op) -> str | None:
        """Return why no engine can take one of the op's operands."""
        for value in reads(op):
            if is_opaque(value) and value in self.pending:
                return f"its operand is a tensor array from {self.pending[value].name} on Paddle"
            tensor = self.resolve(value)
            if isinstance(tensor, Unbounded):
                return tensor.reason
            if isinstance(tensor, Tensor) and not tensor.is_shape:
                try:
                    check_usable(tensor)
                except Unsupported as refusal:
                    return str(refusal)
        return None

    def resolve(self, root: Value) -> Any:
        """Return the tensor of a value, asking Paddle for the shapes that are still missing."""

        def missing(value: Value) -> bool:
            return value in self.pending and value not in self.tensors and not is_opaque(value)

        stack = [root] if missing(root) else []
        while stack:
            op = self.pending[stack[-1]]
            if before := [value for value in reads(op) if missing(value)]:
                stack += before
            elif missing(stack.pop()):
                self._measure(op)
        return self.get(root)

    def correct_dtype(self, op: Op, result: Value) -> None:
        """Ask Paddle's kernel, which ignores the declaration."""
        probe.result_shapes(op, self._operands(op), [result])

    def _operands(self, op: Op) -> dict[Value, Any]:
        varying = (value for value in reads(op) if value.constant is None)
        return {value: None if is_opaque(value) else self.get(value) for value in varying}

    def _measure(self, op: Op) -> None:
        operands = self._operands(op)
        wanted = [v for v in flatten(op.results) if self.settings.uses(v) and not is_opaque(v)]
        for value, shape in zip(wanted, probe.result_shapes(op, operands, wanted), strict=True):
            if isinstance(shape, Unbounded) or value.dtype is None:
                self.tensors[value] = shape if isinstance(shape, Unbounded) else Unbounded("")
                continue
            if not self.settings.ranged:  # the nominal sizes say nothing about other sizes
                declared = value.shape if len(value.shape or ()) == len(shape) else None
                shape = [
                    size if fixed is not None else dim.unknown(1, dim.INT32_MAX, dim.samples(size))
                    for size, fixed in zip(shape, declared or [None] * len(shape), strict=True)
                ]
            self.tensors[value] = self.builder.source(shape, value.dtype)


def place(
    graph: Graph,
    ports: list[TensorSpec],
    target: TargetTraits,
    options: Options,
    registry: Registry,
    several_opts: bool,
    kept_fp32: Mapping[int, str],
    barriers: Container[int],
    forced: Mapping[int, str],
    tolerant: Container[int] = (),
) -> tuple[Placer, Graph]:
    """Return a placer that has run on `graph`, and what it returned."""
    used = set(map(declaration, uses(graph.block)))
    inputs = zip(graph.block.args, ports, strict=True)
    ranged = all(port.shapes is not None for value, port in inputs if declaration(value) in used)
    settings = Settings(target, kept_fp32, used, ranged, several_opts, barriers, options, tolerant)
    placer = Placer(settings, registry, options, forced)
    try:
        return placer, placer.run(graph, ports)
    except RangeError as error:
        raise bad_range(graph, ports, error.point, str(error)) from None


def bad_range(graph: Graph, ports: list[TensorSpec], point: str, cause: str) -> Error:
    index = dim.POINTS.index(point)
    at = [f"{p.name}={p.shapes[index]}" for p in ports if p.shapes]
    at += [f"{p.name} holding {p.values[index]}" for p in ports if p.values]
    declared = "".join(
        f'The model was exported for "{name}" of shape {list(shape)}, and Paddle cannot run it at '
        "every other. "
        for name, shape in resized_inputs(graph, ports).items()
    )
    return Error(
        f"the model cannot run at the {point} of its range ({', '.join(at)}): {cause}.\n{declared}"
        "Choose a range whose min, opt and max are all valid inputs. Many image models need sizes "
        "that divide by 32."
    )


def _refine(value: Value, tensor: Tensor) -> None:
    """Give a value the type that tracing found, for the `can_convert` of the ops that read it."""
    value.dtype = tensor.dtype
    value.shape = tuple(None if isinstance(size, Dim) else size for size in tensor.shape)
