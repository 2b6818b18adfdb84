"""How data flows through a network: who makes a tensor, who reads it, and where it is computed."""

import math
from collections import defaultdict

import numpy as np

from paddle2trt_compiler.network.description import Layer, Network, NetworkTensor
from paddle2trt_compiler.network.regions import Regions
from paddle2trt_compiler.network.rules import MAX_SHAPE_TENSOR_VOLUME, SHAPE_SLOTS
from paddle2trt_runtime.dtypes import Array

VIEWS = ("SHUFFLE", "SLICE", "CAST", "IDENTITY")
WINDOW_SLOTS = {"SLICE": (1, 2, 3)}  # TensorRT 8 computes a slice's start and step on the host too


class Flow:
    """`layers` are those that an output needs, and `on_host` the constants and shape tensors."""

    def __init__(self, network: Network) -> None:
        self.regions = Regions(network)
        self.inputs, self.producer = network.inputs, self.regions.producer
        self.layers = self._in_order(self.regions.layers)
        self.readers: dict[NetworkTensor, list[Layer]] = defaultdict(list)
        for layer in self.layers:
            for tensor in dict.fromkeys(layer.operands):
                self.readers[tensor].append(layer)
        self.on_host = self._shape_tensors()

    def _in_order(self, layers: list[Layer]) -> list[Layer]:
        """Return `layers`, each after those that it reads, a loop's way back aside."""
        ordered: dict[Layer, None] = {}
        pending = layers[::-1]
        while pending:
            layer = pending[-1]
            operands = layer.operands[:1] if layer.type == "RECURRENCE" else layer.operands
            sources = filter(None, map(self.producer.get, operands))
            if missing := [source for source in sources if source not in ordered]:
                pending += missing
            else:
                ordered[pending.pop()] = None
        return list(ordered)

    def _shape_tensors(self) -> set[NetworkTensor]:
        """Return the tensors that decide a shape, or are small and follow from shapes alone."""
        found: set[NetworkTensor] = set()
        for layer in self.layers:
            if layer.type in ("SHAPE", "CONSTANT"):
                found.update(layer.outputs)
            elif layer.region is None and found.issuperset(layer.operands):
                found.update(tensor for tensor in layer.outputs if _is_small(tensor))
        deciding: set[NetworkTensor] = set()
        for layer in reversed(self.layers):
            slots = WINDOW_SLOTS.get(layer.type) or SHAPE_SLOTS.get(layer.type, ())
            deciding.update(filter(None, map(layer.input, slots)))
            if layer.type != "SHAPE" and not deciding.isdisjoint(layer.outputs):
                deciding.update(layer.operands)
        return found | deciding

    def of_type(self, *types: str) -> list[Layer]:
        return [layer for layer in self.layers if layer.type in types]

    def made_by(self, tensor: NetworkTensor | None, layer_type: str) -> Layer | None:
        source = self.producer.get(tensor) if tensor else None
        return source if source and source.type == layer_type else None

    def constant(self, tensor: NetworkTensor) -> Array | None:
        """Return the numbers of a tensor that a constant layer makes, in its shape."""
        source = self.made_by(tensor, "CONSTANT")
        return np.reshape(source.attrs["weights"], source.attrs["shape"]) if source else None

    def data_readers(self, tensor: NetworkTensor) -> list[Layer]:
        """Return the layers that read more of `tensor` than its shape."""
        return [layer for layer in self.readers[tensor] if layer.type != "SHAPE"]

    def only_reader(self, tensor: NetworkTensor) -> Layer | None:
        readers = self.data_readers(tensor)
        return readers[0] if len(readers) == 1 else None

    def is_returned(self, tensor: NetworkTensor) -> bool:
        """Say whether an output is a copy of `tensor`. Every output is made by an identity."""
        copies = (layer for layer in self.readers[tensor] if layer.type == "IDENTITY")
        return any(not self.readers[layer.outputs[0]] for layer in copies)


def _is_small(tensor: NetworkTensor) -> bool:
    shape = tensor.shape or ()
    return -1 not in shape and math.prod(shape) <= MAX_SHAPE_TENSOR_VOLUME
