"""What an application asks of a `Config`, which Paddle either forgets or refuses without a GPU."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from paddle2trt.dropin import onednn, trt_cache
from paddle2trt_compiler.loader import model_files
from paddle2trt_runtime.fallback import pir

OPTIONS_SUFFIX = ".paddle2trt"  # of the file that `convert` leaves beside a model
PRECISIONS = {"Float32": "fp32", "Half": "fp16", "Bfloat16": "bf16", "Int8": "int8"}
TF32_FLAG = "FLAGS_cudnn_allow_tf32"  # from Paddle 3.3.1


@dataclass
class RequestedOptions:
    options: dict[str, Any] = field(default_factory=dict)
    precision_mode: Any = None  # as given to `enable_tensorrt_engine`
    on_gpu: dict[str, Any] = field(default_factory=dict)  # the options of `enable_use_gpu`
    buffers: tuple[bytes, bytes] | None = None


_requested: WeakKeyDictionary[Any, RequestedOptions] = WeakKeyDictionary()


def requested_of(config: Any) -> RequestedOptions:
    return _requested.setdefault(config, RequestedOptions())


def options_of(config: Any, saved: dict[str, Any]) -> dict[str, Any]:
    """Return what a config asks for, with the options that were `saved` beside its model."""
    requested = requested_of(config)
    return requested.on_gpu | saved | requested.options


def workspace_option(size: int | None) -> dict[str, int]:
    """Return the option for a limit in bytes that an application has stated."""
    return {"workspace_mb": max(int(size) >> 20, 1)} if size is not None and size > 0 else {}


def with_tf32(options: dict[str, Any], on_gpu: bool) -> dict[str, Any]:
    """Let fp32 engines round to TF32 where Paddle itself may, unless the options say otherwise."""
    rounds = on_gpu and options.get("precision", "fp32") == "fp32" and _uses_tf32()
    return {"tf32": True} | options if rounds else options


def _uses_tf32() -> bool:
    native = pir.native()
    if not native.is_compiled_with_cuda():
        return False
    flags = native.globals()
    allowed = native.get_cudnn_switch() and (TF32_FLAG not in flags or flags[TF32_FLAG])
    return bool(allowed) and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"


def make_runnable(config: Any) -> None:
    """Change what would keep the installed Paddle from answering the first calls."""
    native = pir.native()
    if not isinstance(config, native.AnalysisConfig):
        return
    onednn.disable_if_broken(config)
    if onednn.runs_pir(config) and not config.use_gpu():
        config.enable_memory_optim(False)  # on the CPU, it fails on a PIR model
        if requested_of(config).on_gpu:
            config.disable_mkldnn()  # which is on by default, and which a GPU would not have used


def saved_options(graph: Path) -> dict[str, Any]:
    path = graph.with_suffix(OPTIONS_SUFFIX)
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _bypass_trt_cache(config: Any, native: Any, args: tuple[Any, ...]) -> None:
    """Make a call that may name a model's files. One in PaddleX's cache stands for its original."""
    named = Path(args[0]) if len(args) == 2 and isinstance(args[0], str) else Path()
    graph = trt_cache.original_of(named.with_suffix("")) if named.suffix == ".json" else None
    if graph is None:
        native()
        return
    trt_cache.discard_unconverted(named.with_suffix(OPTIONS_SUFFIX))
    native.func(config, str(graph), str(graph.with_suffix(model_files.WEIGHTS)))
    requested = requested_of(config)
    requested.options = trt_cache.requested.get(graph.resolve(), {}) | requested.options


def patch(kind: Any) -> None:
    """Replace methods of the class itself, so that it does not matter how it was imported."""
    for name, method in vars(_Config).items():
        if callable(method) and hasattr(kind, name):
            setattr(kind, name, _replacing(getattr(kind, name), method))


def _replacing(native: Callable[..., Any], method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(native)
    def replacement(config: Any, *args: Any, **kwargs: Any) -> Any:
        return method(config, functools.partial(native, config, *args, **kwargs), *args, **kwargs)

    return replacement


class _Config:
    """Each method also takes `native`, which makes the same call of Paddle's own method."""

    def __init__(self, native: Any, *args: Any) -> None:
        _bypass_trt_cache(self, native, args)
        if args and isinstance(args[0], pir.native().AnalysisConfig):
            copied = requested_of(args[0])
            _requested[self] = replace(copied, options=dict(copied.options))

    def set_model(self, native: Any, *args: Any) -> None:
        _bypass_trt_cache(self, native, args)

    def set_model_buffer(
        self, native: Any, graph: Any, size: int, weights: Any, count: int
    ) -> None:
        native()
        data = [one.encode() if isinstance(one, str) else bytes(one) for one in (graph, weights)]
        requested_of(self).buffers = data[0][:size], data[1][:count]

    def enable_use_gpu(
        self,
        native: Any,
        memory_pool_init_size_mb: int,
        device_id: int = 0,
        precision_mode: Any = None,
    ) -> None:
        if pir.native().is_compiled_with_cuda():
            native()
        precision = PRECISIONS[precision_mode.name] if precision_mode is not None else "fp32"
        halved = {"precision": precision} if precision in ("fp16", "bf16") else {}
        requested_of(self).on_gpu = {"gpu": int(device_id), **halved}

    def disable_gpu(self, native: Any) -> None:
        native()
        requested_of(self).on_gpu = {}

    def gpu_device_id(self, native: Any) -> int:
        return requested_of(self).on_gpu.get("gpu", native())

    def enable_tensorrt_engine(self, native: Any, *args: Any, **kwargs: Any) -> None:
        """Paddle's own TensorRT stays off, since it would build before it answers."""
        default = pir.native().AnalysisConfig.Precision.Float32
        mode = args[3] if len(args) > 3 else kwargs.get("precision_mode", default)
        requested = requested_of(self)
        requested.precision_mode, requested.options["precision"] = mode, PRECISIONS[mode.name]
        requested.options |= workspace_option(args[0] if args else kwargs.get("workspace_size"))

    def tensorrt_engine_enabled(self, native: Any) -> bool:
        return requested_of(self).precision_mode is not None

    def tensorrt_precision_mode(self, native: Any) -> Any:
        mode = requested_of(self).precision_mode
        return native() if mode is None else mode

    def enable_tensorrt_memory_optim(self, native: Any, *args: Any, **kwargs: Any) -> None:
        """Paddle refuses it while its own TensorRT is off."""

    def set_tensorrt_optimization_level(self, native: Any, level: int) -> None:
        native()
        requested_of(self).options["optimization_level"] = level

    def set_trt_dynamic_shape_info(
        self,
        native: Any,
        min_input_shape: Any = (),
        max_input_shape: Any = (),
        optim_input_shape: Any = (),
        disable_trt_plugin_fp16: bool = False,
    ) -> None:
        native()
        points = min_input_shape, optim_input_shape, max_input_shape
        names = [name for name in min_input_shape if all(name in point for point in points)]
        shapes = {name: [list(map(int, point[name])) for point in points] for name in names}
        requested_of(self).options["shapes"] = shapes
