"""Constant folding. Paddle computes the values, so every op folds and none folds wrongly."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Sequence

import numpy as np

from paddle2trt_compiler.frontend.execute import CHUNK, executor_for
from paddle2trt_compiler.ir.graph import (
    Block,
    Copies,
    Op,
    Value,
    flatten,
    is_opaque,
    label,
    uses,
    walk,
)
from paddle2trt_compiler.passes.prune import prune
from paddle2trt_compiler.tensor.folding import MAX_FOLDED
from paddle2trt_compiler.tensor.node import MAX_RANK
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback.executor import PaddleError
from paddle2trt_runtime.fallback.randomness import private_randomness

MAX_BYTES = 256 << 20  # of all that is folded, besides a multiple of the weights
TIMES_WEIGHTS = 4
OPEN_ENDS = (2**31 - 1, 2**63 - 1)  # as the end of a slice, no size


def fold(block: Block, exempt: Container[str] = ()) -> Block:
    """Return `block` without the ops whose results are constants. Their values hold the data."""
    block = Copies().of_block(block)
    ops = [op for op in walk(block) if op.name not in exempt and _may_fold(op)]
    sources: defaultdict[tuple[str, str], list[Op]] = defaultdict(list)  # those that are alike
    for op in ops:
        if not flatten(op.operands):
            sources[op.name, repr(op.attrs)].append(op)
    folder = _Folder(set(uses(block)))
    folder.fold([alike[0] for alike in sources.values()])
    for first, *others in sources.values():
        for op in others:
            for value, source in zip(flatten(op.results), flatten(first.results), strict=True):
                value.constant = source.constant
    folder.fold([op for op in ops if flatten(op.operands)])
    done = {op for op in ops if any(value.constant is not None for value in flatten(op.results))}
    return prune(block, done)


def _may_fold(op: Op) -> bool:
    opaque = any(map(is_opaque, flatten(op.results)))
    return not (op.blocks or opaque or any("seed" in name for name in op.attrs))


def _count(value: Value, operands: Sequence[Value] = ()) -> int:
    """Return the number of elements or, if that is not declared, as many as `operands` suggest."""
    if None not in (value.shape or ()) or not operands:
        return math.prod(size or 1 for size in value.shape or ())
    largest = max(map(_count, operands))
    small = (v.constant for v in operands if v.constant is not None and v.constant.size <= MAX_RANK)
    sizes = [abs(n) for data in small if data.dtype.kind == "i" for n in data.ravel().tolist()]
    asked = math.prod(size for size in sizes if size and size not in OPEN_ENDS)
    return largest if largest % asked == 0 and asked > len(sizes) else largest * asked


class _Folder:
    """Folds ops in batches, and knows how much they will take before they run."""

    def __init__(self, used: set[Value]) -> None:
        weights = sum(value.constant.nbytes for value in used if value.constant is not None)
        self._used, self._limit, self._spent = used, MAX_BYTES + TIMES_WEIGHTS * weights, 0

    def fold(self, ops: Sequence[Op]) -> None:
        batch, pending = list[Op](), set[Value]()
        for op in ops:
            operands, results = flatten(op.operands), flatten(op.results)
            if not all(value.constant is not None or value in pending for value in operands):
                continue
            sized = all(None not in (value.shape or ()) for value in results)
            if len(batch) == CHUNK or not (sized or pending.isdisjoint(operands)):
                _run(batch, self._used)
                batch, pending = [], set()
            if self._affordable(op, sized):
                batch.append(op)
                pending.update(results)
                self._used.update(() if operands else results)
        _run(batch, self._used)

    def _affordable(self, op: Op, sized: bool) -> bool:
        operands = flatten(op.operands)
        counts = {value: _count(value, operands) for value in flatten(op.results)}
        if max(counts.values(), default=0) > max([MAX_FOLDED, *map(_count, operands)]):
            return False  # it is not worth storing, and a converter may broadcast it
        taken = sum(count * np.dtype(value.dtype).itemsize for value, count in counts.items())
        if sized and self._spent + taken > self._limit:
            raise Error(
                f"at {label(op)}, the constants that the program computes pass the limit of "
                f"{self._limit >> 20:,} MiB.\nSave such large tables as weights."
            )
        fits = self._spent + taken <= self._limit  # the size is only an estimate, so do not refuse
        self._spent += taken * fits
        return fits


def _run(candidates: Sequence[Op], used: set[Value]) -> None:
    """Fold ops together. If Paddle fails or draws random numbers, halve them to find the cause."""
    ops, made = [], set[Value]()
    for op in candidates:
        if all(value.constant is not None or value in made for value in flatten(op.operands)):
            ops.append(op)
            made.update(flatten(op.results))
    wanted = [value for op in ops for value in flatten(op.results) if value in used]
    if not wanted:
        return
    with private_randomness() as drew:
        try:
            arrays = executor_for(ops, [], wanted)([])
        except PaddleError:
            arrays = None
    if arrays is not None and not drew[0]:
        for value, data in zip(wanted, arrays, strict=True):
            value.constant, value.shape = data, data.shape
    elif len(ops) > 1:
        _run(ops[: len(ops) // 2], used)
        _run(ops[len(ops) // 2 :], used)
