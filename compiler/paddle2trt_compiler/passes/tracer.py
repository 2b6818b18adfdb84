"""Running converters over ops: what planning and building an engine have in common."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from paddle2trt_compiler.ir.graph import (
    Block,
    Declaration,
    Op,
    Operand,
    Value,
    declaration,
    flatten,
    is_opaque,
    label,
    op_id,
)
from paddle2trt_compiler.options import Options
from paddle2trt_compiler.plugins import Plugin, blame
from paddle2trt_compiler.tensor import Context, Dim, Size, dim
from paddle2trt_compiler.tensor.node import FLOAT32, INT32, RangeError
from paddle2trt_compiler.tensor.tensor import Tensor
from paddle2trt_compiler.tensor.traits import TargetTraits
from paddle2trt_runtime.dtypes import DType
from paddle2trt_runtime.errors import Error, Unsupported


@dataclass(frozen=True)
class Settings:
    target: TargetTraits
    kept_fp32: Mapping[int, str]  # the ids of the ops that stay in float32, and why
    used: Container[Declaration]  # the values that something reads
    ranged: bool  # every input has a range, so the sizes at min, opt and max are real
    several_opts: bool
    barriers: Container[int]  # ids of the ops whose results are kept from fusing with later ones
    options: Options
    tolerant: Container[int]  # ids of the ops in gates that do not amplify rounding

    def uses(self, value: Value) -> bool:
        return declaration(value) in self.used


class Tracer:
    """Holds the tensor of each value. A subclass decides, in `trace`, who converts an op."""

    def __init__(self, settings: Settings, blame_ranges: bool) -> None:
        self.settings = settings
        self.builder = Context(
            settings.target, settings.options, blame_ranges, settings.several_opts, self
        )
        self.tensors: dict[Value, Any] = {}

    def uses(self, value: Value) -> bool:
        return self.settings.uses(value)

    def trace(self, op: Op) -> None:
        raise NotImplementedError

    def correct_dtype(self, op: Op, result: Value) -> None:
        """Hear that a converter gives `result` another dtype than the program declares."""

    def get(self, value: Value) -> Any:
        if value not in self.tensors:
            self.tensors[value] = self.builder.constant(value.constant)
        return self.tensors[value]

    def call(self, block: Block, args: Sequence[Any]) -> list[Any]:
        self.tensors.update(zip(block.args, args, strict=True))
        with self.builder.in_block():
            for op in block.ops:
                self.trace(op)
        return [self.get(value) for value in block.outputs]

    def convert(self, op: Op, plugin: Plugin) -> dict[Value, Any]:
        """Call a plugin's `convert`, and return its checked results."""
        settings = self.settings
        inputs = [
            [self.get(v) for v in item] if isinstance(item, tuple) else item and self.get(item)
            for item in op.operands
        ]
        compute = None if op_id(op) in settings.kept_fp32 else self.builder.precision
        tolerant = op_id(op) in settings.tolerant
        with self.builder.converting(label(op), compute, tolerant), blame(plugin, "convert", op):
            try:
                answer = plugin.hooks.convert(
                    op_name=op.name,
                    trt_version=settings.target.version,
                    op=op,
                    inputs=inputs,
                    ctx=self.builder,
                )
            except RangeError as error:
                impossible = error
            else:
                results = self._results(op, answer)
                barrier = op_id(op) in settings.barriers
                return {
                    value: _with_barrier(item) if barrier else item
                    for value, item in results.items()
                }
        raise RangeError(impossible.point, f"in {label(op)}, {impossible}")

    def _results(self, op: Op, answer: Any) -> dict[Value, Any]:
        slots: Sequence[Operand] = op.results
        several = isinstance(answer, list | tuple)
        given = list(answer) if several else [] if answer is None else [answer]
        if len(slots) == 1 and isinstance(slots[0], tuple):  # one list: its items will do
            nested = len(given) == 1 and isinstance(given[0], list | tuple)
            given = given if nested else [given]
        omitted = flatten(slots[len(given) :])
        if len(given) > len(slots) or any(self.settings.uses(value) for value in omitted):
            raise Error(f"it returned {len(given)} outputs, but the op has {len(slots)}")
        # Paddle infers a result's dtype from its operands', so one wrong declaration spreads.
        trusted = not op.blocks and all(map(_is_as_declared, flatten(op.operands)))
        results = {}
        for index, (slot, made) in enumerate(zip(slots, given, strict=False)):
            values = flatten([slot])
            if made is None or slot is None or isinstance(made, Unsupported):
                if any(self.settings.uses(value) for value in values):
                    raise made or Unsupported(f"the converter does not provide result {index}")
                continue
            items = list(made) if isinstance(slot, tuple) else [made]
            if len(items) != len(values):
                raise Error(f"it returned {len(items)} outputs, but the op has {len(values)}")
            for value, item in zip(values, items, strict=True):
                if trusted and isinstance(item, Tensor) and item.dtype != value.dtype:
                    self.correct_dtype(op, value)
                results[value] = (
                    item
                    if is_opaque(value)
                    else self._typed(index, value.dtype if trusted else None, item)
                )
        return results

    def _typed(self, index: int, dtype: DType | None, item: Any) -> Tensor:
        net = self.builder.emitter
        if net is not None and isinstance(item, net.trt.ITensor):
            item = net.wrap(item, None)
        if not isinstance(item, Tensor):
            raise Error(f"output {index} is a {type(item).__name__}, not a Tensor")
        if dtype is None or item.dtype == dtype:
            return item
        # A wrapped ITensor cannot say which of Paddle's integer types its int32 stands for.
        wrapped = item.node is not None and item.node.kind == ("source",)
        if net and wrapped and net.held(dtype, FLOAT32) == item.dtype == INT32:
            return item.retyped(dtype)
        raise Error(f"output {index} has dtype {item.dtype}, but the op gives {dtype}")

    def element(self, lo: int, hi: int, samples: dim.Samples) -> Size:
        """Return a new size for an element of an input. Before 10.11, it may arrive saturated."""
        size = dim.unknown(lo, hi, samples)
        if isinstance(size, Dim) and self.settings.target.narrow_profiles and samples:
            size.saturated = min(samples) < dim.INT32_MIN or max(samples) > dim.INT32_MAX
        return size


def _with_barrier(item: Any) -> Any:
    computed = isinstance(item, Tensor) and item.dtype.kind == "f" and not item.is_shape
    return item.activation("leaky_relu", 1) if computed else item


def _is_as_declared(value: Value) -> bool:
    declared = declaration(value).dtype
    dtype = value.dtype if value.constant is None else value.constant.dtype
    return declared is None or dtype is None or declared == dtype
