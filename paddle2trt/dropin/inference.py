"""`create_predictor` and `PredictorPool`."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from paddle2trt.dropin import configs, releases, run_modes, saved_programs, shape_files, sources
from paddle2trt.dropin.hooks import OPTIONS, STOOD_IN
from paddle2trt.dropin.predictors import Predictor
from paddle2trt.dropin.unseen import DECORATOR
from paddle2trt.tiering import log
from paddle2trt.tiering.dispatcher import Dispatcher, sharing_key
from paddle2trt.tiering.engine_store import EngineStore
from paddle2trt.tiering.options import jit_options
from paddle2trt.tiering.pool.forkserver import SERVER
from paddle2trt.tiering.stats import Stats
from paddle2trt_compiler.loader.model import LoadedModel
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.forks import PerProcessLock

# Predictors of one model share its engines, and its stats outlast them.
_dispatchers: WeakValueDictionary[Any, Dispatcher] = WeakValueDictionary()
_stats: dict[Any, Stats] = {}
_lock = PerProcessLock()


def patch(paddle: ModuleType) -> None:
    configs.patch(paddle.inference.Config)
    paddle.inference.create_predictor = create_predictor
    paddle.inference.PredictorPool = PredictorPool
    if decorator := sys.modules.get(DECORATOR):  # which imported it by name
        vars(decorator)["create_predictor"] = create_predictor
    for name in STOOD_IN:
        sys.modules.pop(name, None)
    if releases.has_pir():
        importlib.import_module(STOOD_IN[0])
    saved_programs.patch(paddle)
    SERVER.prepare()  # Paddle's import runs programs too, so one more SIGCHLD is no surprise here


def create_predictor(config: Any) -> Any:
    wrap, native = _created(config, pir.native().create_predictor, lambda made: made)
    return wrap(native)


class PredictorPool:
    def __init__(self, config: Any, size: int) -> None:
        wrap, self._pool = _created(
            config,
            lambda one: pir.native().PredictorPool(one, size),
            lambda pool: releases.retrieve(pool, 0),
        )
        self._predictors = [wrap(releases.retrieve(self._pool, i), self._pool) for i in range(size)]

    def retrieve(self, index: int) -> Any:
        releases.retrieve(self._pool, index)  # which refuses a wrong index
        return self._predictors[index]

    retrive = retrieve  # as Paddle 2 spells it


def _created(
    config: Any, create: Callable[[Any], Any], first: Callable[[Any], Any]
) -> tuple[Callable[..., Any], Any]:
    """Return a function that backs a predictor with engines, and what Paddle makes of `config`."""
    configs.make_runnable(config)
    stamps, asked = sources.stamps(config), run_modes.take_requested()
    native = create(config)
    title = sources.title_of(config)
    try:
        source, saved = sources.read(config)
        if stamps != sources.stamps(config):
            raise Error("its files changed while they were read")
        sources.check_meaning(source, config)
        requested = asked | configs.options_of(config, saved)
        dispatcher = _dispatcher_for(source, config, requested, first(native).get_input_names())
    except Exception as error:
        stats = _stats.setdefault(title, Stats(title, "fp32"))
        stats.update(reason=f"it stays on Paddle: {log.explain(error)}")
        stats.warn(stats.to_dict()["reason"])
        return _unwrapped, native
    gpu = config.gpu_device_id() if config.use_gpu() else None
    return functools.partial(
        Predictor, dispatcher, gpu, config.shape_range_info_collected()
    ), native


def _unwrapped(native: Any, owner: Any = None) -> Any:
    return native


def _dispatcher_for(
    source: LoadedModel, config: Any, requested: dict[str, Any], names: list[str]
) -> Dispatcher:
    chosen = requested | OPTIONS
    # Ranges may name inner tensors, or another model's inputs.
    for option in ("shapes", "values", "hot_shapes"):
        chosen[option] = {k: v for k, v in (chosen.get(option) or {}).items() if k in names} or None
    if asks_int8 := chosen.get("precision") == "int8" and "precision" not in OPTIONS:
        chosen["precision"] = "fp16"
    chosen = configs.with_tf32(chosen, config.use_gpu())
    options = jit_options({name: value for name, value in chosen.items() if value != []})
    store = EngineStore(source, options)
    # Like learned ranges, these are no part of the key. So the start that finds the file uses the
    # engines of the start that collected it.
    if tuned := {k: v for k, v in shape_files.tuned_ranges(config).items() if k in names}:
        options = replace(options, shapes=tuned | dict(options.shapes or {}))
    key = sharing_key(source, options, store)
    with _lock():
        stats = _stats.setdefault(key, Stats(source.title, options.precision))
        dispatcher = _dispatchers[key] = _dispatchers.get(key) or Dispatcher(
            source, options, store, stats
        )
    if asks_int8:
        stats.warn("it asks for INT8, and gets fp16 unless it is run with --precision int8")
    return dispatcher
