"""Reading a saved PIR program, and fitting the stored weights to its parameters."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping

import numpy as np

from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.fallback.pir import PARAMETER, Json

LINEAR = ("pd_op.quantize_linear", "pd_op.dequantize_linear")


def read(data: bytes) -> tuple[Json, list[str]]:
    """Return the program, and the parameters in its weights file: the persistable ones."""
    # Parsing takes many times the file's size. Each op but a parameter has this key.
    if (count := data.count(b'"I":')) > pir.MAX_OPS:
        raise Error(f"the program has at least {count:,} ops, and the limit is {pir.MAX_OPS:,}")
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
