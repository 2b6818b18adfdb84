"""TensorRT's Quantize and Dequantize layers, from which its builder makes INT8 kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from paddle2trt_compiler.tensor.derive import derive
from paddle2trt_compiler.tensor.int8_scales import scales_of
from paddle2trt_compiler.tensor.node import FLOAT16, FLOAT32, PAIR
from paddle2trt_runtime.dtypes import BFLOAT16, Array

if TYPE_CHECKING:
    from paddle2trt_compiler.tensor.tensor import Tensor

IN_INT8, IN_FLOATS = "it runs in INT8", "it rounds in floats"
LEAST_HALF = 2.0**-20  # a scale below this has too few digits in float16


def quantize(x: Tensor, step: float) -> Tensor:
    """Round to an int8 multiple of the scale `step`, with ties to even, through Q/DQ layers."""
    if x.constant is None and x.ndim and _takes_pair(x):
        return _pair(x, np.asarray(step, FLOAT32), 0)
    x.builder.note(IN_FLOATS)
    return rounded_in_floats(x, step)


def rounded_in_floats(x: Tensor, step: float) -> Tensor:
    with x.builder.fp32():
        return (x * (1 / step)).unary("round").maximum(-128).minimum(127) * step


def weights_for(weights: Tensor, x: Tensor, axis: int) -> Tensor:
    """Pass these weights through Q/DQ layers, if both they and `x` are already quantized.

    Their layer then runs in INT8. `axis` has its output channels. No value changes.
    """
    while x.node is not None and x.node.kind[:1] in (("reshape",), ("transpose",)):
        x = cast("Tensor", x.node.inputs[0])
    fits = x.node is not None and x.node.kind == PAIR and _takes_pair(weights)
    if (
        not fits
        or weights.constant is None
        or (scales := scales_of(weights.constant, axis)) is None
    ):
        return weights
    x.builder.note(IN_INT8)
    return _pair(weights, scales, axis % weights.ndim)


def _takes_pair(x: Tensor) -> bool:
    builder = x.builder
    return (
        x.dtype == FLOAT32
        and not builder.scope.depth
        and builder.scope.compute not in (None, BFLOAT16)
    )


def _pair(x: Tensor, scales: Array, axis: int) -> Tensor:
    def build(net: Any, raw: Any) -> Any:
        held = net.adapter.numpy_dtype(raw) if net.adapter.strongly_typed else FLOAT32
        data = np.asarray(np.maximum(scales, LEAST_HALF)) if held == FLOAT16 else scales
        scale = net.constant(data, held, FLOAT16)  # so that it is not kept in fp32
        for layer in net.adapter.add_pair(net.network, raw, scale):
            layer.axis = axis
        return layer

    result = derive(x.builder, build, [x], x.shape, x.dtype, kind=PAIR)
    assert result.node is not None
    result.node.compute, result.exact, result.wide = x.builder.scope.compute, False, False
    return result
