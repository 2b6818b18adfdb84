"""Reading a saved PIR program, and fitting the stored weights to its parameters."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.fallback.pir import PARAMETER, Json

LINEAR = ("pd_op.quantize_linear", "pd_op.dequantize_linear")


def refuse_too_many_ops(path: Path, name: str) -> None:
    """Count in pieces, since the file may be of any size, and parsing takes many times that."""
    count = 0
    with contextlib.suppress(OSError), path.open("rb") as file:  # which reading it reports
        while piece := file.read(1 << 20):
            count += piece.count(b'"I":')  # the key of an op's operands
            if count > pir.MAX_OPS:
                raise Error(f"{name} has at least {count:,} ops, and the limit is {pir.MAX_OPS:,}")


def read(data: bytes) -> tuple[Json, list[str]]:
    """Return the program, and the parameters in its weights file: the persistable ones."""
    document = json.loads(data)
    version = document["base_code"]["version"]
    if version > pir.format_version():
        raise Error(
            f"the model was saved by a newer Paddle than the installed {pir.paddle().__version__}."
            "\nUpgrade Paddle, or export the model with this version."
        )
    pir.check(document)
    if version < pir.format_version():  # Paddle upgrades its ops as it reads them
        document = pir.to_json(pir.from_json(document))
    parameters = (saved for saved in pir.top_ops(document) if saved["#"] == PARAMETER)
    return document, [saved["A"][3] for saved in parameters if saved["OA"][0]]


def as_declared(document: Json, weights: Mapping[str, Array]) -> dict[str, Array]:
    """Return `weights`, with those of the linear quantization ops in their declared form.

    Paddle's tools declare quantized values as floats and store integers, and they store scales with
    more or fewer axes of size 1. Any other difference means that the weights do not belong.
    """
    ops = list(pir.all_ops(pir.top_ops(document)))
    linear = (saved for saved in ops if pir.op_name(saved["#"]).rstrip("_") in LINEAR)
    loose = {operand["%"] for saved in linear for operand in saved["I"]}
    fitted = dict(weights)
    for saved in ops:
        if saved["#"] == PARAMETER and saved["O"]["%"] in loose and saved["A"][3] in weights:
            kind, shape = saved["O"]["TT"]["D"][:2]
            fitted[saved["A"][3]] = _fit(weights[saved["A"][3]], kind["#"], shape)
    return fitted


def _fit(data: Array, kind: str, shape: list[int]) -> Array:
    if data.dtype.kind == "i" and kind == "0.t_f32":
        data = data.astype(np.float32)
    is_vector = data.size in (1, *data.shape) and math.prod(shape) in (1, *shape)
    return data.reshape(shape) if is_vector and data.size == math.prod(shape) else data
