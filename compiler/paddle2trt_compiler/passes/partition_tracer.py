"""Tracing one engine's ops afresh, from that engine's own inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from paddle2trt_compiler.ir.graph import Declaration, Op, Value, declaration, flatten, label
from paddle2trt_compiler.passes.partition import Partition
from paddle2trt_compiler.passes.place import Placer
from paddle2trt_compiler.passes.probe import Unbounded
from paddle2trt_compiler.passes.tracer import Tracer
from paddle2trt_compiler.tensor import Dim, Size, dim
from paddle2trt_compiler.tensor.node import INT32, INT64
from paddle2trt_compiler.tensor.tensor import Tensor
from paddle2trt_runtime.errors import Unsupported
from paddle2trt_runtime.format.tensor_specs import TensorSpec, Triple


class RefusedError(Unsupported):
    """An op that planning had accepted cannot be part of its engine after all."""

    def __init__(self, op: Op, reason: str) -> None:
        super().__init__(reason)
        self.op = op


class PartitionTracer(Tracer):
    """Calls the plugins that planning chose. `ports` describes each input that has a tensor."""

    def __init__(
        self, placer: Placer, partition: Partition, names: Mapping[Declaration, str]
    ) -> None:
        super().__init__(placer.settings, blame_ranges=False)
        self.placer, self.partition = placer, partition
        self.ports: dict[Value, TensorSpec] = {}
        self._renewed: dict[Size, Size] = {}
        for value in partition.inputs:
            self.tensors[value] = self._input(placer.resolve(value))
            self.tensors[value].wide = value in placer.wide_inputs
            self.ports[value] = self.port(names[declaration(value)], self.tensors[value])

    def port(self, name: str, tensor: Tensor) -> TensorSpec:
        port = TensorSpec(name, tensor.dtype.name, _triple(tensor.shape))
        if tensor.sizes is None:
            return port
        items = list(tensor.sizes.flat)
        wide = any(map(dim.is_saturated, items))
        wide |= any(abs(item) > dim.INT32_MAX for item in items if isinstance(item, int))
        wide &= self.settings.target.narrow_profiles
        return replace(port, values=_triple(items), saturates=wide)

    def _renew(self, size: Size) -> Size:
        """Return a size that is read from this engine's inputs. Equal sizes stay equal."""
        if size not in self._renewed:
            self._renewed[size] = self.element(*Dim.bounds(size), dim.samples(size))
        return self._renewed[size]

    def _input(self, planned: Tensor) -> Tensor:
        shape = [self._renew(size) for size in planned.shape]
        decides = planned.dtype in (INT32, INT64) and planned.host_values is not None
        items = [self._renew(size) for size in planned.dims()] if decides else None
        return self.builder.source(shape, planned.dtype, items)

    def run(self) -> None:
        for op in self.partition.ops:
            try:
                self.trace(op)
                if self.placer.is_driven_loop(op) != (label(op) in self.builder.driven_loops):
                    raise Unsupported("its engine's inputs lead to another kind of loop")
            except Unsupported as refusal:
                raise RefusedError(op, str(refusal)) from refusal

    def trace(self, op: Op) -> None:
        decision = self.placer.decisions.get(op)
        if decision is None or decision.plugin is None:
            raise Unsupported(f"it contains {op.name}, which planning did not convert")
        if decision.dry:
            self.tensors.update(self.convert(op, decision.plugin))
        elif self.builder.emitter is not None:
            for value, tensor in self.convert(op, decision.plugin).items():
                self.tensors[value] = self._bounded(tensor, self.placer.tensors.get(value))
        else:
            for value in flatten(op.results):
                if isinstance(planned := self.placer.tensors.get(value), Tensor):
                    self.tensors[value] = self._input(planned)

    def _bounded(self, tensor: Any, planned: Any) -> Any:
        """Give the result of a converter on the raw network the sizes that planning relied on."""
        if isinstance(planned, Unbounded) or planned is None or planned.ndim != tensor.ndim:
            return tensor
        shape = []
        for size, want in zip(tensor.shape, planned.shape, strict=True):
            if isinstance(size, Dim) and isinstance(want, Dim):
                dim.adopt_range(size, want)
            shape.append(size if isinstance(want, Dim) else want)
        return tensor.reshape(shape)


def _triple(sizes: Any) -> Triple:
    columns = [dim.points(size) for size in sizes]
    return tuple(map(min, columns)), tuple(c[1] for c in columns), tuple(map(max, columns))
