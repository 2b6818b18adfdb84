"""The programs of `paddle.static.load_inference_model`, when an `Executor` runs them."""

from __future__ import annotations

import functools
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from paddle2trt.dropin import unseen
from paddle2trt.dropin.live_models import Graph, LiveModel
from paddle2trt.dropin.sources import BUFFERED
from paddle2trt.layers import tensors, write_log
from paddle2trt.tiering import log
from paddle2trt_compiler import baseline
from paddle2trt_compiler.loader import programs
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.fallback.executor import to_tensor

LOD = "an output has a LoD, which engines do not give"
LOD_UNKNOWN = "Paddle answers until it has shown that no output has a LoD"
OURS = ("paddle2trt", "paddle.static.")  # these run programs to check, save or load a model
MAX_SCOPES = 8  # of one program
WORD = re.compile(r'[^\s",:()\[\]{}]+')

_loaded: WeakKeyDictionary[Any, LoadedProgram] = WeakKeyDictionary()


def patch(paddle: ModuleType) -> None:
    static = paddle.static
    if not hasattr(static.Executor.run, "has_engines"):
        load = _registering(static.load_inference_model)
        static.load_inference_model = static.io.load_inference_model = load
        static.Executor.run = _dispatching(static.Executor.run)


def model_of(program: Any, scope: Any) -> LiveModel:
    return _loaded[program].model_in(scope)


class LoadedProgram:
    """What a program was when it was loaded. Each scope has weights, and so engines, of its own."""

    def __init__(self, graph: Graph, program: Any, feeds: list[str], fetches: list[Any]) -> None:
        self.text, self.feed_names, self._fetches = _text(program), list(feeds), list(fetches)
        self.weight_names, self._is_pir = _weight_names(program), _is_pir(program)
        if self._is_pir:
            ops = (op for op in program.global_block().ops if op.name() == "pd_op.fetch")
            self._fetch_names = [op.attrs()["name"] for op in ops]
        else:
            self._fetch_names = [variable.name for variable in fetches]
            self._fetches = []  # which would keep the program alive
        # Only the ops of an old file make a LoD. None stands for not known yet.
        self.has_lod = None if graph.is_legacy else False
        self.first = LiveModel(graph, feeds)
        self._models: dict[int, LiveModel] = {}

    def model_in(self, scope: Any) -> LiveModel:
        address, first = scope.raw_address(), self.first
        if address not in self._models:
            if len(self._models) >= MAX_SCOPES:
                raise Error(f"it has run in over {MAX_SCOPES} scopes")
            model = LiveModel(first.graph, self.feed_names) if self._models else first
            self._models.setdefault(address, model)
        return self._models[address]

    def columns(self, fetch_list: Any) -> list[int]:
        """Return which saved outputs Paddle gives for a `fetch_list`.

        A loaded program keeps its own fetch ops. So a PIR program gives all its outputs in their
        saved order, and in an old program `fetch_list` replaces only the first ones.
        """
        wanted = [] if fetch_list is None else fetch_list
        asked = list(map(self._column, wanted if isinstance(wanted, list | tuple) else [wanted]))
        saved = list(range(len(self._fetch_names)))
        return saved if self._is_pir else asked + saved[len(asked) :]

    def note_lod(self, columns: list[int], results: list[Any]) -> None:
        if any(tensor.lod() for tensor in results):
            self.has_lod = True
        elif self.has_lod is None and len(set(columns)) == len(self._fetch_names):
            self.has_lod = False

    def outputs_among(self, columns: list[int], results: list[Any]) -> list[Array]:
        """Return the saved outputs, or raise an error if Paddle has not given them all."""
        found = (results[columns.index(column)] for column in range(len(self._fetch_names)))
        return list(map(np.copy, map(tensors.as_array, found)))

    def _column(self, item: Any) -> int:
        paddle = pir.paddle()
        if isinstance(item, paddle.pir.Value):
            matches = [item.is_same(value) for value in self._fetches]
        else:
            is_variable = isinstance(item, paddle.base.framework.Variable) and not self._is_pir
            name = item.name if is_variable else item
            matches = [isinstance(name, str) and name == one for one in self._fetch_names]
        if not any(matches):
            raise Error("a call fetched something other than the saved outputs")
        return matches.index(True)


def _registering(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def registering(path_prefix: Any, executor: Any, **files: Any) -> Any:
        is_legacy = not pir.paddle().framework.in_pir_mode()
        program, feeds, fetches = result = load(path_prefix, executor, **files)
        if sys._getframe(1).f_globals.get("__package__") == baseline.__name__:  # noqa: SLF001
            return result  # our own check, which must run on Paddle
        try:
            graph = _graph(path_prefix, bool(files), program, is_legacy)
            _loaded[program] = LoadedProgram(graph, program, feeds, fetches)
        except Exception as error:
            log.warn(f"{path_prefix or BUFFERED} stays on Paddle: {log.explain(error)}")
        return result

    return registering


def _graph(prefix: Any, names_files: bool, program: Any, is_legacy: bool) -> Graph:
    """The usual file is taken as it is, so that a predictor of it has the same engines."""
    translated = _is_pir(program)
    if prefix is not None and not names_files:
        path = Path(os.path.normpath(prefix) + (".pdmodel" if is_legacy else ".json"))
        return Graph(path, path.read_bytes(), is_legacy, translated)
    path = Path(os.path.abspath(prefix) if prefix else BUFFERED)
    if translated:
        return Graph(path, json.dumps(programs.document_of(program)).encode(), False, True)
    return Graph(path, program.desc.serialize_to_string(), True, False)


def _dispatching(run: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(run)

    @functools.wraps(run)
    def dispatching(*args: Any, **kwargs: Any) -> Any:
        on_paddle = functools.partial(run, *args, **kwargs)
        call, static = signature.bind(*args, **kwargs).arguments, pir.paddle().static
        program, scope = call.get("program"), call.get("scope") or static.global_scope()
        program = static.default_main_program() if program is None else program
        inner = getattr(program, "_program", program)  # of a CompiledProgram
        loaded = _loaded.get(inner) if _is_program(inner) else None
        caller = str(sys._getframe(1).f_globals.get("__name__"))  # noqa: SLF001
        if loaded is None and call.get("fetch_list") is not None and not caller.startswith(OURS):
            unseen.note_program()
        if not _loaded:
            return on_paddle()

        def writing() -> Any:
            try:
                return on_paddle()
            finally:
                _note_writes(inner, scope)

        if loaded is None:
            return writing()
        model, reason = loaded.first, None
        try:
            model = loaded.model_in(scope)
            if inner is not program:
                raise Error("it was run as a CompiledProgram")
            if _text(program) != loaded.text:
                raise Error("the application has changed the program since it was loaded")
            weights, feeds = _examine(loaded, call, scope)
            columns = loaded.columns(call.get("fetch_list"))
        except Exception as error:
            reason = log.explain(error)
        if reason:
            return model.leave(reason, writing)
        as_numpy = call.get("return_numpy", True)
        if not as_numpy and loaded.has_lod is not False:
            results = model.leave(LOD if loaded.has_lod else LOD_UNKNOWN, on_paddle)
            loaded.note_lod(columns, results)
            return results
        as_results = functools.partial(_as_results, columns, as_numpy)
        as_outputs = functools.partial(loaded.outputs_among, columns)
        return model.run(weights, feeds, on_paddle, as_results, as_outputs)

    dispatching.has_engines = True  # type: ignore[attr-defined]
    return dispatching


def _examine(
    loaded: LoadedProgram, call: Mapping[str, Any], scope: Any
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return a call's weights and feeds, or raise an error that says why no engine can take it."""
    if vars(call["self"])["_closed"] or call.get("use_prune"):
        raise Error("its Executor was closed, or was asked to prune it")
    feed = call.get("feed") or {}
    feed = feed[0] if isinstance(feed, list | tuple) and len(feed) == 1 else feed
    if not isinstance(feed, dict) or feed.keys() != set(loaded.feed_names):
        raise Error("a call did not feed exactly the saved inputs")
    feeds = {name: _as_array(feed[name]) for name in loaded.feed_names}
    weights = _tensors_in(scope, loaded.weight_names)
    if len(weights) < len(loaded.weight_names):
        raise Error("its scope lacks some of its parameters")
    return weights, feeds


def _as_results(columns: list[int], as_numpy: bool, outputs: list[Array]) -> list[Any]:
    if not as_numpy:
        return [to_tensor(outputs[column], pir.paddle().CPUPlace()) for column in columns]
    arrays = [tensors.as_paddle_stores(outputs[column]) for column in columns]
    return arrays if len(set(columns)) == len(columns) else list(map(np.copy, arrays))


def _as_array(data: Any) -> Array:
    is_tensor = isinstance(data, pir.native().DenseTensor) and not data.lod()
    if not (is_tensor or isinstance(data, np.ndarray)):
        raise Error("a call fed something other than a NumPy array or a tensor without a LoD")
    return tensors.as_array(data)


def _tensors_in(scope: Any, names: Iterable[str]) -> dict[str, Any]:
    variables = ((name, scope.find_var(name)) for name in names)
    found = ((name, variable.get_tensor()) for name, variable in variables if variable is not None)
    return {name: tensor for name, tensor in found if tensor._is_initialized()}


def _note_writes(program: Any, scope: Any) -> None:
    """Another program, such as one that trains, may write into the weights that it names."""
    if not _is_program(program):
        write_log.note(write_log.EVERYWHERE)
        return
    watched = {name for loaded in list(_loaded.values()) for name in loaded.weight_names}
    named = WORD.findall(str(program)) if _is_pir(program) else program.global_block().vars
    if written := _tensors_in(scope, watched.intersection(named)):
        write_log.note(*map(write_log.span_of, written.values()))


def _is_pir(program: Any) -> bool:
    return isinstance(program, pir.paddle().pir.Program)


def _is_program(program: Any) -> bool:
    return _is_pir(program) or isinstance(program, pir.paddle().base.framework.Program)


def _text(program: Any) -> str:
    """Return what Paddle's own cache tells programs apart by."""
    return str(program) if _is_pir(program) else program.desc.cached_hash_str()


def _weight_names(program: Any) -> list[str]:
    static = pir.paddle().static
    if not _is_pir(program):
        return [one.name for one in program.list_vars() if static.io.is_persistable(one)]
    parameters, others = static.pir_io.get_pir_parameters(program)
    return [value.name for value in (*parameters, *others) if value.persistable]
