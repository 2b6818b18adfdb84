"""The guards of one network, and the layers that they add to it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from paddle2trt_compiler.guards import nans
from paddle2trt_compiler.guards.intervals import (
    FLOATS,
    MOVES,
    Intervals,
    data_operands,
    moved,
    operation,
)
from paddle2trt_compiler.guards.overflows import Overflows
from paddle2trt_compiler.guards.underflows import Underflows
from paddle2trt_compiler.network.description import Layer, NetworkTensor
from paddle2trt_compiler.targets.network_rewriter import NetworkRewriter
from paddle2trt_compiler.tensor import dim
from paddle2trt_compiler.tensor.emitter import Emitter
from paddle2trt_compiler.tensor.node import BOOL, FLOAT16, FLOAT32, INT32
from paddle2trt_compiler.tensor.tensor import Tensor
from paddle2trt_runtime.format.guards import FP16, FP16_MAX, FP32_MAX, NAN, WATCHED, Floor, Guard


@dataclass(frozen=True)
class Exposure:
    """What only a limit on the engine's inputs can protect."""

    ops: frozenset[int]  # the ids of those whose overflow would be hidden
    overflowing: frozenset[str]  # the inputs that their results grow with
    quantized: frozenset[str]  # the inputs that an INT8 tensor grows with
    underflowing: frozenset[int]  # the ids of the ops whose underflow could show
    vanishing: frozenset[str]  # the inputs that their numbers shrink with


class Watches:
    """Finds a network's `guards`. They read inputs, outputs and `inner`, the extra outputs."""

    def __init__(self, emitter: Emitter, outputs: Mapping[str, Any]) -> None:
        self._rewriter = rewriter = NetworkRewriter(emitter, outputs.values())
        tensors = {raw: tensor for tensor, raw in rewriter.raws.items()}
        sizes = {
            tensors[raw]: dim.Dim.bounds(size)[0]
            for size, raw in emitter.emitted.items()
            if isinstance(size, dim.Dim) and raw in tensors
        }
        self._intervals = Intervals(rewriter, emitter.refittable, sizes)
        self._names = {tensors[raw]: name for name, raw in outputs.items()}
        self._outputs = list(self._names)
        self._names |= {tensor: tensor.name for tensor in rewriter.inputs}
        self.inner: dict[str, Any] = {}
        self.guards: list[Guard] = []
        finite = [tensors[raw] for raw in emitter.finite if tensors[raw] in rewriter.readers]
        for tensor, summed in nans.origins(rewriter, self._intervals, finite).items():
            self._watch(tensor, NAN, FP32_MAX if summed else None)
        half = emitter.builder.precision == FLOAT16
        limited = self._watch_overflows() if half else []
        growing = [one for one in limited if operation(one) not in (*MOVES, "SUM", "SUB")]
        underflowing, vanishing = self._underflows() if half else ([], [])
        self.exposure = Exposure(
            _op_ids(layer for layer in limited if layer.type not in MOVES),
            self._inputs_behind(growing),
            self._inputs_behind(rewriter.of_type("QUANTIZE")),
            _op_ids(underflowing),
            frozenset(tensor.name for tensor in vanishing),
        )

    def _underflows(self) -> tuple[list[Layer], list[NetworkTensor]]:
        """Floors are found again after a refit, so they may rest on today's weights."""
        rewriter = self._rewriter
        intervals = Intervals(rewriter, False) if rewriter.emitter.refittable else self._intervals
        found = Underflows(rewriter, intervals, self._computes_in_half)
        return found.layers, found.inputs

    def _computes_in_half(self, layer: Layer) -> bool:
        if self._rewriter.emitter.adapter.strongly_typed:
            read = layer.operands if layer.type != "CAST" else []  # widening loses nothing
            return any(tensor.dtype == "HALF" for tensor in (*read, *layer.outputs))
        return self._rewriter.emitter.half and layer not in self._rewriter.fp32_layers

    def _watch_overflows(self) -> list[Layer]:
        rewriter = self._rewriter
        weak = rewriter.emitter.half and not rewriter.emitter.adapter.strongly_typed
        known = self._intervals, self._outputs, self._is_narrow, self._size
        found = Overflows(rewriter, *known, copies_narrow=weak)
        for tensor in found.watched:
            if origins := self._only_moved_from_inputs(tensor):
                for origin in origins:
                    self._watch(origin, FP16, FP16_MAX, finite_only=True)
            elif tensor in found.masked:
                self._watch(tensor, FP16, None)
            else:  # a kernel may saturate where it narrows, or pass the number on unrounded
                narrow = self._is_narrow(rewriter.producer[tensor])
                self._watch(tensor, FP16, FP16_MAX - 1 if narrow else FP32_MAX)
        return found.limited

    def _is_narrow(self, layer: Layer) -> bool:
        if self._rewriter.emitter.adapter.strongly_typed:
            return any(tensor.dtype == "HALF" for tensor in layer.outputs)
        floats = any(tensor.dtype in FLOATS for tensor in layer.outputs)
        return floats and self._rewriter.emitter.half and layer not in self._rewriter.fp32_layers

    def _size(self, tensor: NetworkTensor) -> int:
        return dim.points(dim.product(self._rewriter.shape(tensor)))[1]

    def _only_moved_from_inputs(self, tensor: NetworkTensor) -> list[NetworkTensor]:
        """Return the inputs that a tensor merely copies. They may be meant to hold infinities."""
        found, seen, pending = [], set(), [tensor]
        while pending:
            if (one := pending.pop()) in seen:
                continue
            seen.add(one)
            if (layer := self._rewriter.producer.get(one)) is None and one.dtype in FLOATS:
                found.append(one)
            elif layer and layer.type in MOVES:
                pending += moved(layer)
            elif layer is None or layer.type != "CONSTANT":
                return []
        return found

    def _inputs_behind(self, layers: Iterable[Layer]) -> frozenset[str]:
        """Return the inputs that reach `layers` with nothing on the way that bounds them."""
        seen, pending = set(), [tensor for layer in layers for tensor in data_operands(layer)]
        while pending:
            if (tensor := pending.pop()) not in seen and self._intervals[tensor].peak > FP16_MAX:
                seen.add(tensor)
                pending += data_operands(self._rewriter.producer.get(tensor))
        return frozenset(tensor.name for tensor in self._rewriter.inputs if tensor in seen)

    def _watch(
        self, tensor: NetworkTensor, against: str, limit: float | None, finite_only: bool = False
    ) -> None:
        rewriter, is_input = self._rewriter, tensor not in self._rewriter.producer
        stride = self._row_length(tensor) if against == FP16 else 1
        if tensor not in self._names:
            raw, self._names[tensor] = rewriter.raws[tensor], f"{WATCHED}{len(self.inner)}"
            raw = rewriter.compute_after(lambda x: x[..., :1], raw) if stride > 1 else raw
            self.inner[self._names[tensor]] = raw
        port = self._names[tensor]
        subject = f'input "{port}"' if is_input else f"a result of {self._origin(tensor)}"
        stride = 1 if port in self.inner else stride
        self.guards.append(Guard(port, against, subject, limit, finite_only, is_input, stride))

    def _row_length(self, tensor: NetworkTensor) -> int:
        """A softmax spreads a NaN over its whole row, so the first of each row is enough."""
        while cast := self._rewriter.made_by(tensor, "CAST"):
            tensor = cast.operands[0]
        layer, shape = self._rewriter.made_by(tensor, "SOFTMAX"), tensor.shape or (1,)
        return max(shape[-1], 1) if layer and layer.attrs["axes"] == 1 << len(shape) - 1 else 1

    def _origin(self, tensor: NetworkTensor) -> str:
        """Return the op that makes a tensor. A cast bears the name of the op that needed it."""
        layer = self._rewriter.producer[tensor]
        while layer.type == "CAST" and (source := self._rewriter.producer.get(layer.operands[0])):
            layer = source
        return _op(layer)

    def seal(self, guards: Iterable[Guard | Floor], outputs: Mapping[str, Any]) -> dict[str, Any]:
        """Apply `guards` inside the network, and return `outputs` such that they show a failure.

        Floats then become NaN and integers -1. An output's own overflow shows as it is.
        """
        rewriter, emitter = self._rewriter, self._rewriter.emitter
        raws = {tensor.name: rewriter.raws[tensor] for tensor in rewriter.inputs} | self.inner
        failures = [
            rewriter.compute_after(partial(_fails, guard), raws[guard.port])
            for guard in guards
            if guard.port in raws
        ]
        if not failures:
            return dict(outputs)
        failed = reduce(partial(emitter.binary, "MAX"), failures)
        bools = all(emitter.adapter.numpy_dtype(raw) == BOOL for raw in outputs.values())
        if emitter.statuses or bools:
            number = emitter.builder.add_check(
                "a value is NaN, or too large or too small for the engine's precision"
            )
            emitter.statuses.append(rewriter.compute_after(lambda flag: flag * number, failed))
            return dict(outputs)
        return {name: rewriter.compute_after(_spoilt, raw, failed) for name, raw in outputs.items()}


def merged(guards: Iterable[Guard]) -> list[Guard]:
    """Return each port's strictest guards. Those of inputs come first, as they name the cause."""

    def strictness(guard: Guard) -> tuple[bool, float]:
        return guard.finite_only, FP32_MAX * 2 if guard.limit is None else guard.limit

    def fewest(port: str) -> Iterator[Guard]:
        first, *rest = sorted((guard for guard in listed if guard.port == port), key=strictness)
        yield first
        yield from [one for one in rest if strictness(one)[1] < strictness(first)[1]][:1]

    listed = sorted(guards, key=lambda guard: not guard.is_input)
    return [guard for port in dict.fromkeys(one.port for one in listed) for guard in fewest(port)]


def _op(layer: Layer) -> str:
    return layer.name.rpartition(":")[0]


def _op_ids(layers: Iterable[Layer]) -> frozenset[int]:
    return frozenset(int(name.rpartition("#")[2]) for name in map(_op, layers) if "#" in name)


def _fails(guard: Guard | Floor, x: Tensor) -> Tensor:
    x = x.cast(FLOAT32)
    if isinstance(guard, Floor):
        rows, size = list(range(guard.axes, x.ndim)), abs(x)
        some, large = (test.cast(FLOAT32).max(rows) for test in (size > 0, size >= guard.least))
        return ((some - large).max() > 0).cast(INT32)
    passes = (x < 1) | (x > 0) if guard.limit is None else abs(x) <= guard.limit
    if guard.finite_only:
        passes |= ~(abs(x) <= FP32_MAX)
    # Rows first, since one reduction of everything would run in a single block of threads.
    failing = (~passes).cast(FLOAT32)
    return (failing.max(-1).max() > 0).cast(INT32)


def _spoilt(x: Tensor, failed: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return x + (0 - failed).cast(FLOAT32).unary("sqrt").cast(x.dtype)
    return x if x.dtype == BOOL else (failed > 0).where(-1, x)
