"""What planning decides: the partitions, and who converts each op."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Any

from paddle2trt_compiler.ir.graph import Declaration, Graph, Value, declaration, flatten, reads
from paddle2trt_compiler.passes.partition import Partition
from paddle2trt_compiler.passes.place import Placer
from paddle2trt_runtime.format.report import Report
from paddle2trt_runtime.format.tensor_specs import TensorSpec

Names = Mapping[Declaration, str]


@dataclass(frozen=True)
class Plan:
    source: Graph  # as the user gave it, less dead code and constant ops
    graph: Graph  # as it runs
    ports: list[TensorSpec]
    partitions: list[Partition]
    names: Names  # of the values that enter or leave a partition
    replaced: Mapping[Declaration, Declaration]  # from source values to their rewritten forms
    placer: Placer
    tunings: Mapping[Partition, list[list[TensorSpec]]]  # each engine's inputs at each further opt
    hot: Mapping[Partition, list[list[TensorSpec]]]  # and at each hot shape
    report: Report
    recipe: dict[str, Any]  # what it takes to plan a retrained model in the same way
    peaks: Mapping[str, float]  # each input's largest magnitude in any sample
    troughs: Mapping[str, float]  # and the least such magnitude of any one row
    calibrated: Mapping[str, float]  # the peaks in those that INT8 was calibrated on, if it was

    def name(self, value: Value) -> str:
        return self.names[declaration(value)]

    def inputs_behind(self, names: Iterable[str]) -> list[str]:
        """Return the inputs of the model that the named values are computed from."""
        mask = reduce(or_, (self._input_masks.get(name, 0) for name in names), 0)
        return [name for bit, name in enumerate(self.graph.input_names) if mask >> bit & 1]

    @cached_property
    def _input_masks(self) -> dict[str, int]:
        """For each named value, a bit for each input that it depends on."""
        block = self.graph.block
        masks = {value: 1 << bit for bit, value in enumerate(block.args)}
        for op in block.ops:
            mask = reduce(or_, (masks.get(value, 0) for value in reads(op)), 0)
            masks.update(dict.fromkeys(flatten(op.results), mask))
        made = (value for partition in self.partitions for value in partition.outputs)
        return {self.name(value): masks[value] for value in (*block.args, *made)}


def name_values(graph: Graph, partitions: list[Partition]) -> dict[Declaration, str]:
    """Name the values between partitions. The model's own inputs and outputs keep their names."""
    names = dict(zip(graph.block.args, graph.input_names, strict=True))
    taken = set(names.values())
    preferred = list(zip(graph.block.outputs, graph.output_names, strict=True))
    preferred += [(value, "inner") for partition in partitions for value in partition.outputs]
    for value, wanted in preferred:
        if value not in names:
            name = wanted
            while name in taken:
                name = f"{wanted}_{len(names)}" if name == wanted else f"{name}_"
            names[value] = name
            taken.add(name)
    return {declaration(value): name for value, name in names.items()}
