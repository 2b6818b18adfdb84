"""A saved program whose weights are tensors that the application can still change."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from paddle2trt.dropin.configs import with_tf32
from paddle2trt.dropin.hooks import OPTIONS
from paddle2trt.layers import write_log
from paddle2trt.layers.settling import CHANGED, Settling
from paddle2trt.layers.weights import Weights, is_on_host
from paddle2trt.tiering import log
from paddle2trt.tiering.dispatcher import Dispatcher, sharing_key
from paddle2trt.tiering.engine_store import EngineStore
from paddle2trt.tiering.options import jit_options
from paddle2trt.tiering.stats import NO_CALL, Stats
from paddle2trt_compiler.baseline.legacy_rewrites import lost_meaning
from paddle2trt_compiler.loader import tracing
from paddle2trt_compiler.loader.model import LoadedModel, SavedPart
from paddle2trt_compiler.loader.model_files import Snapshot, read_weights
from paddle2trt_compiler.loader.paddlex_config import Config
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.forks import PerProcessLock

RANGES = ("shapes", "values", "hot_shapes")

# Copies of one model share its engines.
_dispatchers: WeakValueDictionary[Any, Dispatcher] = WeakValueDictionary()


@dataclass(frozen=True)
class Graph:
    """A program as Paddle saves it. `translated` says whether Paddle runs it as PIR."""

    path: Path
    data: bytes
    is_legacy: bool
    translated: bool


@dataclass(frozen=True)
class _Version:
    """One set of weights, with its dispatcher or with the reason why it has none."""

    weights: Weights
    dispatcher: Dispatcher | str


class LiveModel:
    """Its engines are built from the weights as they are, and answer only while they stay so."""

    def __init__(self, graph: Graph, input_names: Sequence[str]) -> None:
        write_log.start()
        self.graph, self.input_names = graph, list(input_names)
        self._given = OPTIONS | _own_ranges(input_names)
        self.stats = _stats_of(str(graph.path), jit_options(self._given).precision)
        self._version: _Version | None = None
        self._changed: Weights | None = None  # newer weights, which have not settled
        self._settling, self._lock = Settling(), PerProcessLock()

    @property
    def dispatcher(self) -> Dispatcher | None:
        found = self._version.dispatcher if self._version else None
        return found if isinstance(found, Dispatcher) else None

    def leave(self, reason: str, on_paddle: Callable[[], Any]) -> Any:
        """Have Paddle answer a call that no engine could."""
        self.stats.update(reason=reason)
        results = on_paddle()
        self.stats.count("paddle")
        return results

    def run(
        self,
        weights: Mapping[str, Any],
        feeds: Mapping[str, Array],
        on_paddle: Callable[[], Any],
        as_results: Callable[[list[Array]], Any],
        as_outputs: Callable[[Any], Sequence[Array]],
    ) -> Any:
        """Return `as_results` of an engine's outputs, or else what `on_paddle` returns.

        `as_outputs` is the reverse of `as_results`.
        """
        with self._lock():
            dispatcher = self._dispatcher_for(weights)
        if isinstance(dispatcher, str):
            return self.leave(dispatcher, on_paddle)
        if (outputs := dispatcher.on_engine(feeds)) is not None:
            return as_results(outputs)
        with dispatcher.on_paddle(feeds, lambda: as_outputs(results)):
            results = on_paddle()
        return results

    def _dispatcher_for(self, tensors: Mapping[str, Any]) -> Dispatcher | str:
        present = list(tensors.values())
        if self._version and self._version.weights.are(present):
            return self._version.dispatcher
        if not (self._changed and self._changed.are(present)):
            self._changed = Weights(present)
            self._settling.restart()
        if not self._settling.count_call():
            return CHANGED
        weights, self._changed = self._changed, None
        self._settling.note_new_engines()
        weights.seal()
        if before := self.dispatcher:
            before.builds.users.discard(self)
            self.stats.update(tier="paddle", ranges={}, engines=[])
        self._version = _Version(weights, self._start(tensors))
        return self._version.dispatcher if weights.are(present) else CHANGED

    def _start(self, tensors: Mapping[str, Any]) -> Dispatcher | str:
        try:
            on_gpu = not all(map(is_on_host, tensors.values()))
            source, options = self._source(tensors), jit_options(with_tf32(self._given, on_gpu))
            store = EngineStore(source, options)
            key = sharing_key(source, options, store)
            dispatcher = _dispatchers.get(key) or Dispatcher(source, options, store, self.stats)
        except Exception as error:
            self.stats.warn(reason := f"it stays on Paddle: {log.explain(error)}")
            return reason
        dispatcher.builds.users.add(self)
        _dispatchers[key] = dispatcher
        return dispatcher

    def _source(self, tensors: Mapping[str, Any]) -> LoadedModel:
        graph, title = self.graph, str(self.graph.path)
        if graph.is_legacy and (why := lost_meaning(graph.data, graph.translated)):
            raise Error(why)
        with tempfile.TemporaryDirectory() as folder:
            file = tracing.save_weights(tensors, Path(folder))
            weights = {"": read_weights(file)} if tensors else {}
        files = Snapshot(".pdmodel" if graph.is_legacy else ".json", graph.data, weights)
        beside = (graph.path.with_suffix(".yml"), graph.path.with_name("inference.yml"))
        config = next(map(Config, filter(Path.is_file, beside)), None)
        return LoadedModel(title, [SavedPart(files, title)], config=config)


def _own_ranges(names: Sequence[str]) -> dict[str, Any]:
    """The options are for all the models of an application."""
    given = {option: OPTIONS[option] for option in RANGES if OPTIONS.get(option)}
    return {o: {k: v for k, v in one.items() if k in names} or None for o, one in given.items()}


@functools.cache
def _stats_of(title: str, precision: str) -> Stats:
    """They outlast a model, which an application may load again for every request."""
    stats = Stats(title, precision)
    stats.update(reason=NO_CALL)
    return stats
