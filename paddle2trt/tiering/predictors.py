"""The first tier of `jit`: the model on Paddle's CPU predictor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from paddle2trt_compiler.baseline.compose import chained, program_of
from paddle2trt_compiler.baseline.legacy_program import LegacyProgram, has_gpu_ops
from paddle2trt_compiler.baseline.models import BaselineModel
from paddle2trt_compiler.baseline.perturbation import Perturbation
from paddle2trt_compiler.baseline.predictor import create_predictor, predict
from paddle2trt_compiler.loader.model import LoadedModel, SavedPart
from paddle2trt_compiler.loader.model_files import VAR_TYPES
from paddle2trt_runtime.dtypes import BFLOAT16, Array
from paddle2trt_runtime.fallback import pir, unfused
from paddle2trt_runtime.fallback.executor import PaddleError, paddle_errors
from paddle2trt_runtime.forks import PerProcessLock
from paddle2trt_runtime.format.tensor_specs import TensorSpec
from paddle2trt_runtime.install_hints import release_numbers

FEEDABLE = ("bool", "int8", "uint8", "int32", "int64", "float16", "float32", "float64")
# The predictor quantizes in place of the first, and has no kernel for the others.
UNSUPPORTED = ("pd_op.dequantize_linear", *unfused.FORMS)


class PaddleTier:
    """A model with a predictor for each of its parts."""

    def __init__(self, model: LoadedModel) -> None:
        self.predictors = [PartPredictor(part) for part in model.saved_parts]
        self.inputs, self.required = self.predictors[0].inputs, self.predictors[0].required
        self.output_names = self.predictors[-1].output_names
        self.run = chained(self.predictors, model.connections).run


class PartPredictor(BaselineModel):
    """What the predictor cannot run goes to the far slower baseline that checks the engines."""

    def __init__(self, part: SavedPart) -> None:
        with part.reading():
            found = _read_legacy(part.files.graph) if part.files.is_legacy else _read_pir(part)
        self.inputs, self.required, self.output_names = found
        self._baseline = baseline = program_of(part)
        with paddle_errors():
            if isinstance(baseline, LegacyProgram):
                files, unsupported = baseline.files, has_gpu_ops(baseline.files.graph)
            else:
                files, codes = part.files, (op.replace("pd_op", '"1') for op in UNSUPPORTED)
                unsupported = any(code.encode() in files.graph for code in codes)
                # Before 3.3, the predictor refuses a program that has no weights.
                older = release_numbers(pir.paddle().__version__) < (3, 3)
                unsupported |= older and not files.weights
            plain = all(port.dtype in FEEDABLE for port in self.inputs)
            self._predictor = create_predictor(files) if plain and not unsupported else None
        self._has_run, self._lock = False, PerProcessLock()

    def run(
        self, feeds: Mapping[str, Array], perturbation: Perturbation | None = None
    ) -> list[Array]:
        with self._lock():
            if perturbation:
                return self._baseline.run(feeds, perturbation)
            try:
                if self._predictor is not None:
                    return self._predict(feeds)
            except PaddleError:
                if self._has_run:  # so the call is at fault
                    raise
            outputs, self._predictor = self._baseline.run(feeds), None
            return outputs

    def _predict(self, feeds: Mapping[str, Array]) -> list[Array]:
        with paddle_errors():
            outputs = predict(self._predictor, feeds)
        self._has_run = True
        return [data.view(BFLOAT16) if data.dtype == np.uint16 else data for data in outputs]


def _read_pir(part: SavedPart) -> tuple[list[TensorSpec], set[str], list[str]]:
    """Return the inputs, the names of those that are read, and the names of the outputs."""
    inputs, required, outputs = part.interface()
    specs = [TensorSpec(end.name, str(end.dtype)) for end in inputs]
    return specs, required, [end.name for end in outputs]


def _read_legacy(graph: bytes) -> tuple[list[TensorSpec], set[str], list[str]]:
    """Like `_read_pir`. Paddle also runs old programs that cannot be upgraded to PIR."""
    block = pir.paddle().base.proto.framework_pb2.ProgramDesc.FromString(graph).blocks[0]
    types = {one.name: one.type.dense_tensor.tensor.data_type for one in block.vars}

    def in_order(kind: str) -> list[Any]:
        ops = [op for op in block.ops if op.type == kind]
        return sorted(ops, key=lambda op: next(a.i for a in op.attrs if a.name == "col"))

    names = [op.outputs[0].arguments[0] for op in in_order("feed")]
    inputs = [TensorSpec(name, VAR_TYPES[types[name]]) for name in names]
    return inputs, set(names), [op.inputs[0].arguments[0] for op in in_order("fetch")]
