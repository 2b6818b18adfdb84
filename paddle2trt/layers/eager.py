"""Sending each call of an eager Layer to an engine or to its own `forward`."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from paddle2trt.layers import draws, structures, tensors, write_log
from paddle2trt.layers.effects import Effects
from paddle2trt.layers.settling import CHANGED, Settling
from paddle2trt.layers.state import State
from paddle2trt.layers.structures import Structure
from paddle2trt.layers.traces import EagerCall, Trace, input_names, shapes_of
from paddle2trt.layers.variants import Variants
from paddle2trt.tiering import log
from paddle2trt.tiering.stats import NO_CALL, Stats
from paddle2trt_compiler.options import Options
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.fallback.executor import to_numpy
from paddle2trt_runtime.forks import PerProcessLock

STATEFUL = "its forward changes a weight, an attribute or a global, which an engine would not do"
WRITES = "its forward writes into an argument"
BUSY = "it was being traced in another thread"
MAX_PENDING = 8

_tracing = PerProcessLock()  # Paddle traces one thing at a time


class Call(NamedTuple):
    """What is known of a call that an engine might answer."""

    key: Hashable
    given: Any  # the positional arguments and the keywords
    arguments: Structure
    inputs: Sequence[Any]
    feeds: Mapping[str, Array]
    state: State


class EagerDispatcher:
    def __init__(self, layer: Any, options: Options) -> None:
        write_log.start()
        self.layer, self._options = layer, options
        self.stats = Stats(type(layer).__name__, options.precision)
        self.stats.update(reason=NO_CALL)
        self._variants: Variants | None = None  # kept while the Layer differs, as it may go back
        self._state: State | None = None  # the latest
        self._settling, self._effects = Settling(), Effects()
        self._pending: dict[Hashable, tuple[Hashable, EagerCall]] = {}  # calls that `wait` traces

    def call(self, forward: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        def eagerly() -> Any:
            return forward(*args, **kwargs)

        try:
            call: Call | str = self._examine(args, kwargs)
        except Exception as error:
            call = log.explain(error)
        if isinstance(call, str):
            return self._count(eagerly(), call)
        variants = self._variants
        if variants is None or variants.state is not call.state:
            return self._run_and_learn(call, None, eagerly)
        trace = variants.trace_for(call.key, shapes_of(call.feeds))
        if trace is None and (refusal := variants.refusal(call.key)):
            return self._count(eagerly(), f"it stays on Paddle: {refusal}")
        if trace is None or not trace.is_approved(call.feeds):
            return self._run_and_learn(call, trace, eagerly)
        if answer := trace.answer(call.feeds):
            return answer[0]
        with trace.dispatcher.on_paddle(call.feeds, lambda: _outputs(results)):
            results = eagerly()
        return results

    def wait(self, timeout: float | None) -> bool:
        """Whoever waits takes the present weights as settled."""
        deadline = None if timeout is None else time.monotonic() + timeout
        with _tracing():
            state, pending, self._pending = self._state, self._pending, {}
            for key, eager in pending.values() if state and state.is_current() else ():
                if state and (trace := self._trace(state, key, eager)):
                    trace.dispatcher.recall(eager.feeds, eager.outputs)
        for trace in self._variants.traces if self._variants else ():
            left = None if deadline is None else max(deadline - time.monotonic(), 0)
            if not trace.dispatcher.wait(left):
                return False
        return True

    def _examine(self, args: Any, kwargs: dict[str, Any]) -> Call:
        """Raise an error that says why, if no engine could answer."""
        if self.layer.training:
            raise Error(tensors.TRAINING)
        try:
            arguments, inputs = structures.split((args, kwargs))
        except Error as error:
            raise Error(f"a call had {error}") from None
        if obstacle := tensors.obstacle_in_call(inputs):
            raise Error(obstacle)
        state = self._present_state()
        if state.obstacle or tensors.needs_gradients(state.weights.tensors):
            raise Error(state.obstacle or tensors.GRADIENTS)
        kinds = tuple((one.dtype, one.ndim, str(one.place)) for one in inputs)
        feeds = tensors.feeds_of(input_names(len(inputs)), inputs)
        key = arguments, kinds, pir.paddle().get_default_dtype()
        return Call(key, (args, kwargs), arguments, inputs, feeds, state)

    def _present_state(self) -> State:
        traced, latest = self._variants and self._variants.state, self._state
        if traced and traced.is_current():
            return traced
        if latest and latest is not traced and latest.is_current():
            return latest
        self._state, self._pending = (state := State(self.layer)), {}
        self._settling.restart()
        return state

    def _run_and_learn(self, call: Call, trace: Trace | None, eagerly: Callable[[], Any]) -> Any:
        """Answer a call that no trace has been approved for, and trace it or compare it."""
        versions = [one.inplace_version for one in call.inputs]
        decides = trace is not None and trace.dispatcher.covers(call.feeds)
        (results, effect), drawn = draws.record(
            lambda: self._effects.run(eagerly, call.key, call.state.generators, afresh=decides)
        )
        if not call.state.is_current():
            return self._count(results, STATEFUL)
        try:
            if effect := effect or _write_into_arguments(call, versions):
                raise Error(f"{effect}, which an engine would not do")
            eager = _record(call, results, drawn)
            if trace is None:
                trace, reason = self._trace_if_due(call, eager)
                if trace is None:
                    return self._count(results, reason)
            elif not trace.compare(eager):
                return _left_to_paddle(trace, eager, results)
            answer = trace.answer_again(eager)
        except Exception as error:
            if self._variants and self._variants.state is call.state:
                self._variants.drop(call.key, trace, error)
            return self._count(results, f"it stays on Paddle: {log.explain(error)}")
        return answer[0] if answer else _left_to_paddle(trace, eager, results)

    def _trace_if_due(self, call: Call, eager: EagerCall) -> tuple[Trace | None, str | None]:
        """Return a trace for the call, or why there is none."""
        known = self._variants is not None and self._variants.state is call.state
        settled, lock = known or self._settling.count_call(), _tracing()
        if not (settled and lock.acquire(blocking=False)):
            if len(self._pending) < MAX_PENDING:
                self._pending[call.key, shapes_of(call.feeds)] = call.key, eager
                self._state = call.state
            return None, BUSY if settled else CHANGED
        try:
            trace = self._trace(call.state, call.key, eager)
            refusal = self._variants and self._variants.refusal(call.key)
            return trace, f"it stays on Paddle: {refusal}"
        finally:
            lock.release()

    def _trace(self, state: State, key: Hashable, eager: EagerCall) -> Trace | None:
        if self._variants is None or self._variants.state is not state:
            self._variants = Variants(self.layer, state, self._options, self.stats)
            self._settling.note_new_engines()
            self.stats.update(tier="paddle", ranges={}, engines=[])
        variants = self._variants
        trace = variants.trace_for(key, shapes_of(eager.feeds)) or variants.add(key, eager)
        if trace is None:
            self.stats.update(reason=f"it stays on Paddle: {variants.refusal(key)}")
        elif not state.is_current():  # so the trace may have some weights of each state
            variants.drop(key, trace, Error("it changed while it was traced"))
            return None
        return trace

    def _count(self, results: Any, reason: str | None) -> Any:
        self.stats.count("paddle")
        if reason:
            self.stats.update(reason=reason)
        return results


def _left_to_paddle(trace: Trace, eager: EagerCall, results: Any) -> Any:
    with trace.dispatcher.on_paddle(eager.feeds, lambda: eager.outputs):
        return results


def _outputs(results: Any) -> list[Array]:
    return list(map(to_numpy, structures.split(results, merge=False)[1]))


def _write_into_arguments(call: Call, versions: list[int]) -> str | None:
    """It may be into a tensor, or into a container, as with a cache of keys and values."""
    try:
        arguments, inputs = structures.split(call.given)
    except Error:
        return WRITES
    is_same = arguments == call.arguments and all(map(operator.is_, inputs, call.inputs))
    return None if is_same and versions == [one.inplace_version for one in inputs] else WRITES


def _record(call: Call, results: Any, drawn: draws.Draws) -> EagerCall:
    try:
        structure, outputs = structures.split(results, merge=False)
    except Error as error:
        raise Error(f"it returns {error}") from None
    dtypes, places = [one.dtype for one in call.inputs], [one.place for one in outputs]
    arrays = list(map(to_numpy, outputs))
    return EagerCall(call.arguments, dtypes, call.feeds, structure, arrays, places, drawn)
