"""Bounds on the finite elements of each tensor of a network, whatever its inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from paddle2trt_compiler.network.description import Layer, NetworkTensor
from paddle2trt_compiler.network.flow import Flow

INF = math.inf
FLOATS = ("FLOAT", "HALF", "BF16")
# The slots whose elements a layer only moves. None stands for all of them.
MOVES: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("SHUFFLE", "SQUEEZE", "UNSQUEEZE", "IDENTITY", "CAST", "PADDING"), (0,)),
    **dict.fromkeys(("GATHER", "REVERSE_SEQUENCE", "TOPK", "ITERATOR", "LOOP_OUTPUT"), (0,)),
    **dict.fromkeys(("CONCATENATION", "CONDITIONAL_INPUT", "CONDITIONAL_OUTPUT")),
    "SLICE": (0, 4),
    "SELECT": (1, 2),
    "SCATTER": (0, 2),
}
AVERAGES = ("POOLING", "RESIZE", "GRID_SAMPLE")
NORMALIZED = 2.0**12  # a norm's result is below sqrt(its element count) times a modest weight


class Interval(NamedTuple):
    lo: float = -INF
    hi: float = INF

    @property
    def peak(self) -> float:
        return max(-self.lo, self.hi)

    @property
    def holds_zero(self) -> bool:
        return self.lo <= 0 <= self.hi


ANY, UNIT, SIGNED_UNIT = Interval(), Interval(0, 1), Interval(-1, 1)
RISING: dict[str, Callable[[Any], Any]] = {
    "EXP": np.exp,
    "SQRT": lambda x: np.sqrt(np.maximum(x, 0)),
    "LOG": lambda x: np.log(np.clip(x, 1e-45, 3e38)),
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": np.rint,
    "ASINH": np.arcsinh,
    "RELU": lambda x: np.maximum(x, 0),
}
BOUNDED = {
    **dict.fromkeys(("SIN", "COS", "ERF", "SIGN", "TANH", "SOFTSIGN"), SIGNED_UNIT),
    **dict.fromkeys(("ASIN", "ACOS", "ATAN"), Interval(-4, 4)),
    **dict.fromkeys(("SIGMOID", "HARD_SIGMOID", "SOFTMAX"), UNIT),
    "NORMALIZATION": Interval(-NORMALIZED, NORMALIZED),
}
PAIRS: dict[str, Callable[[Any, Any], Any]] = {
    "SUM": np.add,
    "SUB": np.subtract,
    "PROD": np.multiply,
    "DIV": np.divide,
    "MIN": np.minimum,
    "MAX": np.maximum,
}


def operation(layer: Layer) -> str:
    """Return what an elementwise, unary or activation layer computes, or else the layer's type."""
    key = {"ELEMENTWISE": "op", "UNARY": "op", "ACTIVATION": "type"}.get(layer.type)
    return layer.attrs[key] if key else layer.type


def moved(layer: Layer) -> list[NetworkTensor]:
    slots = MOVES.get(layer.type, ())
    return layer.operands if slots is None else list(filter(None, map(layer.input, slots)))


def data_operands(layer: Layer | None) -> list[NetworkTensor]:
    """Return the operands whose magnitudes a layer's result depends on."""
    if layer is None or layer.type == "SHAPE":
        return []
    if layer.type in MOVES:
        return moved(layer)
    return layer.operands[: 1 if layer.type in ("RESIZE", "GRID_SAMPLE") else None]


def hull(intervals: Iterable[Interval]) -> Interval:
    lows, highs = zip(*intervals, strict=True)
    return Interval(min(lows), max(highs))


class Intervals(dict[NetworkTensor, Interval]):
    """With `refittable`, nothing is assumed of an array of weights, since it may be replaced.

    `sizes` has the least values that the compiled ranges give to the tensors that hold a size.
    """

    def __init__(
        self, flow: Flow, refittable: bool, sizes: Mapping[NetworkTensor, int] = {}
    ) -> None:
        self._refittable = refittable
        for layer in flow.layers:
            for tensor in layer.outputs[:1]:
                lo, hi = self.result(layer, self.__getitem__)
                self[tensor] = Interval(max(lo, sizes.get(tensor, -INF)), hi)

    def __missing__(self, tensor: NetworkTensor) -> Interval:
        return UNIT if tensor.dtype == "BOOL" else ANY

    @np.errstate(all="ignore")
    def result(self, layer: Layer, of: Callable[[NetworkTensor], Interval]) -> Interval:
        """Return the bounds of a layer's first result, given those `of` its operands."""
        name, operands = operation(layer), [of(tensor) for tensor in layer.operands]
        if layer.outputs[0].dtype == "BOOL":
            return UNIT
        if name == "CONSTANT":
            return self._of_constant(layer)
        if name == "SHAPE":  # where a size is 0, nothing is computed with it
            return Interval(1, 2**31)
        if layer.type in MOVES:
            return hull(map(of, moved(layer)))
        if layer.type in AVERAGES or name in ("QUANTIZE", "DEQUANTIZE"):
            return hull([operands[0], Interval(0, 0)])
        if layer.type == "REDUCE":
            return _reduced(layer.attrs["op"], operands[0])
        if layer.type == "ELEMENTWISE":
            return _paired(layer, name, *operands)
        return _mapped(layer, name, operands[0]) if operands else ANY

    def _of_constant(self, layer: Layer) -> Interval:
        data = layer.attrs["weights"]
        if not data.size or (self._refittable and data.size > 1 and data.dtype.kind == "f"):
            return Interval(-NORMALIZED, NORMALIZED)
        data = data.astype("float32") if data.dtype == np.float16 else data
        lo, hi = float(data.min()), float(data.max())
        return ANY if math.isnan(lo) else Interval(lo, hi)


def _reduced(name: str, x: Interval) -> Interval:
    if name in ("AVG", "MAX", "MIN"):
        return x
    if name == "PROD":
        return SIGNED_UNIT if x.peak <= 1 else ANY
    return Interval(x.lo if x.lo >= 0 else -INF, x.hi if x.hi <= 0 else INF)


def _paired(layer: Layer, name: str, x: Interval, y: Interval) -> Interval:
    if name == "PROD" and layer.inputs[0] is layer.inputs[1]:
        name, y = "POW", Interval(2, 2)
    if name == "POW":
        x = _magnitudes(x) if y.lo == y.hi and y.lo % 2 == 0 else x
        return _corners(np.power, x, y) if x.lo >= 0 else ANY
    if name not in PAIRS or (name == "DIV" and y.holds_zero):
        return ANY
    return _corners(PAIRS[name], x, y)


def _corners(function: Callable[[Any, Any], Any], x: Interval, y: Interval) -> Interval:
    """An infinite bound stands for large numbers, so that its product with 0 is 0."""
    largest = np.finfo("float64").max
    ends = function(*np.meshgrid(*(np.clip(one, -largest, largest) for one in (x, y))))
    return Interval(float(ends.min()), float(ends.max()))


def _magnitudes(x: Interval) -> Interval:
    return Interval(0 if x.holds_zero else min(map(abs, x)), x.peak)


def _mapped(layer: Layer, name: str, x: Interval) -> Interval:
    if name in RISING:
        return Interval(*map(float, RISING[name](np.array(x))))
    if name == "CLIP":
        return Interval(layer.attrs["alpha"], layer.attrs["beta"])
    if name == "NEG":
        return Interval(-x.hi, -x.lo)
    if name == "ABS":
        return _magnitudes(x)
    if name == "RECIP" and not x.holds_zero:
        return Interval(1 / x.hi, 1 / x.lo)
    if (
        name == "LEAKY_RELU" and 0 <= layer.attrs["alpha"] <= 1
    ):  # with a slope of 1, a fusion barrier
        return x if layer.attrs["alpha"] == 1 else hull([x, Interval(0, 0)])
    return BOUNDED.get(name, ANY)
