"""Keeping float16 out of what must be float32.

TensorRT 8.6 takes float16 layers only if the whole engine allows float16, and may then round any
float32 tensor, whatever precisions its layers are given. So an fp32 engine has no such layer.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from paddle2trt_compiler.targets.network_rewriter import NetworkRewriter
from paddle2trt_compiler.targets.trt8.precisions import exact_operations, lone_numbers
from paddle2trt_compiler.tensor.network_builder import NetworkBuilder
from paddle2trt_compiler.tensor.node import FLOAT16, FLOAT32, INT32
from paddle2trt_compiler.tensor.tensor import Tensor
from paddle2trt_compiler.tensor.traits import Plain
from paddle2trt_runtime.dtypes import DType

HALF = np.finfo(FLOAT16)
# The gap between neighbouring float16 numbers, from each power of two to the next.
GAPS = 2.0 ** (np.arange(HALF.minexp, HALF.maxexp) - HALF.nmant)


def cast(plain: Plain, builder: NetworkBuilder, x: Tensor, to: DType) -> Tensor:
    if to == FLOAT16 and builder.only_float32:
        return _rounded(x.cast(FLOAT32))
    return plain(builder, x, to)


def widen_raw_layers(rewriter: NetworkRewriter) -> None:
    """Make float32 of the float16 weights, precisions and casts that plugins have added."""
    emitter, single = rewriter.emitter, rewriter.emitter.trt.DataType.FLOAT
    for layer in filter(
        rewriter.is_foreign, rewriter.layers if emitter.builder.only_float32 else ()
    ):
        halves = {k: v for k, v in layer.attrs.items() if getattr(v, "dtype", None) == FLOAT16}
        typed = layer.type in ("CAST", "IDENTITY") and layer.outputs[0].dtype == "HALF"
        with rewriter.raw(layer) as raw:
            typed |= layer.type == "CAST" and raw.to_type == emitter.trt.DataType.HALF
            if not emitter.adapter.strongly_typed:
                _forget_half(raw, emitter.trt.DataType.HALF)
            if layer.type == "CONSTANT" and halves:
                data = halves.pop("weights").reshape(layer.attrs["shape"])
                rewriter.redirect(layer.outputs[0], emitter.constant(data, FLOAT32))
            for name, data in halves.items():
                setattr(raw, name, emitter.weights_as(data, FLOAT32))
            if typed and layer.type == "CAST":
                raw.to_type = single
        if typed:
            rewriter.redo(layer, lambda x: _rounded(x.cast(FLOAT32)), layer.operands[0])


def _forget_half(raw: Any, half: Any) -> None:
    if raw.precision_is_set and raw.precision == half:
        raw.reset_precision()
    for index in range(raw.num_outputs):
        if raw.output_type_is_set(index) and raw.get_output_type(index) == half:
            raw.reset_output_type(index)


def _rounded(x: Tensor) -> Tensor:
    """Return float32 `x` as the nearest float16, with ties to even, by float32 arithmetic."""
    size = abs(x).maximum(float(HALF.tiny)).minimum(float(HALF.max))
    # The logarithm can err only beside a power of two, to which either gap then rounds.
    power = (size.unary("log") * (1 / math.log(2)) - HALF.minexp).cast(INT32)
    power = power.maximum(0).minimum(len(GAPS) - 1)
    gap, inverse = (x.builder.constant(table, FLOAT32).gather(power) for table in (GAPS, 1 / GAPS))
    near = (x * inverse).unary("round") * gap
    return (near / (abs(near) <= float(HALF.max)).cast(FLOAT32)).retyped(FLOAT16)


def decompose_constants(rewriter: NetworkRewriter) -> None:
    """In an fp16 engine, compute each scalar fp32 constant from parts that fp16 holds exactly."""
    emitter = rewriter.emitter
    if not emitter.half or emitter.refittable:  # the layers depend on the number
        return
    for layer, reader in lone_numbers(rewriter, rewriter.fp32_layers):
        names, parts = zip(*exact_operations(layer.attrs["weights"].item()), strict=True)
        arrays = (np.full(layer.attrs["shape"], part, FLOAT32) for part in parts)
        made, *others = (emitter.constant(data, FLOAT32) for data in arrays)
        for name, other in zip(names[1:], others, strict=True):
            made = emitter.binary(name, made, other)
        emitter.finish_layers(layer.name.rpartition(":")[0], FLOAT32)
        rewriter.redirect(layer.outputs[0], made, [reader])  # a shared one may cross a float16 port
