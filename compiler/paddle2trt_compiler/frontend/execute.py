"""Running parts of a graph on Paddle."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from paddle2trt_compiler.frontend.encode import encode
from paddle2trt_compiler.frontend.widening import WideningExecutor
from paddle2trt_compiler.ir.graph import Block, Op, Value, flatten, is_opaque, op_id, reads, uses
from paddle2trt_compiler.memory import WORTH_A_COLLECTION, release_freed_memory
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.fallback.executor import Executor

Use = tuple[Op, int]  # an operand, by its position
Alter = Callable[[Use, Array], Array]
CHUNK = 200  # ops per program where many results are wanted; Paddle's setup is quadratic in it
MAX_SHOWN = 24  # results of one piece, which are all in memory at once


def executor_for(ops: Sequence[Op], inputs: Sequence[Value], outputs: Sequence[Value]) -> Executor:
    return Executor(*encode(ops, inputs, outputs))


def with_opaque_sources(ops: Sequence[Op], producers: Mapping[Value, Op]) -> list[Op]:
    """Add the ops that build the tensor arrays `ops` read, since those cannot be passed in."""
    chosen, pending = set(ops), list(ops)
    while pending:
        for value in reads(pending.pop()):
            if is_opaque(value) and producers[value] not in chosen:
                chosen.add(producers[value])
                pending.append(producers[value])
    return sorted(chosen, key=op_id)


def free_values(ops: Sequence[Op]) -> list[Value]:
    """Return the values, constants aside, that `ops` read and do not make."""
    made = {value for op in ops for value in flatten(op.results)}
    read = dict.fromkeys(value for op in ops for value in reads(op))
    return [value for value in read if value not in made and value.constant is None]


def with_operands(op: Op, new: Mapping[Use, Value]) -> Op:
    return replace(op, operands=tuple(new.get((op, at), old) for at, old in enumerate(op.operands)))


def _piece_starts(ops: Sequence[Op], firsts: Container[Op], shown: Container[Value]) -> list[int]:
    starts, count = list[int](), 0
    for at, op in enumerate(ops):
        if not starts or op in firsts or at - starts[-1] == CHUNK or count >= MAX_SHOWN:
            starts.append(at)
            count = 0
        count += sum(value in shown for value in flatten(op.results))
    return starts


class Observer:
    """Runs a block on the CPU in pieces, which show the `shown` values, or all that are used.

    Each operand in `altered` starts a piece, so that the caller can change its data.
    """

    def __init__(
        self, block: Block, altered: Collection[Use] = (), shown: Iterable[Value] | None = None
    ) -> None:
        self._block, self._altered = block, dict[Value, tuple[Use, Value]]()
        for op, position in altered:
            (old,) = flatten([op.operands[position]])
            self._altered[replace(old, constant=None)] = (op, position), old
        placeholders = {use: value for value, (use, _) in self._altered.items()}
        ops, firsts = (
            [with_operands(op, placeholders) for op in block.ops],
            {op for op, _ in altered},
        )
        later = set(uses(block) if shown is None else shown)
        starts = _piece_starts(block.ops, firsts, later)
        producers = {value: op for op in ops for value in flatten(op.results)}
        self._pieces: list[tuple[list[Op], WideningExecutor, list[Value], list[Value]]] = []
        for start, end in reversed(list(pairwise([*starts, len(ops)]))):
            chunk, own = with_opaque_sources(ops[start:end], producers), block.ops[start:end]
            made = (value for op in own for value in flatten(op.results))
            inputs = free_values(chunk)
            wanted = [v for v in made if v in later and not is_opaque(v)]
            self._pieces.insert(0, (own, WideningExecutor(chunk, inputs, wanted), inputs, wanted))
            later.update(self._altered[v][1] if v in self._altered else v for v in inputs)
        read = enumerate(self._pieces)
        self._last = {self._altered.get(v, (0, v))[1]: at for at, piece in read for v in piece[2]}

    def run(
        self, feeds: Mapping[Value, Array], alter: Alter = lambda _, data: data
    ) -> Iterator[tuple[Op, dict[Value, Array]]]:
        """Yield each op with the data of its shown results."""
        live = dict(feeds)

        def read(value: Value) -> Any:
            if value in self._altered:
                return alter(self._altered[value][0], read(self._altered[value][1]))
            return live[value] if value.constant is None else value.constant

        for index, (own, executor, inputs, wanted) in enumerate(self._pieces):
            live.update(zip(wanted, executor(list(map(read, inputs))), strict=True))
            for op in own:
                yield op, {value: live[value] for value in flatten(op.results) if value in live}
            nbytes = sum(data.nbytes for data in live.values())
            live = {v: data for v, data in live.items() if self._last.get(v, -1) > index}
            if nbytes > WORTH_A_COLLECTION:  # or each of Paddle's threads would keep its share
                release_freed_memory()

    def outputs(self, feeds: Mapping[Value, Array], alter: Alter = lambda _, x: x) -> list[Array]:
        outputs, known = self._block.outputs, dict(feeds)
        for _, results in self.run(feeds, alter):
            known.update((value, data) for value, data in results.items() if value in outputs)
        return [np.asarray(known.get(value, value.constant)) for value in outputs]
