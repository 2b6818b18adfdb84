"""What matters in a network whose builder picks each layer's precision, as TensorRT 8.6's does."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddle2trt_reference.description import Layer
from paddle2trt_reference.flow import Flow

CARRIERS = ("RECURRENCE", "CONDITIONAL_INPUT", "CONDITIONAL_OUTPUT")
FUSED = "{ForeignNode"  # how the names of the builder's large fusions begin


def heavy_chains(trt: Any, network: Any) -> list[Any]:
    """Return the unpinned float convolutions, products and norms, and the pointwise layers after.

    Pooling and resizing are left out, because their float16 kernels can be far slower.
    """
    kinds, found, levels = trt.LayerType, dict[str, Any](), set[str]()
    heavy = (kinds.CONVOLUTION, kinds.DECONVOLUTION, kinds.MATRIX_MULTIPLY, kinds.NORMALIZATION)
    for layer in map(network.get_layer, range(network.num_layers)):
        sources = [raw.name for raw in map(layer.get_input, range(layer.num_inputs)) if raw]
        quantized = not levels.isdisjoint(sources)
        if layer.type == kinds.DEQUANTIZE or (layer.type == kinds.SHUFFLE and quantized):
            levels.add(layer.get_output(0).name)
        if layer.type in (kinds.ACTIVATION, kinds.ELEMENTWISE, kinds.SCALE):
            chained = any(name in found for name in sources)
        else:
            chained = layer.type in heavy
        if chained and not quantized and not layer.precision_is_set:
            output = layer.get_output(0)
            if output.dtype == trt.DataType.FLOAT:
                found[output.name] = layer
    return list(found.values())


def is_fragile(flow: Flow, pinned: set[Layer]) -> bool:
    """Say whether a large fusion with float16 ports would round something that is pinned.

    It heeds the pins of arithmetic, but not of constants, casts, loops and branches.
    """
    for layer in flow.layers:
        if not layer.outputs or layer.outputs[0].dtype != "FLOAT":
            continue
        if layer.type in CARRIERS:
            sides = map(flow.producer.get, layer.operands), flow.readers[layer.outputs[0]]
            if not any(map(pinned.isdisjoint, sides)):
                return True
        elif layer in pinned and _loses_digits(layer):
            return True
    return False


def _loses_digits(layer: Layer) -> bool:
    """A constant beyond float16's range is left out: it is a mask or a bound, and saturates."""
    if layer.type == "CONSTANT":
        data = layer.attrs["weights"]
        data = data[np.abs(data) <= np.finfo(np.float16).max]
        return bool((data.astype(np.float16) != data).any())
    return layer.type == "CAST" and layer.operands[0].dtype == "INT32"


def float32_fusions(trt: Any) -> Any:
    """Return an `IAlgorithmSelector` that gives no large fusion a float16 port."""

    class Selector(trt.IAlgorithmSelector):  # type: ignore[misc]
        def select_algorithms(self, context: Any, choices: list[Any]) -> list[int]:
            ports = range(context.num_inputs + context.num_outputs)
            return [
                index
                for index, choice in enumerate(choices)
                if not context.name.startswith(FUSED)
                or all(choice.get_algorithm_io_info(at).dtype != trt.DataType.HALF for at in ports)
            ]

        def report_algorithms(self, *_: Any) -> None:
            pass

    return Selector()
