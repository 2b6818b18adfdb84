"""Values, ops and blocks in static single assignment form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from paddle2trt_runtime.dtypes import Array


@dataclass(frozen=True, eq=False)
class Declaration:
    """What the program says of a value. Its copies in later graphs share this, and nothing else."""

    saved_type: Any = None  # for handing back to Paddle
    dtype: np.dtype[Any] | None = None
    opaque: bool = False  # not a dense tensor

    @property
    def shape(self) -> tuple[int, ...] | None:
        """With -1 for a dynamic size."""
        return self.saved_type and tuple(self.saved_type["D"][1])


@dataclass(frozen=True)
class Provenance:
    id: int = -1  # position in the source program; a rewrite's ops share the replaced op's
    saved_attrs: Any = None  # for handing back to Paddle; None for a rewrite's ops


@dataclass(eq=False)
class Value:
    """A tensor in the program.

    `dtype` and `shape` are None where they are not known, and for what is no dense tensor, such as
    a tensor array. An axis is None where its size is dynamic. `constant` holds the data if it is
    known before the program runs.
    """

    dtype: np.dtype[Any] | None = None
    shape: tuple[int | None, ...] | None = None
    constant: Array | None = field(default=None, repr=False)
    declaration: Declaration = field(default_factory=Declaration, repr=False)


Operand: TypeAlias = Value | tuple[Value, ...] | None
"""One tensor, a list of tensors, or an optional operand that was left out."""


@dataclass(eq=False)
class Block:
    """Ops in running order. They may also read the values of the blocks around them."""

    args: tuple[Value, ...]
    ops: list[Op]
    outputs: tuple[Value, ...]


@dataclass(eq=False)
class Op:
    """One Paddle operator, such as `pd_op.conv2d`.

    `mutates` lists the operands that Paddle overwrites. Later ops read the matching result instead,
    so a converter treats an in-place op like any other.
    """

    name: str
    operands: tuple[Operand, ...]
    results: tuple[Operand, ...]
    attrs: Mapping[str, Any]
    blocks: tuple[Block, ...] = field(default=(), repr=False)
    mutates: tuple[int, ...] = ()
    provenance: Provenance = field(default_factory=Provenance, repr=False)


@dataclass(eq=False)
class Graph:
    """A whole program: its top block, and names for that block's arguments and outputs.

    A `resizable` one takes other sizes than its inputs declare, as a saved model does on Paddle.
    """

    block: Block
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    resizable: bool = False
    was_bfloat16: bool = False  # some of its float32 tensors are bfloat16 in the user's program

    @property
    def inputs(self) -> dict[str, Value]:
        return dict(zip(self.input_names, self.block.args, strict=True))

    def needed_inputs(self) -> list[str]:
        """Return the names of the inputs that an output depends on."""
        live = set(self.block.outputs)
        for op in reversed(self.block.ops):
            if not live.isdisjoint(flatten(op.results)):
                live.update(reads(op))
        return [name for name, value in self.inputs.items() if value in live]


def declaration(value: Value) -> Declaration:
    return value.declaration


def is_opaque(value: Value) -> bool:
    return value.declaration.opaque


def op_id(op: Op) -> int:
    return op.provenance.id


def label(op: Op) -> str:
    return f"{op.name}#{op.provenance.id}"


def is_emitted(op: Op) -> bool:
    """Say whether a rewrite made `op`, so that Paddle cannot run it."""
    return op.provenance.saved_attrs is None


def reads(op: Op) -> list[Value]:
    """Return the operands, and the outer values that the op's blocks read."""
    found = flatten(op.operands)
    for block in op.blocks:
        own = {*block.args, *(value for part in block.ops for value in flatten(part.results))}
        within = [*(value for part in block.ops for value in reads(part)), *block.outputs]
        found += dict.fromkeys(value for value in within if value not in own)
    return found


def flatten(operands: Iterable[Operand]) -> list[Value]:
    """Return every value among `operands`, in order."""
    values: list[Value] = []
    for operand in operands:
        if isinstance(operand, tuple):
            values += operand
        elif operand is not None:
            values.append(operand)
    return values


def substitute(operands: Iterable[Operand], new: Mapping[Value, Value]) -> tuple[Operand, ...]:
    """Return `operands` with the values in `new` replaced."""
    return tuple(
        tuple(new.get(value, value) for value in operand)
        if isinstance(operand, tuple)
        else operand and new.get(operand, operand)
        for operand in operands
    )


def walk(block: Block) -> Iterator[Op]:
    """Yield every op, each before those in its blocks."""
    for op in block.ops:
        yield op
        for body in op.blocks:
            yield from walk(body)


def renumber(block: Block, start: int) -> None:
    for op in walk(block):
        op.provenance = replace(op.provenance, id=start + op_id(op))


def inside(op: Op) -> Iterator[Op]:
    """Yield the ops in the blocks of `op`."""
    for block in op.blocks:
        yield from walk(block)


def uses(block: Block) -> Iterator[Value]:
    """Yield a value for each time that an op reads it, or a block returns it."""
    yield from block.outputs
    for op in block.ops:
        yield from flatten(op.operands)
        for body in op.blocks:
            yield from uses(body)


class Copies(dict[Value, Value]):
    """Each value's copy. A pass notes what it finds in copies, and leaves its input as it was."""

    def __missing__(self, value: Value) -> Value:
        self[value] = copy = Value(value.dtype, value.shape, value.constant, value.declaration)
        return copy

    def of_block(self, block: Block) -> Block:
        ops = [
            replace(
                op,
                operands=self._operands(op.operands),
                results=self._operands(op.results),
                attrs=dict(op.attrs),
                blocks=tuple(map(self.of_block, op.blocks)),
            )
            for op in block.ops
        ]
        return Block(self._values(block.args), ops, self._values(block.outputs))

    def _values(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(self[value] for value in values)

    def _operands(self, operands: Iterable[Operand]) -> tuple[Operand, ...]:
        return tuple(
            self._values(item) if isinstance(item, tuple) else item and self[item]
            for item in operands
        )


def before_loops(block: Block) -> list[Op]:
    """Return the ops that are no loop or branch, and that depend on none."""
    found, beyond = [], set[Value]()
    for op in block.ops:
        if op.blocks or not beyond.isdisjoint(reads(op)):
            beyond.update(flatten(op.results))
        else:
            found.append(op)
    return found
