"""The patterns of Q/DQ layers that TensorRT 8.6 fails to build, or computes wrongly."""

from collections.abc import Iterator
from typing import cast

from paddle2trt_compiler.network.description import Layer, NetworkTensor
from paddle2trt_compiler.network.flow import Flow
from paddle2trt_compiler.network.rules import INT8_GROUP, POINTWISE

MOVES = ("CONCATENATION", "POOLING", "RESIZE", "SHUFFLE", "SLICE")  # Quantize may move past these


def faults(flow: Flow) -> Iterator[tuple[Layer, str]]:
    """Yield each such layer, with what the builder does about it."""
    for layer in _narrow_groups(flow):
        yield layer, f"has INT8 kernels only for groups of a multiple of {INT8_GROUP} channels."
    for layer in requantizations(flow):
        yield layer, "cannot fuse this change of scale with the arithmetic after it."
    for layer in stacked_activations(flow):
        yield layer, "may lose the scale after an INT8 convolution, an activation and this ReLU."
    for layer, _ in lost_roundings(flow):
        yield layer, "may leave out this rounding, between an INT8 convolution and another scale."


def _narrow_groups(flow: Flow) -> Iterator[Layer]:
    """A depthwise convolution has kernels of its own, and one with a float result needs none."""
    for layer in filter(lambda one: _is_int8(flow, one), flow.of_type("CONVOLUTION")):
        groups, result = layer.attrs["num_groups"], layer.outputs[0]
        widths = {(tensor.shape or (0, 0))[1] // groups for tensor in (layer.operands[0], result)}
        narrow = groups > 1 and widths != {1} and any(width % INT8_GROUP for width in widths)
        if narrow and _ends(flow, result) == {"QUANTIZE"}:
            yield layer


def requantizations(flow: Flow) -> Iterator[Layer]:
    """Yield each Quantize layer that follows a Dequantize layer, and precedes arithmetic.

    The builder makes one pointwise layer of the first two, and fails to fuse it with the next. It
    also moves a Dequantize layer past a ReLU that has several readers.
    """
    for layer in flow.of_type("QUANTIZE"):
        source = layer.operands[0]
        if _is_relu(relu := flow.producer.get(source)) and len(flow.data_readers(source)) > 1:
            source = cast(Layer, relu).operands[0]
        restored = (one.outputs[0] for one in flow.data_readers(layer.outputs[0]))
        after = {one.type for x in restored for one in flow.data_readers(x)}
        if flow.made_by(source, "DEQUANTIZE") and after.intersection(POINTWISE):
            yield layer


def stacked_activations(flow: Flow) -> Iterator[Layer]:
    """Yield each quantized ReLU that follows another activation of an INT8 convolution."""
    activated: dict[NetworkTensor, bool] = {}  # for each tensor that such a convolution leads to
    for layer in flow.of_type("CONVOLUTION", *POINTWISE):
        result = layer.outputs[0]
        if layer.type == "CONVOLUTION":
            activated.update({result: False} if _is_int8(flow, layer) else {})
        elif before := [activated[x] for x in layer.operands if x in activated]:
            activated[result] = any(before) or not (layer.type == "ELEMENTWISE" or _is_relu(layer))
            if any(before) and _is_relu(layer) and _is_quantized(flow, result):
                yield layer


def lost_roundings(flow: Flow) -> Iterator[tuple[Layer, Layer]]:
    """Yield each Quantize layer of an INT8 convolution whose activation is quantized again.

    With it comes its Dequantize layer, or the ReLU after that. The builder fuses the activation
    into the convolution, which then rounds only once, unless it has very few input channels.
    """
    for layer in flow.of_type("CONVOLUTION"):
        channels = (layer.operands[0].shape or (0, 0))[1] // layer.attrs["num_groups"]
        quantize = flow.only_reader(layer.outputs[0]) if _is_int8(flow, layer) else None
        if channels <= INT8_GROUP or quantize is None or quantize.type != "QUANTIZE":
            continue
        restore = flow.only_reader(quantize.outputs[0])
        if restore and _is_requantized(flow, restore.outputs[0]):
            after = flow.only_reader(restore.outputs[0])
            yield quantize, after if after and _is_relu(after) else restore


def _is_requantized(flow: Flow, tensor: NetworkTensor) -> bool:
    """Say whether all that reads `tensor` is one function of it alone, which is then quantized."""
    inside, exits = [tensor], set[Layer]()
    for x in inside:
        for layer in flow.data_readers(x):
            own = all(one in inside or flow.made_by(one, "CONSTANT") for one in layer.operands)
            if not (own and layer.type in POINTWISE):
                exits.add(layer)
            elif layer.outputs[0] not in inside:
                inside.append(layer.outputs[0])
    left = [layer for layer in exits if set(layer.outputs).isdisjoint(inside)]
    return len(left) == 1 and _quantizes(flow, left[0])


def _is_quantized(flow: Flow, tensor: NetworkTensor) -> bool:
    return any(_quantizes(flow, layer) for layer in flow.data_readers(tensor))


def _quantizes(flow: Flow, layer: Layer) -> bool:
    moves = layer.type in MOVES and layer.attrs.get("type", "MAX") == "MAX"
    return layer.type == "QUANTIZE" or (moves and _is_quantized(flow, layer.outputs[0]))


def _is_int8(flow: Flow, convolution: Layer) -> bool:
    return all(flow.made_by(convolution.input(slot), "DEQUANTIZE") for slot in (0, 1))


def _is_relu(layer: Layer | None) -> bool:
    return layer is not None and layer.type == "ACTIVATION" and layer.attrs["type"] == "RELU"


def _ends(flow: Flow, tensor: NetworkTensor) -> set[str]:
    """Return the types of the layers that read `tensor`, past any pointwise layers."""
    found, pending = set[Layer](), [tensor]
    while pending:
        readers = set(flow.data_readers(pending.pop())) - found
        found |= readers
        pending += [layer.outputs[0] for layer in readers if layer.type in POINTWISE]
    return {layer.type for layer in found if layer.type not in POINTWISE}
