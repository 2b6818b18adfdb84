"""Writing fp32 sigmoids with an exponential, where TensorRT 8's own would do harm."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from paddle2trt_compiler.network.description import Layer, NetworkTensor
from paddle2trt_compiler.network.flow import Flow
from paddle2trt_compiler.targets.network_rewriter import NetworkRewriter

SWAMPS = 2.0**-17  # beside a number of this size, an error of 2^-26 is harmless
PASSING = ("CAST", "CONCATENATION", "GATHER", "IDENTITY", "REDUCE", "SELECT", "SHUFFLE", "SLICE")


def decompose_sigmoids(rewriter: NetworkRewriter) -> None:
    """A large fusion computes `(1 + tanh(x / 2)) / 2`, which is 0 below -17.

    Its sigmoids also share a constant, so it fails to build if only some are fp32.
    """
    sigmoids = [one for one in rewriter.of_type("ACTIVATION") if one.attrs["type"] == "SIGMOID"]
    is_mixed = rewriter.emitter.half and not rewriter.fp32_layers.issuperset(sigmoids)
    magnified = _magnified(rewriter) if sigmoids and not is_mixed else set()
    for layer in filter(rewriter.fp32_layers.__contains__, sigmoids):
        if is_mixed or layer.outputs[0] in magnified:
            rewriter.redo(layer, lambda x: 1 / (1 + (-x).unary("exp")), layer.operands[0])


def _magnified(flow: Flow) -> set[NetworkTensor]:
    """Return the tensors whose small numbers reach a logarithm or a divisor."""
    found: set[NetworkTensor] = set()
    for layer in reversed(flow.layers):
        found.update(_poles(layer))
        if not found.isdisjoint(layer.outputs) and _passes_small_numbers(flow, layer):
            found.update(tensor for tensor in layer.operands if tensor.dtype == "FLOAT")
    return found


def _poles(layer: Layer) -> Sequence[NetworkTensor]:
    name = layer.attrs["op"] if layer.type in ("UNARY", "ELEMENTWISE") else None
    if name in ("LOG", "RECIP"):
        return layer.operands[:1]
    return layer.operands[1:] if name == "DIV" else ()


def _passes_small_numbers(flow: Flow, layer: Layer) -> bool:
    if layer.type != "ELEMENTWISE":
        return layer.type in PASSING or (layer.type, layer.attrs.get("op")) == ("UNARY", "SQRT")
    constants = filter(None, (flow.made_by(tensor, "CONSTANT") for tensor in layer.operands))
    large = any(np.abs(one.attrs["weights"]).min(initial=1) >= SWAMPS for one in constants)
    return not (large and layer.attrs["op"] in ("SUM", "SUB", "MAX"))
