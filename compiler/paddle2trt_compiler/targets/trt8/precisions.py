"""What matters in a network whose builder picks each layer's precision, as TensorRT 8.6's does."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from paddle2trt_compiler.network.description import Layer
from paddle2trt_compiler.network.flow import Flow
from paddle2trt_compiler.targets.network_rewriter import NetworkRewriter

CARRIERS = ("RECURRENCE", "CONDITIONAL_INPUT", "CONDITIONAL_OUTPUT")
HALF = np.finfo(np.float16)


def constrainable(
    trt: Any, layers: list[Any], fp32_layers: Iterable[int]
) -> list[tuple[Any, bool]]:
    """Return the fp32 layers that take an output type, and whether each takes a precision too."""
    kinds, found = trt.LayerType, []
    shuffled = {layer.get_input(0).name for layer in layers if layer.type == kinds.SHUFFLE}
    for layer in (layers[index] for index in sorted(fp32_layers)):
        sources = [layer.get_input(index) for index in range(layer.num_inputs)]
        # An output type alone lets a constant be rounded, and then converted back. A constant
        # that is shuffled becomes one layer with the shuffle.
        if layer.type == kinds.CONSTANT and layer.get_output(0).name not in shuffled:
            sources = [layer.get_output(0)]
        # A cast has its type already and a shuffle takes its input's. Both fail if given one.
        if layer.type not in (kinds.CAST, kinds.SHUFFLE):
            found.append((layer, any(raw and raw.dtype == trt.DataType.FLOAT for raw in sources)))
    return found


def heavy_chains(trt: Any, network: Any) -> list[Any]:
    """Return the unconstrained convolutions, matmuls and norms, and the pointwise layers after.

    Pooling and resizing are left out, because their float16 kernels can be far slower.
    """
    kinds, found, dequantized = trt.LayerType, dict[str, Any](), set[str]()
    heavy = (kinds.CONVOLUTION, kinds.DECONVOLUTION, kinds.MATRIX_MULTIPLY, kinds.NORMALIZATION)
    for layer in map(network.get_layer, range(network.num_layers)):
        sources = [raw.name for raw in map(layer.get_input, range(layer.num_inputs)) if raw]
        quantized = not dequantized.isdisjoint(sources)
        if layer.type == kinds.DEQUANTIZE or (layer.type == kinds.SHUFFLE and quantized):
            dequantized.add(layer.get_output(0).name)
        if layer.type in (kinds.ACTIVATION, kinds.ELEMENTWISE, kinds.SCALE):
            chained = any(name in found for name in sources)
        else:
            chained = layer.type in heavy
        if chained and not quantized and not layer.precision_is_set:
            output = layer.get_output(0)
            if output.dtype == trt.DataType.FLOAT:
                found[output.name] = layer
    return [*found.values(), *_gates(trt, network, found.values())]


def _gates(trt: Any, network: Any, held: Iterable[Any]) -> list[Any]:
    """Return the activations between an fp32 convolution and an fp16 multiply that fuses them."""
    kinds, layers = trt.LayerType, list(map(network.get_layer, range(network.num_layers)))
    products = (layer for layer in held if layer.type == kinds.ELEMENTWISE)
    factors = {layer.get_input(index).name for layer in products for index in range(2)}
    fp32_layers = (one for one in layers if one.type == kinds.CONVOLUTION and one.precision_is_set)
    sums = {layer.get_output(0).name for layer in fp32_layers}
    loose = (one for one in layers if one.type == kinds.ACTIVATION and not one.precision_is_set)
    return [a for a in loose if a.get_input(0).name in sums and a.get_output(0).name in factors]


def has_float16(trt: Any, network: Any) -> bool:
    layers = list(map(network.get_layer, range(network.num_layers)))
    inputs = (layer.get_input(index) for layer in layers for index in range(layer.num_inputs))
    outputs = (layer.get_output(index) for layer in layers for index in range(layer.num_outputs))
    return any(raw and raw.dtype == trt.DataType.HALF for raw in (*inputs, *outputs))


def fault_in_fp16(rewriter: NetworkRewriter) -> str | None:
    """Say what an fp16 engine would do to a tensor that no constraint can keep in fp32.

    Concats and slices become copies, whose type the builder picks by timing them.
    """
    if rewriter.emitter.concatenates_ids:
        return "may round large integers that are concatenated with floats"
    if rewriter.emitter.builder.copies_small_numbers:
        return "may lose small numbers that are copied before a logarithm"
    if _carries_fp32_state(rewriter, rewriter.fp32_layers):
        return "rounds the state of loops and branches"
    return None


def _carries_fp32_state(flow: Flow, fp32_layers: set[Layer]) -> bool:
    """Say whether a loop or branch, which cannot be kept in fp32, lies between fp32 layers."""
    for layer in flow.of_type(*CARRIERS):
        sides = map(flow.producer.get, layer.operands), flow.readers[layer.outputs[0]]
        if layer.outputs[0].dtype == "FLOAT" and not any(map(fp32_layers.isdisjoint, sides)):
            return True
    return False


def lone_numbers(flow: Flow, fp32_layers: set[Layer]) -> Iterator[tuple[Layer, Layer]]:
    """Yield each one-element fp32 constant that a large fusion would round, with each reader.

    The scale of a Q/DQ layer is left out, since it must stay a constant.
    """
    for layer in filter(fp32_layers.__contains__, flow.of_type("CONSTANT")):
        data = layer.attrs["weights"]
        scale = any("QUANTIZE" in reader.type for reader in flow.readers[layer.outputs[0]])
        if data.dtype == np.float32 and data.size == 1 and not scale:
            number = data.item()
            held = abs(number) <= float(HALF.max) and number == float(np.float16(number))
            if math.isfinite(number) and not held:
                yield from ((layer, reader) for reader in flow.readers[layer.outputs[0]])


def exact_operations(number: float) -> list[tuple[str, float]]:
    """Return operations and float16 operands that lead from 0 to a float32 `number`."""
    fraction, exponent = math.frexp(number)
    digits = int(fraction * 2**24)
    operations: list[tuple[str, float]] = [("SUM", digits >> 16)]
    for digit in (digits >> 8 & 255, digits & 255):
        operations += [("PROD", 256), ("SUM", digit)]
    count, rest = divmod(abs(24 - exponent), -HALF.minexp)
    base = 0.5 if exponent < 24 else 2.0
    return [*operations, *[("PROD", base**-HALF.minexp)] * count, ("PROD", base**rest)]
