"""Paddle's old executor, which frees a tensor after its last use and does not hold the GIL.

The predictor does hold it. That would stop a build beside it, since TensorRT logs through Python.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from paddle2trt_compiler.loader.legacy.program import Op, proto
from paddle2trt_compiler.loader.model_files import Snapshot
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.fallback.executor import OwnedScope, to_numpy, to_tensor

ENDS = "feed", "fetch"
UNREAD = np.zeros(1, "float32")  # stands for an input that no op reads


def execute(files: Snapshot, feeds: Mapping[str, Array]) -> list[Array]:
    native, program = pir.native(), proto().ProgramDesc.FromString(files.graph)
    block, place = program.blocks[0], native.Place()
    place.set_place(native.CPUPlace())
    ends = [Op.read(op) for op in block.ops if op.type in ENDS]
    outputs = [op.x for op in sorted(ends, key=lambda op: op.get("col")) if op.kind == "fetch"]
    with OwnedScope() as scope, tempfile.TemporaryDirectory() as folder:
        ops = [op.saved() for op in _loads(program, files, Path(folder))]
        ops += [op for op in block.ops if op.type not in ENDS]
        del block.ops[:]
        block.ops.extend(ops)
        for name in (op.out for op in ends if op.kind == "feed"):
            tensor = to_tensor(feeds.get(name, UNREAD), native.CPUPlace())
            scope.var(name).get_tensor()._share_data_with(tensor)
        runnable = native.ProgramDesc(program.SerializeToString())
        native.Executor(place).run(runnable, scope, 0, False, True, outputs)
        return [to_numpy(scope.find_var(name).get_tensor()) for name in outputs]


def _loads(program: Any, files: Snapshot, folder: Path) -> Iterator[Op]:
    """Write the weights to `folder`, and yield the ops that have Paddle read them."""
    kinds, combined = proto().VarType, files.write(folder)[1]
    plumbing = kinds.FEED_MINIBATCH, kinds.FETCH_LIST, kinds.RAW
    variables = (variable for block in program.blocks for variable in block.vars)
    names = sorted({v.name for v in variables if v.persistable and v.type.type not in plumbing})
    if combined and names:
        yield Op("load_combine", {}, {"Out": names}, {}).having(file_path=str(combined))
    for name in () if combined else names:
        yield Op.new("load", {}, name, file_path=str(folder / name))
