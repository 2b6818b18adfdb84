"""One trace of a Layer, with its engines and the shapes at which it has matched eager mode."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from paddle2trt.layers import structures
from paddle2trt.layers.draws import Draws, Replay
from paddle2trt.layers.structures import Structure
from paddle2trt.layers.tensors import tensor_at
from paddle2trt.tiering.dispatcher import Dispatcher
from paddle2trt.tiering.engine_store import EngineStore
from paddle2trt.tiering.stats import Stats
from paddle2trt.tiering.tracing_guard import COMPARED_CALLS
from paddle2trt_compiler.baseline.checks import Check, describe
from paddle2trt_compiler.baseline.comparison import compare
from paddle2trt_compiler.baseline.compose import program_of
from paddle2trt_compiler.baseline.perturbation import PRECISIONS
from paddle2trt_compiler.baseline.synthetic import is_blank
from paddle2trt_compiler.loader.layer_copies import copy_layer
from paddle2trt_compiler.loader.load import LoadOptions, load_model
from paddle2trt_compiler.loader.static_mode import default_program_to_itself
from paddle2trt_compiler.options import Options
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir

Shapes = tuple[tuple[int | None, ...], ...]  # of each input, with None for any size
MAX_APPROVED = 1 << 16


def input_names(count: int) -> list[str]:
    return [f"input_{index}" for index in range(count)]


def shapes_of(feeds: Mapping[str, Array]) -> Shapes:
    return tuple(data.shape for data in feeds.values())


@dataclass(frozen=True)
class EagerCall:
    """A call, and what the Layer made of it in eager mode."""

    arguments: Structure
    dtypes: Sequence[Any]
    feeds: Mapping[str, Array]
    results: Structure
    outputs: Sequence[Array]
    places: Sequence[Any]
    draws: Draws


class Trace:
    """Python code can branch on a size, or keep it. So each shape is compared before it is served.

    Making one raises an error if the Layer cannot be traced, or if the trace differs on `call`.
    """

    def __init__(
        self, layer: Any, call: EagerCall, shapes: Shapes, options: Options, stats: Stats
    ) -> None:
        self.shapes, self._results, self._places = shapes, call.results, call.places
        self._approved: set[tuple[Shapes, bool]] = set()  # and whether only on a blank call
        self._comparisons = 0
        spec, caller = pir.paddle().static.InputSpec, _caller_class()()
        specs = [spec(*one) for one in zip(map(list, shapes), call.dtypes, call.feeds, strict=True)]
        caller.prepare(copy_layer(layer), call)
        with default_program_to_itself():
            loaded = load_model(caller, LoadOptions(input_spec=[specs]), as_files=True)
        signatures = [part.layer for part in loaded.saved_parts if part.layer]
        if any(one.seeds for one in signatures):
            raise Error("its forward calls paddle.seed, which an engine would not do")
        self._is_random = any(one.random for one in signatures)
        self._source = replace(loaded.without_layers(), title=type(layer).__name__)
        self._compare_program(call)
        self._approve(call)
        self.dispatcher = Dispatcher(
            self._source, options, EngineStore(self._source, options), stats
        )
        self.dispatcher.builds.users.add(self)

    def fits(self, shapes: Shapes) -> bool:
        pairs = zip(self.shapes, shapes, strict=True)
        return all(n in (None, m) for ours, one in pairs for n, m in zip(ours, one, strict=True))

    def is_approved(self, feeds: Mapping[str, Array]) -> bool:
        shapes, approved = shapes_of(feeds), self._approved
        if self._comparisons < COMPARED_CALLS:
            return False
        return (shapes, False) in approved or ((shapes, True) in approved and is_blank(feeds))

    def answer(self, feeds: Mapping[str, Array]) -> list[Any] | None:
        """Return an engine's results as the only item of a list, if one covers the call."""
        if (outputs := self.dispatcher.on_engine(feeds)) is None:
            return None
        return [structures.join(self._results, list(map(tensor_at, outputs, self._places)))]

    def answer_again(self, call: EagerCall) -> list[Any] | None:
        """It is `answer` for a call that has run eagerly, and has drawn its random numbers."""
        with call.draws.again() if self._is_random else contextlib.nullcontext():
            return self.answer(call.feeds)

    def compare(self, call: EagerCall) -> bool:
        """Say whether an engine may answer the call. Raise an error if the trace is wrong on it."""
        if call.results != self._results:
            raise Error(f"at {describe(call.feeds)}, it returns other Python values than its trace")
        if not self.dispatcher.covers(call.feeds):
            return False
        outputs = None if self._is_random else self.dispatcher.try_engines(call.feeds)
        tolerance = PRECISIONS[self.dispatcher.options.precision.replace("int8", "fp16")].tolerance
        differences = map(compare, outputs or (), call.outputs)
        if not outputs or any(one.worst_error > tolerance for one in differences):
            self._compare_program(call)  # which tells rounding from a wrong trace
        self._approve(call)
        return True

    def _approve(self, call: EagerCall) -> None:
        if len(self._approved) >= MAX_APPROVED:
            self._approved.clear()
        self._approved.add((shapes_of(call.feeds), is_blank(call.feeds)))
        self._comparisons += 1

    @default_program_to_itself()
    def _compare_program(self, call: EagerCall) -> None:
        (part,) = self._source.saved_parts
        # On a GPU, Paddle's convolutions have the digits of fp16 by default.
        exact = all(place.is_cpu_place() for place in call.places)
        halves = any(data.dtype.itemsize == 2 for data in call.outputs)
        precision = PRECISIONS["fp32" if exact and not halves else "fp16"]
        names = [f"result_{index}" for index in range(len(call.outputs))]
        program = Replay(program_of(part), call.draws) if self._is_random else program_of(part)
        check = Check(program, [[call.feeds]], precision, may_draw=False)
        outcome = check.apply(lambda _: call.outputs, names)
        if outcome.fault:
            raise Error(f"its trace differs from eager mode at {describe(call.feeds)}")
        if outcome.notes and not outcome.compared:
            raise Error(f"its trace cannot be compared with eager mode: {outcome.notes[0]}")


@functools.cache
def _caller_class() -> Any:
    paddle = pir.paddle()

    class Caller(paddle.nn.Layer):  # type: ignore[misc, name-defined]
        """A Layer from a list of tensors to a list of tensors, which is what Paddle can save."""

        def prepare(self, layer: Any, call: EagerCall) -> None:
            self.layer, self.call = layer, call

        def forward(self, tensors: Any) -> Any:
            args, kwargs = self.arguments(tensors)
            return self.outputs(self.layer.forward(*args, **kwargs))

        @paddle.jit.not_to_static  # type: ignore[untyped-decorator]
        def arguments(self, tensors: Any) -> Any:
            return structures.join(self.call.arguments, tensors)

        @paddle.jit.not_to_static  # type: ignore[untyped-decorator]
        def outputs(self, results: Any) -> Any:
            structure, tensors = structures.split(results, merge=False)
            if structure != self.call.results:
                raise ValueError("it returns Python values that depend on tensors, or that vary")
            return tensors

    return Caller
