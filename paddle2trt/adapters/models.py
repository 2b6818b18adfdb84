"""A library's model with an adapter's processing before and after it."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from paddle2trt.adapters.declaration import UnsupportedError
from paddle2trt.adapters.matches import Matches
from paddle2trt.adapters.recording import RECORDING, MismatchError, Recording, Run, watch
from paddle2trt.tiering import log
from paddle2trt.tiering.dispatcher import Dispatcher
from paddle2trt.tiering.engine_store import EngineStore
from paddle2trt.tiering.predictors import PartPredictor
from paddle2trt_compiler.baseline.compose import chained
from paddle2trt_compiler.baseline.models import BaselineModel
from paddle2trt_compiler.baseline.perturbation import Perturbation
from paddle2trt_compiler.loader.load import LoadOptions, load_model
from paddle2trt_compiler.loader.model import LoadedModel
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.forks import PerProcessLock

Shape = tuple[int | None, ...]
Inputs = Mapping[str, tuple[str, Shape]]
UNPROVEN = "it has yet to match the original on a real call of this kind"
MAX_FORMS = 8  # of one model, since each has engines of its own


class NotReadyError(Error):
    """An adapter will answer such calls later."""


class Use(NamedTuple):
    model: ExtendedModel
    feeds: Mapping[str, Array]
    outputs: list[Array]  # only of a replay


@dataclass
class Attempt:
    """One call of an adapter. With a `replay`, its models answer from that, and not on engines."""

    claim: str
    replay: Recording | None = None
    is_ahead: bool = False  # whether it runs in the pool, while the application's thread goes on
    used: list[Use] = field(default_factory=list)
    # The models that the original ran through other adapted functions, which learn those calls.
    delegated: set[ExtendedModel] = field(default_factory=set)
    missed: list[Use] = field(default_factory=list)  # which no engine covers


ATTEMPT: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


class ExtendedModel:
    """What `extend` returns. Several threads may run it at once."""

    def __init__(
        self, plain: Dispatcher, source: LoadedModel, shapes: Mapping[str, Any] | None
    ) -> None:
        options = replace(
            plain.options, shapes=shapes, values=None, hot_shapes=None, ranges_from_file=True
        )
        store = EngineStore(source, options)
        plain.store.link(store)
        self.dispatcher = Dispatcher(source, options, store, plain.stats, counts_paddle=False)
        self.dispatcher.builds.users.add(plain)
        self.matches, self.refusal = Matches(store), ""
        self._plain_digest = plain.source.digest

    @functools.cached_property
    def _replayed(self) -> BaselineModel:
        """`before` and `after` on Paddle, around the model's recorded runs."""
        source = self.dispatcher.source
        before, _, *after = source.saved_parts
        parts = [PartPredictor(before), _Recorded(self._plain_digest), *map(PartPredictor, after)]
        return chained(parts, source.connections)

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        """Return the outputs of `after`. The feeds must stay unchanged until the adapter returns.

        If this cannot be answered yet, an exception hands the call to the original.
        """
        attempt = ATTEMPT.get()
        if attempt is None:
            raise Error("an extended model runs only inside a function that an adapter replaces")
        if self.refusal:
            raise UnsupportedError(self.refusal)
        attempt.used.append(use := Use(self, feeds, []))
        digest = self.dispatcher.source.digest
        if attempt.replay is None:
            outputs = self._on_engine(attempt, use)
        elif found := attempt.replay.find(digest, feeds):
            outputs = found
            attempt.delegated.add(self)
        else:
            outputs = self._replayed.run(feeds)
            use.outputs.extend(data.copy() for data in outputs)
        if (outer := RECORDING.get()) and outer.keeps:  # this is part of another's original
            outer.runs.append(Run(digest, feeds, [data.copy() for data in outputs]))
        return outputs

    def _on_engine(self, attempt: Attempt, use: Use) -> list[Array]:
        is_proven = self.matches.count(attempt.claim) > 0
        if is_proven and (outputs := self.dispatcher.on_engine(use.feeds)) is not None:
            return outputs
        title = self.dispatcher.source.title
        if not self.dispatcher.may_cover(use.feeds):
            raise UnsupportedError(f"{title}: {self.dispatcher.stats.to_dict()['reason']}")
        if not is_proven:
            raise NotReadyError(UNPROVEN)
        attempt.missed.append(use)
        lack = "none covers the call" if self.dispatcher.engines.loaded else "none is built yet"
        raise NotReadyError(f"it waits for an engine of {title}: {lack}")


@contextlib.contextmanager
def learning(use: Use) -> Iterator[None]:
    """Ask for an engine for a call that the original answers in the body, or has answered."""
    dispatcher = use.model.dispatcher
    dispatcher.begin()
    with dispatcher.on_paddle(use.feeds, (lambda: use.outputs) if use.outputs else None):
        yield


class _Recorded(BaselineModel):
    """The library's model, as it ran for the original."""

    def __init__(self, digest: str) -> None:
        self._digest = digest

    def run(
        self, feeds: Mapping[str, Array], perturbation: Perturbation | None = None
    ) -> list[Array]:
        attempt = ATTEMPT.get()
        outputs = attempt.replay.find(self._digest, feeds) if attempt and attempt.replay else None
        if outputs is None:
            shapes = ", ".join(f"{name}={list(data.shape)}" for name, data in feeds.items())
            raise MismatchError(f"it gives the model inputs that the original did not: {shapes}")
        return outputs


_forms: WeakKeyDictionary[Dispatcher, dict[Any, ExtendedModel | str]] = WeakKeyDictionary()
_shapes: WeakKeyDictionary[Dispatcher, dict[str, Shape]] = WeakKeyDictionary()
_lock = PerProcessLock()


def extend(
    predictor: Any,
    inputs: Inputs,
    before: Callable[..., Any],
    after: Callable[..., Any] | None = None,
    shapes: Mapping[str, Sequence[Sequence[int]]] | None = None,
) -> ExtendedModel:
    """Return the model of a `paddle.inference` predictor, between two Paddle functions.

    `inputs` gives the dtype and shape of each argument of `before`, and `shapes` is where their
    ranges start. Equal functions get the same model, so an adapter can ask in every call.
    """
    plain = _dispatcher_of(predictor)
    key = before, after, *inputs.items()
    if (model := _forms.get(plain, {}).get(key)) is None:
        with _loading():
            forms = _forms.setdefault(plain, {})
            if key not in forms and len(forms) >= MAX_FORMS:
                raise UnsupportedError(f"it has extended one model in {MAX_FORMS} ways already")
            if key not in forms:
                try:
                    source = _joined(plain, inputs, before, after)
                    forms[key] = ExtendedModel(plain, source, shapes)
                    watch(plain)
                except Exception as error:
                    forms[key] = f"its model cannot be extended: {log.explain(error)}"
            model = forms[key]
    if isinstance(model, str):
        raise UnsupportedError(model)
    return model


def input_shapes(predictor: Any) -> Mapping[str, Shape]:
    """Return the shape that the model declares for each input, with None where a size may vary."""
    plain = _dispatcher_of(predictor)
    if plain not in _shapes:
        with _loading():
            inputs = plain.source.parts[0].interface().inputs
        _shapes[plain] = {
            one.name: tuple(None if size < 0 else size for size in one.shape or ())
            for one in inputs
        }
    return _shapes[plain]


def _loading() -> threading.Lock:
    """Tracing changes Paddle's global state, so it must not overlap with the caller's own code."""
    if (attempt := ATTEMPT.get()) and attempt.is_ahead:
        raise NotReadyError("its processing has yet to be traced")
    return _lock()


def _dispatcher_of(predictor: Any) -> Dispatcher:
    dispatcher = getattr(predictor, "dispatcher", None)  # which Paddle's own predictor lacks
    if not isinstance(dispatcher, Dispatcher):
        raise UnsupportedError("its predictor stays on Paddle")
    return dispatcher


def _joined(plain: Dispatcher, inputs: Inputs, before: Any, after: Any) -> LoadedModel:
    if plain.options.calibration is not None:
        raise Error("calibration= is for the inputs of the library's own model")
    spec = pir.paddle().static.InputSpec
    specs = [spec(list(shape), dtype, name) for name, (dtype, shape) in inputs.items()]
    source = load_model(plain.source, LoadOptions(input_spec=specs, before=before, after=after))
    return source.without_layers()


def all_models() -> list[ExtendedModel]:
    forms = [model for some in list(_forms.values()) for model in list(some.values())]
    return [model for model in forms if isinstance(model, ExtendedModel)]
