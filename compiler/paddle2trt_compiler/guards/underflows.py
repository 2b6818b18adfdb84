"""Where an underflow of fp16 could change a result.

fp16 rounds small numbers by up to 2^-25, however small they are. That is harmless, unless they
shrink with an input, no bias swamps them, and a later layer amplifies them, as a logarithm does.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from paddle2trt_compiler.guards.intervals import FLOATS, Intervals, data_operands, operation
from paddle2trt_compiler.guards.nans import HEAVY
from paddle2trt_compiler.network.description import Layer, NetworkTensor
from paddle2trt_compiler.network.flow import Flow
from paddle2trt_compiler.tensor.node import SWAMPS

MAX_GAIN = 2.0**10  # which leaves that rounding below what the check ignores
STEEP_AT_ZERO = ("LOG", "RECIP", "SQRT", "SIGN", "FLOOR", "CEIL", "PLUGIN_V2", "PLUGIN_V3")
# Their result does not shrink with their operand.
NOT_VANISHING = {
    *("EXP", "COS", "COSH", "ACOS", "SIGMOID", "HARD_SIGMOID", "SOFTMAX", "SOFTPLUS"),
    *("LOG", "RECIP", "SIGN", "FLOOR", "CEIL", "ROUND"),
}
ALONGSIDE = ("SUM", "SUB", "MAX", "LESS", "GREATER", "EQUAL")  # a large operand swamps a small one


class Underflows:
    """`layers` round numbers whose underflow could show, and those shrink with the `inputs`.

    This only rules models out. `narrow` says whether a layer computes in fp16.
    """

    def __init__(self, flow: Flow, intervals: Intervals, narrow: Callable[[Layer], bool]) -> None:
        self._flow, self._intervals = flow, intervals
        # For each tensor that shrinks with the inputs, its error over that of one rounding.
        self._gains = {tensor: 0.0 for tensor in flow.inputs if tensor.dtype == "FLOAT"}
        amplifying = []
        for layer in flow.layers:
            if operands := self._vanishing(layer):
                error = max(narrow(layer), *map(self._gains.__getitem__, operands))
                error = max(error and error * self._gain(layer), narrow(layer))
                amplifying += [layer] * (error > MAX_GAIN)
                if operation(layer) not in NOT_VANISHING and not self._is_swamped(layer):
                    self._gains |= {t: error for t in layer.outputs if t.dtype in FLOATS}
        behind, seen = set(amplifying), set[NetworkTensor]()
        for layer in filter(behind.__contains__, reversed(flow.layers)):
            seen.update(operands := self._vanishing(layer))
            behind.update(filter(None, map(flow.producer.get, operands)))
        self.layers = list(filter(narrow, behind))
        self.inputs = [tensor for tensor in flow.inputs if tensor in seen]

    def _vanishing(self, layer: Layer) -> list[NetworkTensor]:
        """Return the operands that shrink with the inputs, and that the result follows from."""
        return [tensor for tensor in data_operands(layer) if tensor in self._gains]

    def _other_peak(self, layer: Layer) -> float:
        """Return the largest magnitude in the operands that do not shrink."""
        others = (t for t in layer.operands if t not in self._gains and t.dtype in FLOATS)
        return max((self._intervals[tensor].peak for tensor in others), default=0)

    def _is_swamped(self, layer: Layer) -> bool:
        if operation(layer) in ALONGSIDE:
            return self._other_peak(layer) >= SWAMPS
        if layer.type == "NORMALIZATION":
            return self._intervals[layer.operands[-1]].peak >= SWAMPS
        return max(_peak(layer, "bias"), _peak(layer, "shift")) >= SWAMPS

    def _gain(self, layer: Layer) -> float:
        """Return about the most that the layer enlarges an error by, near zero."""
        name, last = operation(layer), layer.operands[-1]
        if name in ("DIV", "FLOOR_DIV") and last not in self._gains:
            divisor = self._intervals[last]
            return math.inf if divisor.holds_zero else 1 / min(map(abs, divisor))
        if name == "POW":
            return 1 if self._intervals[last].lo >= 1 else math.inf
        if name == "NORMALIZATION":
            return self._other_peak(layer) / math.sqrt(max(layer.attrs["epsilon"], 1e-30))
        if name in (*STEEP_AT_ZERO, "DIV", "FLOOR_DIV"):
            return math.inf
        if name in (*HEAVY, "PROD", "SCALE"):
            return max(self._other_peak(layer), _peak(layer, "kernel"), _peak(layer, "scale")) or 1
        decides = name != "QUANTIZE" and any(t.dtype not in FLOATS for t in layer.outputs)
        return (
            math.inf if decides and not (self._is_swamped(layer) or self._is_nan_test(layer)) else 1
        )

    def _is_nan_test(self, layer: Layer) -> bool:
        """Say whether this is the second half of `(x < 1) | (0 < x)`, which any number passes."""
        readers = self._flow.readers[layer.outputs[0]]
        if operation(layer) != "LESS" or [*map(operation, readers)] != ["OR"]:
            return False
        first = self._flow.producer.get(readers[0].operands[0])
        if first is None or operation(first) != "LESS" or first.inputs[0] is not layer.inputs[1]:
            return False
        return self._intervals[first.operands[1]].lo >= SWAMPS


def _peak(layer: Layer, weights: str) -> float:
    data = layer.attrs.get(weights)
    return float(np.abs(data).max(initial=0)) if isinstance(data, np.ndarray) else 0
