"""Taking a copy of a PIR `Program` and its weights, in memory or as files."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paddle2trt_compiler.loader.interface import FETCH, INPUTS, Position
from paddle2trt_compiler.loader.spilled import SpilledArrays
from paddle2trt_compiler.loader.static_mode import in_static_mode
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.fallback.corrections import ops_within
from paddle2trt_runtime.fallback.executor import to_numpy
from paddle2trt_runtime.fallback.pir import Json


@dataclass(frozen=True)
class ProgramCopy:
    """A program that nothing else refers to, with its weights."""

    program: Any
    outputs: Sequence[Position]
    weights: Mapping[str, Array] = field(repr=False)
    unset: Sequence[str] = ()  # parameters without a value, such as a state that training fills

    @classmethod
    def of(cls, program: Any, outputs: Sequence[Any] | None, scope: Any) -> ProgramCopy:
        """Without `outputs`, its results are what the program fetches."""
        positions, (tensors, unset) = _positions(program, outputs), _parameters(program, scope)
        weights = SpilledArrays((name, to_numpy(tensor)) for name, tensor in tensors.items())
        return cls(program.clone(), positions, weights, unset)


def values_at(program: Any, positions: Sequence[Position]) -> list[Any]:
    ops = program.global_block().ops
    return [ops[op].result(index) for op, index in positions]


def document_of(program: Any) -> Json:
    try:
        document = pir.to_json(program)
    except Exception as error:
        raise Error(f"Paddle cannot export this program: {pir.summary(error)}") from error
    pir.check(document)
    return document


def save_program(program: Any, outputs: Sequence[Any] | None, scope: Any, folder: Path) -> None:
    """Write the program as `model.json` and `model.pdiparams`."""
    positions, (tensors, unset) = _positions(program, outputs), _parameters(program, scope)
    if not positions:
        raise Error("the program fetches nothing. Name its results with outputs=[...].")
    for name in unset:
        raise Error(
            f'the parameter "{name}" has no value. Run the startup program, or give scope=.'
        )
    saved = program if outputs is None else _fetching(program, positions)
    (folder / "model.json").write_text(json.dumps(document_of(saved)))
    if names := sorted(tensors):
        path = str(folder / "model.pdiparams")
        pir.native().save_combine_func([tensors[n] for n in names], names, path, True, False, False)


def _positions(program: Any, outputs: Sequence[Any] | None) -> list[Position]:
    ops, kind = program.global_block().ops, pir.paddle().pir.Value
    if outputs is None:
        fetches = sorted((op for op in ops if op.name() == FETCH), key=lambda f: f.attrs()["col"])
        outputs = [op.operand_source(0) for op in fetches]
    indices = {op.id(): index for index, op in enumerate(ops)}
    if not all(isinstance(v, kind) and v.get_defining_op().id() in indices for v in outputs):
        raise Error("outputs=[...] takes values of the program's top block, and no others")
    return [(indices[value.get_defining_op().id()], value.index()) for value in outputs]


def _parameters(program: Any, scope: Any) -> tuple[dict[str, Any], list[str]]:
    """Return the tensors that `scope` holds for the program, and the parameters that it lacks."""
    tensors, unset = {}, []
    for op in ops_within(program.global_block()):
        if op.name() == "builtin.parameter" or (op.name() in INPUTS and op.result(0).persistable):
            name = op.attrs().get("parameter_name") or op.attrs()["name"]
            variable = scope.find_var(name)
            if variable is not None and variable.get_tensor()._is_initialized():
                tensors[name] = variable.get_tensor()
            elif op.name() not in INPUTS:
                unset.append(name)
    return tensors, unset


def _fetching(program: Any, positions: Sequence[Position]) -> Any:
    """Return a copy of `program` that fetches these values, and nothing else."""
    paddle, copy = pir.paddle(), program.clone()
    values = values_at(copy, positions)
    for op in copy.global_block().ops:
        if op.name() == FETCH:
            copy.global_block().remove_op(op)
    with in_static_mode(), paddle.static.program_guard(copy, paddle.static.Program()):
        for index, value in enumerate(values):
            paddle._C_ops.fetch(value, f"fetch_name_{index}", index)
    return copy
