"""Where an overflow of fp16 would be hidden, or reach an output.

An overflow leaves an infinity. Most layers pass that on, as itself or as NaN, so checking an
output covers the layers before it. Other layers turn it into a plausible number. Their operands are
watched where that is cheap, and elsewhere the inputs are limited to what is known not to overflow.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable

from paddle2trt_compiler.guards.intervals import (
    FLOATS,
    MOVES,
    Interval,
    Intervals,
    hull,
    moved,
    operation,
)
from paddle2trt_compiler.guards.nans import HEAVY, masked
from paddle2trt_compiler.network.description import Layer, NetworkTensor
from paddle2trt_compiler.network.flow import Flow
from paddle2trt_runtime.format.guards import FP16_MAX

# The most that are watched, since each prevents a fusion.
MAX_SATURATIONS, MAX_ELEMENTS = 3, 1 << 16
COMPARISONS = ("LESS", "GREATER", "EQUAL")
# These give the right result for an infinity that stands for a large number of its sign.
SATURATING = {
    *("MIN", "MAX", "EXP", "ERF", "ATAN", "SIGN", "QUANTIZE", "RELU", "CLIP", "THRESHOLDED_RELU"),
    *("SIGMOID", "HARD_SIGMOID", "TANH", "SCALED_TANH", "ELU", "SELU", "SOFTPLUS", *COMPARISONS),
}
# Each element of their first operand, or of any, shows in the result if it is not finite.
REVEALING = {
    *("SHUFFLE", "SQUEEZE", "UNSQUEEZE", "IDENTITY", "CAST", "SCALE", "DIV", "RESIZE", "SOFTMAX"),
    *("NEG", "ABS", "FLOOR", "CEIL", "ROUND", "SQRT", "LOG", "LEAKY_RELU", "PARAMETRIC_RELU"),
    *("SIN", "COS", "GELU_ERF", "GELU_TANH", "CUMULATIVE", "REDUCE", "POOLING"),
}
REVEALING_ALL = {"SUM", "SUB", "PROD", "CONCATENATION", *HEAVY}


class State(enum.IntEnum):
    CLEAN = 0
    FRESH = 1  # an infinity in it stands for a large number of that sign
    MIXED = 2  # it may have become NaN, or have the wrong sign


class Overflows:
    """`watched` are tensors to look at, and `limited` the layers that input limits must protect.

    `narrow` says whether a layer computes in fp16, and `size` gives a tensor's usual elements.
    `copies_narrow` says that a concat may be in fp16 all the same.
    `masked` are the tensors that are meant to hold infinities.
    """

    def __init__(
        self,
        flow: Flow,
        intervals: Intervals,
        outputs: Iterable[NetworkTensor],
        narrow: Callable[[Layer], bool],
        size: Callable[[NetworkTensor], int],
        copies_narrow: bool,
    ) -> None:
        self._copies_narrow = copies_narrow
        self._flow, self._intervals, self._narrow = flow, intervals, narrow
        self._outputs = [tensor for tensor in outputs if tensor.dtype in FLOATS]
        self.masked = masked(flow, intervals)
        self._computed_wide: set[NetworkTensor] = set()
        for layer in flow.layers:
            copies = layer.type in MOVES and self._computed_wide.isdisjoint(moved(layer))
            inside = flow.regions.innermost(layer) is not None or layer.region is not None
            if not (narrow(layer) or copies or inside or layer.type == "CONSTANT"):
                self._computed_wide.update(layer.outputs)
        self._sources = set(filter(self._may_overflow, flow.layers))
        last = set(flow.layers) - set(self._behind(t for h in self._heavy() for t in h.operands))

        def is_cheap(tensor: NetworkTensor) -> bool:
            return self._can_watch(tensor) and size(tensor) <= MAX_ELEMENTS

        self._trace(lambda layer, tensor: layer in last and is_cheap(tensor))
        if 0 < len(self._hidden) <= MAX_SATURATIONS and all(map(is_cheap, self._hidden)):
            self._trace(lambda _, tensor: is_cheap(tensor))
        # No scan can tell an overflow from the infinities of a mask.
        unseen = [*self._hidden, *self.masked.intersection(self.watched)]
        limited = {*self._behind(unseen), *self._attention_scores()} & self._sources
        self.limited = [layer for layer in flow.layers if layer in limited]

    def _heavy(self) -> list[Layer]:
        return self._flow.of_type(*HEAVY)

    def _attention_scores(self) -> list[Layer]:
        """Return the products of two unbounded tensors that reach a softmax.

        One loud token overflows only its score with itself. Summed in fp16, that keeps the sign of
        its first terms, and the softmax takes -inf for a weight of 0.
        """

        def is_unbounded(tensor: NetworkTensor) -> bool:
            return tensor not in self._flow.on_host and self._intervals[tensor].peak > FP16_MAX

        behind = self._behind(layer.operands[0] for layer in self._flow.of_type("SOFTMAX"))
        products = (layer for layer in behind if layer.type == "MATRIX_MULTIPLY")
        return [layer for layer in products if all(map(is_unbounded, layer.operands))]

    def _is_bounded(self, layer: Layer) -> bool:
        return all(self._intervals[tensor].peak <= FP16_MAX for tensor in layer.outputs)

    def _may_overflow(self, layer: Layer) -> bool:
        """Say whether finite operands can give a result that fp16 does not hold."""
        copied = self._copies_narrow and layer.type == "CONCATENATION"
        if layer.type == "CONSTANT" or not layer.outputs or not (copied or self._narrow(layer)):
            return False

        def bounds(tensor: NetworkTensor) -> Interval:
            known, source = self._intervals[tensor], self._flow.producer.get(tensor)
            held = tensor in self.masked or (self._narrow(source) if source else False)
            if held or tensor.dtype == "HALF":
                return Interval(*(min(max(end, -FP16_MAX), FP16_MAX) for end in known))
            return known

        floats = [bounds(tensor) for tensor in layer.operands if tensor.dtype in FLOATS]
        result = self._intervals.result(layer, bounds)
        return any(one.peak > FP16_MAX for one in (*floats, result))

    def _trace(self, watches: Callable[[Layer, NetworkTensor], bool]) -> None:
        """Trace the overflows. `watches` says whether to watch a saturating layer's input."""
        self._states: dict[NetworkTensor, State] = {}
        self.watched: list[NetworkTensor] = []
        self._hidden: list[NetworkTensor] = []
        plain = [tensor for tensor in self._outputs if tensor not in self.masked]
        revealed, seen = self._revealed_by(plain), set[NetworkTensor]()
        for layer in self._flow.layers:
            narrowed = [t for t in self._narrowed_by(layer) if not self._states.get(t)]
            self._states |= dict.fromkeys(narrowed, State.FRESH)
            for tensor, sharp in self._hidden_in(layer):
                if self._can_watch(tensor) if sharp else watches(layer, tensor):
                    self.watched += [t for t in self._entries(tensor) if t not in self.watched]
                else:
                    self._hidden.append(tensor)
                self._states[tensor] = State.CLEAN
            state = self._state_after(layer)
            self._states |= dict.fromkeys(narrowed, State.CLEAN)  # for its other readers
            for tensor in (t for t in layer.outputs if t.dtype in FLOATS and state):
                self._states[tensor] = State.CLEAN if tensor in revealed else state
                seen |= {tensor} & revealed
        shown = seen | {tensor for tensor, state in self._states.items() if state}
        self.watched += [t for t in self._outputs if not shown.isdisjoint(self._revealed_by([t]))]
        for tensor in self.watched[::-1]:  # a later one may cover an earlier
            if tensor in self.watched and tensor not in self.masked:
                covered = self._revealed_by([tensor]) - {tensor}
                self.watched = [other for other in self.watched if other not in covered]

    def _narrowed_by(self, layer: Layer) -> list[NetworkTensor]:
        """Return the wide operands that overflow on the way in, where no cast shows that."""
        if layer.type == "CAST" or not self._narrow(layer):
            return []
        return [
            tensor
            for tensor in layer.operands
            if tensor.dtype == "FLOAT"
            and (tensor in self._computed_wide or tensor not in self._flow.producer)
            and tensor not in self.masked
            and self._intervals[tensor].peak > FP16_MAX
        ]

    def _entries(self, tensor: NetworkTensor) -> list[NetworkTensor]:
        """Return `tensor`, or else where its overflows enter float32 arithmetic.

        That cannot overflow, and a converter may divide by 0 in it and discard the result.
        """
        found, seen, pending = [], set[NetworkTensor](), [tensor]
        while pending:
            if (one := pending.pop()) not in seen:
                seen.add(one)
                if one in self._computed_wide:
                    layer = self._flow.producer[one]
                    pending += [t for t in layer.operands if self._states.get(t)]
                else:
                    found.append(one)
        return found

    def _revealed_by(self, tensors: Iterable[NetworkTensor]) -> set[NetworkTensor]:
        """Return `tensors`, and those whose every overflow shows in one of them."""
        found, pending = set[NetworkTensor](), list(tensors)
        while pending:
            found.add(tensor := pending.pop())
            if (layer := self._flow.producer.get(tensor)) and not _is_extreme(layer):
                name = operation(layer)
                operands = layer.operands[: None if name in REVEALING_ALL else name in REVEALING]
                fresh = (t for t in operands if t not in found and t not in self.masked)
                pending += [t for t in fresh if t.dtype in FLOATS]
        return found

    def _hidden_in(self, layer: Layer) -> list[tuple[NetworkTensor, bool]]:
        """Return the operands whose overflow `layer` would hide, and whether even a fresh one."""
        name, operands = operation(layer), layer.operands
        if not (tainted := [t for t in dict.fromkeys(operands) if self._states.get(t)]):
            return []
        if name == "SHAPE" or (name in COMPARISONS and operands[0] is operands[1]):
            return []
        joined = not self.masked.isdisjoint(layer.outputs)  # no later check could detect it
        if name in ("DIV", "FLOOR_DIV", "GRID_SAMPLE") and not joined:
            return [(tensor, True) for tensor in tainted if tensor is operands[1]]
        if name in COMPARISONS:
            unmasked = [tensor for tensor in tainted if tensor not in self.masked]
            sharp = bool(unmasked) and all(self._intervals[t].peak > FP16_MAX for t in operands)
            tainted = unmasked if sharp else tainted
        elif name == "POW":
            sharp = self._intervals[operands[1]].lo <= 0
        elif name in ("MIN", "MAX", "CLIP") and not self._narrow(layer):
            sharp = joined or self._clips_beyond_fp16(layer, tainted)
        else:
            counted = name != "QUANTIZE" and any(t.dtype not in FLOATS for t in layer.outputs)
            sharp = name in ("RECIP", "SOFTSIGN", "LRN") or joined or counted
        if sharp or name in SATURATING or _is_extreme(layer):
            return [(t, sharp) for t in tainted if sharp or self._states[t] == State.MIXED]
        return []

    def _clips_beyond_fp16(self, layer: Layer, tainted: list[NetworkTensor]) -> bool:
        """Say whether an infinity may become a bound that the number behind it does not reach."""
        name, others = operation(layer), [t for t in layer.operands if t not in tainted]
        bounds = hull(self._intervals[tensor] for tensor in others or layer.outputs)
        held = hull(self._intervals[tensor] for tensor in tainted)
        return (name != "MAX" and min(bounds.hi, held.hi) > FP16_MAX) or (
            name != "MIN" and max(bounds.lo, held.lo) < -FP16_MAX
        )

    def _state_after(self, layer: Layer) -> State:
        name, own = operation(layer), State(layer in self._sources)
        if name == "RECURRENCE":  # its later values are yet to be traced
            return State.MIXED if self._sources else State.CLEAN
        operands = moved(layer) if layer.type in MOVES else layer.operands
        tainted = [tensor for tensor in operands if self._states.get(tensor)]
        worst = max((self._states[tensor] for tensor in tainted), default=own)
        if not tainted or layer.type in MOVES or name in ("NEG", "ABS", "LEAKY_RELU"):
            return worst
        if name in SATURATING or _is_extreme(layer):
            return State.CLEAN if self._is_bounded(layer) else worst
        others = [self._intervals[tensor] for tensor in operands if tensor not in tainted]
        shifted = name in ("SUM", "SUB") and others and others[0].peak < FP16_MAX / 2
        return worst if shifted else State.MIXED

    def _can_watch(self, tensor: NetworkTensor) -> bool:
        layer = self._flow.producer.get(tensor)
        return layer is None or self._flow.regions.innermost(layer) is None

    def _behind(self, tensors: Iterable[NetworkTensor]) -> list[Layer]:
        """Return the layers from which an overflow can reach `tensors`, in the network's order."""
        found, pending = set[Layer](), list(tensors)
        while pending:
            layer = self._flow.producer.get(pending.pop())
            if layer and layer not in found:
                found.add(layer)
                pending += [tensor for tensor in layer.operands if tensor.dtype in FLOATS]
        return [layer for layer in self._flow.layers if layer in found]


def _is_extreme(layer: Layer) -> bool:
    if layer.type == "POOLING":
        return layer.attrs["type"] != "AVERAGE"
    return layer.type == "REDUCE" and layer.attrs["op"] in ("MAX", "MIN")
