"""A .pdmodel file, run by Paddle's old executor, which needs no translation to PIR."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from paddle2trt_compiler.baseline.legacy_executor import execute
from paddle2trt_compiler.baseline.legacy_rewrites import rewritten
from paddle2trt_compiler.baseline.models import BaselineModel
from paddle2trt_compiler.baseline.perturbation import Perturbation
from paddle2trt_compiler.baseline.pir_program import StaticProgram, in_float32
from paddle2trt_compiler.loader import legacy
from paddle2trt_compiler.loader.model_files import Snapshot, change_weights
from paddle2trt_compiler.loader.narrow_floats import narrowed, widened_array
from paddle2trt_runtime.dtypes import BFLOAT16, Array, DType
from paddle2trt_runtime.fallback import pir, unfused
from paddle2trt_runtime.fallback.executor import paddle_errors


class LegacyProgram(BaselineModel):
    def __init__(self, files: Snapshot) -> None:
        self._saved = files

    @cached_property
    def files(self) -> Snapshot:
        """The model, in ops that mean today what its own did."""
        return replace(self._saved, graph=rewritten(self._saved.graph))

    @cached_property
    def _unfused(self) -> BaselineModel | None:
        return StaticProgram.saved(_in_pir(self.files)) if has_gpu_ops(self.files.graph) else None

    def run(
        self, feeds: Mapping[str, Array], perturbation: Perturbation | None = None
    ) -> list[Array]:
        with paddle_errors():
            other = self._unfused
        return other.run(feeds, perturbation) if other else super().run(feeds, perturbation)

    def _run(self, feeds: dict[str, Array], perturbation: Perturbation | None) -> list[Array]:
        files = _changed(self.files, perturbation) if perturbation else self.files
        try:
            return execute(files, feeds)
        except Exception:
            graph, declared = _widened(files.graph)
            if graph == files.graph:
                raise
        wide = _changed(replace(files, graph=graph), widened_array)
        return narrowed(execute(wide, in_float32(feeds)), declared)


def has_gpu_ops(graph: bytes) -> bool:
    program = pir.paddle().base.proto.framework_pb2.ProgramDesc.FromString(graph)
    return any(f"pd_op.{op.type}" in unfused.FORMS for block in program.blocks for op in block.ops)


def _in_pir(files: Snapshot) -> Snapshot:
    """Return the model in the form that its GPU-only ops are spelled out in."""
    document, _ = legacy.read(files.graph)
    joined = b"".join(files.weights[name] for name in sorted(files.weights))
    return Snapshot(".json", json.dumps(document).encode(), {"": joined} if joined else {})


def _changed(files: Snapshot, change: Callable[[Array], Array]) -> Snapshot:
    weights = {name: change_weights(data, change) for name, data in files.weights.items()}
    return replace(files, weights=weights)


def _widened(graph: bytes) -> tuple[bytes, list[DType | None]]:
    """Return a program with float32 for float16 and bfloat16, and which its outputs had been."""
    proto = pir.paddle().base.proto.framework_pb2
    program, single, found = proto.ProgramDesc.FromString(graph), proto.VarType.FP32, {}
    narrow = {proto.VarType.FP16: np.dtype("float16"), proto.VarType.BF16: BFLOAT16}
    for block in program.blocks:
        for variable in block.vars:
            tensor = variable.type.dense_tensor.tensor
            if tensor.data_type in narrow:
                found[variable.name] = narrow[tensor.data_type]
                tensor.data_type = single
        for attr in (attr for op in block.ops for attr in op.attrs):
            if attr.name.endswith("dtype") and attr.i in narrow:
                attr.i = single
    fetches = [op for op in program.blocks[0].ops if op.type == "fetch"]
    fetches.sort(key=lambda op: next(attr.i for attr in op.attrs if attr.name == "col"))
    outputs = [found.get(op.inputs[0].arguments[0]) for op in fetches]
    return program.SerializeToString() if found else graph, outputs
