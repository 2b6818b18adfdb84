"""Checking an output piece by piece, where it cannot be compared as a whole.

Paddle computes each piece from the operands that the engine had. So a random or unstable op does
not affect the comparison of the ops after it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from paddle2trt_compiler.baseline.checks import (
    Check,
    Fault,
    Feeds,
    Outcome,
    describe,
    has_numbers,
    is_telling,
)
from paddle2trt_compiler.baseline.models import BaselineModel
from paddle2trt_compiler.baseline.perturbation import Perturbation
from paddle2trt_compiler.baseline.runs import BaselineRun
from paddle2trt_compiler.baseline.synthetic import elements
from paddle2trt_compiler.frontend.execute import free_values
from paddle2trt_compiler.frontend.widening import WideningExecutor
from paddle2trt_compiler.ir.graph import (
    Block,
    Op,
    Value,
    declaration,
    flatten,
    label,
    op_id,
    reads,
    walk,
)
from paddle2trt_compiler.passes.plan import Plan
from paddle2trt_compiler.verify.verify import Verifier
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback.randomness import private_randomness
from paddle2trt_runtime.format.model import EngineStep, Model, PaddleStep
from paddle2trt_runtime.format.report import TENSORRT


def ancestors(block: Block, values: Iterable[Value], known: Collection[Value] = ()) -> list[Op]:
    """Return the ops that compute `values` from the block's arguments and the `known` values."""
    needed, ops = set(values), []
    for op in reversed(block.ops):
        if not needed.isdisjoint(flatten(op.results)):
            ops.append(op)
            needed.update(value for value in reads(op) if value not in known)
    return ops[::-1]


def from_engines(plan: Plan) -> list[int]:
    """Return the indices of the outputs to which an engine contributes."""
    converted = {row["id"] for row in plan.report.to_dict()["ops"] if row["placement"] == TENSORRT}
    reached: set[Value] = set()
    for op in plan.source.block.ops:
        if op_id(op) in converted or not reached.isdisjoint(reads(op)):
            reached.update(flatten(op.results))
    return [index for index, value in enumerate(plan.source.block.outputs) if value in reached]


class _Piece(BaselineModel):
    """Some ops of the source graph. Their inputs are named by position."""

    def __init__(self, ops: Sequence[Op], outputs: Sequence[Value]) -> None:
        self.inputs = free_values(ops)
        self._executor = WideningExecutor(ops, self.inputs, outputs)

    def _run(self, feeds: dict[str, Array], noise: Perturbation | None) -> list[Array]:
        return self._executor(list(feeds.values()))


class Parts:
    """Compares each result of a model's engines. With `op_by_op`, nearly every op has one."""

    def __init__(
        self, verifier: Verifier, check: Check, plan: Plan, model: Model, op_by_op: bool
    ) -> None:
        self._check, self._precision, self._op_by_op = check, check.precision, op_by_op
        self._plan, self._block = plan, plan.source.block
        engines = [at for at, step in enumerate(model.steps) if isinstance(step, EngineStep)]
        steps = model.steps[: max(engines, default=-1) + 1]
        made = {port.name for s in steps if isinstance(s, EngineStep) for port in s.outputs}
        given = {name for s in steps if isinstance(s, PaddleStep) for name in s.outputs}
        names = {
            value: plan.names.get(plan.replaced.get(declaration(value), declaration(value)), "")
            for op in self._block.ops
            for value in flatten(op.results)
        }
        self._taps = {value: name for value, name in names.items() if name in made | given}
        self._computed = {value for value, name in names.items() if name in made}
        self._met: set[Value] = set()  # the results whose operands have held usable numbers
        outputs = list(self._taps.values())
        self._pipeline = verifier.load(replace(model, steps=steps, outputs=outputs))
        # Without Paddle steps and loops, inputs that Paddle rejects cannot crash or hang it.
        self._takes_any = not given and not any(op.blocks for op in walk(self._block))

    def vouch(self, outcome: Outcome) -> list[Op]:
        """Update `outcome`, and return the ops that could not be compared on any sample."""
        check, outputs = self._check, self._block.outputs
        behind = {index: self._results_behind([outputs[index]]) for index in outcome.unproven}
        pending = set[Value]().union(*behind.values())
        samples = sorted(check.accepted, key=elements) + check.rejected * self._takes_any
        for feeds in samples:
            with contextlib.suppress(Error), private_randomness():
                known = dict(zip(self._taps, self._pipeline.run(feeds), strict=True))
                known |= {self._plan.source.inputs[name]: data for name, data in feeds.items()}
                before, outcome.fault = len(pending), self._compare(feeds, known, pending)
                outcome.compared += len(pending) < before
            if outcome.fault or not pending:
                break
        if self._op_by_op:  # an op that no data reaches is proven by others of its name
            ops = {value: op.name for op in self._block.ops for value in flatten(op.results)}
            proven = {ops[value] for values in behind.values() for value in values - pending}
            pending = {value for value in pending if ops[value] not in proven or value in self._met}
        outcome.unproven = {index for index, values in behind.items() if values & pending}
        return [op for op in self._block.ops if not pending.isdisjoint(flatten(op.results))]

    def _results_behind(self, values: Iterable[Value]) -> set[Value]:
        ops = ancestors(self._block, values)
        return self._computed.intersection(v for op in ops for v in flatten(op.results))

    def _compare(
        self, feeds: Feeds, known: Mapping[Value, Array], pending: set[Value]
    ) -> Fault | None:
        """Take from `pending` the values that match Paddle's on this sample."""
        for op in self._block.ops:
            if not (results := [value for value in flatten(op.results) if value in pending]):
                continue
            piece = _Piece(ancestors(self._block, results, known), results)
            operands = {str(at): known[value] for at, value in enumerate(piece.inputs)}
            trial = BaselineRun(piece, operands, self._precision)
            actual = [known[value] for value in results]
            judgements = trial.judge(actual, self._precision.tolerance, lenient=True)
            exercised = self._op_by_op and all(map(has_numbers, operands.values()))
            self._met.update(results if exercised else ())
            for value, expected, one in zip(results, trial.expected, judgements, strict=True):
                if not one.ok:
                    summary = f"at {describe(feeds)}, {label(op)} differs from Paddle's"
                    return Fault(summary, one.detail, feeds)
                # If its operands held numbers, even an empty or flat result counts when it agrees.
                agrees = one.steady and (has_numbers(expected) or not expected.size)
                if (exercised and agrees) or (not one.skipped and is_telling(expected)):
                    pending.remove(value)
        return None
