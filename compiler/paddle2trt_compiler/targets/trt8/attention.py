"""Folding self-attention's scale into its queries' weights, so that TensorRT 8.6 fuses it.

With a dynamic batch, a scale on the scores keeps the builder from its fused attention kernel.
Other attention keeps its scale. Masked attention is not known to gain. Where the projections read
different tensors, or the number of tokens varies, a build without the scale can take minutes, or
fail.
"""

from __future__ import annotations

import numpy as np

from paddle2trt_compiler.network.description import Layer, NetworkTensor
from paddle2trt_compiler.targets.network_rewriter import NetworkRewriter
from paddle2trt_compiler.tensor.node import FLOAT16, FLOAT32

HEAD_SIZES = range(16, 65, 8)  # the fused kernel takes 16, 32, 40 and 64, and not 8, 26 or 128
LEAST_SCALE = 2**-6  # a smaller one would bring the queries near underflow


def fold_scales(rewriter: NetworkRewriter) -> None:
    for softmax in rewriter.of_type("SOFTMAX") if rewriter.emitter.half else ():
        if path := _path_to_queries(rewriter, softmax):
            _fold(rewriter, path)


def _path_to_queries(rewriter: NetworkRewriter, softmax: Layer) -> list[Layer] | None:
    """Return the layers back to the queries' projection, if only a scale prevents the fusion."""
    scores = _path_to_matmul(rewriter, softmax.operands[0])
    mixing = rewriter.only_reader(softmax.outputs[0])
    if not scores or not mixing or mixing.type != "MATRIX_MULTIPLY":
        return None
    tensors = *scores[-1].operands, mixing.operands[1]
    paths = [_path_to_matmul(rewriter, tensor) for tensor in tensors]
    if not all(paths) or len({path[-1].operands[0] for path in paths}) > 1:
        return None
    batch, *sizes = softmax.outputs[0].shape or (0,)
    fusable = batch == -1 and -1 not in sizes and (tensors[0].shape or (0,))[-1] in HEAD_SIZES
    unmasked = all(layer.attrs.get("op") != "SUM" for layer in scores)
    queries, keys, values = paths
    unscaled = not any(_scale(rewriter, layer) for layer in (*keys, *values))
    return [*scores, *queries] if fusable and unmasked and unscaled else None


def _path_to_matmul(rewriter: NetworkRewriter, tensor: NetworkTensor) -> list[Layer]:
    """Return the fp16 shuffles, biases and scales that serve only `tensor`, and their matmul."""
    path = []
    while (layer := rewriter.producer.get(tensor)) and (reader := rewriter.only_reader(tensor)):
        if layer in rewriter.fp32_layers or reader.operands.count(tensor) > 1:
            break
        path.append(layer)
        if layer.type == "MATRIX_MULTIPLY":
            return path
        adds = layer.type == "ELEMENTWISE" and layer.attrs["op"] == "SUM"
        is_bias = adds and rewriter.made_by(layer.operands[1], "CONSTANT")
        if not (is_bias or _scale(rewriter, layer) or layer.type == "SHUFFLE"):
            break
        tensor = layer.operands[0]
    return []


def _fold(rewriter: NetworkRewriter, path: list[Layer]) -> None:
    scales = [(layer, scale) for layer in path if (scale := _scale(rewriter, layer))]
    if len(scales) != 1 or (weights := rewriter.constant(path[-1].operands[1])) is None:
        return
    ((scaling, scale),) = scales
    if not LEAST_SCALE <= scale < 1 or np.abs(weights).max() * scale < np.finfo(FLOAT16).tiny:
        return
    for layer in path[path.index(scaling) + 1 :]:
        if layer.type != "SHUFFLE" and (data := rewriter.constant(layer.operands[1])) is not None:
            scaled = rewriter.emitter.constant(data.astype(FLOAT32) * scale, data.dtype, FLOAT16)
            rewriter.emitter.finish_layers(layer.name.rpartition(":")[0], None)
            rewriter.redirect(layer.operands[1], scaled, [layer])  # others may share the old one
    rewriter.redirect(scaling.outputs[0], rewriter.raws[scaling.operands[0]])


def _scale(rewriter: NetworkRewriter, layer: Layer) -> float:
    """Return the number by which `layer` multiplies its first operand, or else 0."""
    name = layer.attrs["op"] if layer.type == "ELEMENTWISE" else None
    data = rewriter.constant(layer.operands[1]) if name in ("PROD", "DIV") else None
    if data is None or data.size != 1 or not data.any():
        return 0
    return float(data.item() if name == "PROD" else 1 / data.item())
