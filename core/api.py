"""`compile`, `plan` and `load`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from core.registry.selection import Registry
from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.builder.cache import Cache
from paddle2trt_compiler.builder.compilation import Compilation
from paddle2trt_compiler.compiler import Compiler
from paddle2trt_compiler.frontend.load import load_with
from paddle2trt_compiler.loader.load import LoadOptions
from paddle2trt_compiler.memory import giving_memory_back
from paddle2trt_compiler.options import PUBLIC, Options
from paddle2trt_compiler.refit import refitted
from paddle2trt_compiler.targets.choice import resolve_target, target_for
from paddle2trt_runtime.compiled import Compiled, load
from paddle2trt_runtime.errors import ArgumentError, Error
from paddle2trt_runtime.execution.pipeline import Pipeline
from paddle2trt_runtime.format.report import Report

__all__ = ["Compiled", "Report", "compile", "load", "plan"]


def compile(
    program: Any,
    trt_version: str | None = None,
    *,
    shapes: Mapping[str, Any] | None = None,
    values: Mapping[str, Any] | None = None,
    hot_shapes: Mapping[str, Any] | None = None,
    precision: str = "fp32",
    device: str = "cuda",
    fallback: bool = True,
    max_size: int | None = None,
    optimization_level: int | None = None,
    tf32: bool = False,
    refittable: bool = False,
    workspace_mb: int | None = None,
    gpu: int = 0,
    cache: bool | str | os.PathLike[str] = True,
    calibration: Mapping[str, Any] | Iterable[Mapping[str, Any]] | None = None,
    int8_tolerance: float = 0.05,
    keep_fp32: Sequence[str] = (),
    disable_ops: Sequence[str] = (),
    plugins: Sequence[Any] = (),
    block: Sequence[str] = (),
    require: Sequence[str] = (),
    outputs: Sequence[Any] | None = None,
    input_spec: Sequence[Any] | None = None,
    scope: Any = None,
    check: bool | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    before: Any = None,
    after: Any = None,
    dump: str | os.PathLike[str] | None = None,
    hardware_compatible: bool = False,
) -> Compiled:
    """Compile a Paddle model to TensorRT engines.

    Args:
        program: A PIR `Program`, a `paddle.nn.Layer`, or the path of a saved model.
        trt_version: The TensorRT to require, such as "8.x" or "rtx". None takes the installed one.
        shapes: `{input: (min, opt, max)}`, or one shape, for each dynamic input. An opt that is a
            list of shapes tunes the engines for each, and a call uses the nearest.
        values: `{input: (min, opt, max)}` for integer inputs whose values decide a shape.
        hot_shapes: `{input: [shape, ...]}`, the commonest shapes. Each gets kernels of its own.
        precision: "fp32", "fp16", "bf16", "int8", or "auto" for the fastest of fp16, TF32 and fp32
            that matches Paddle on the samples. Inputs and outputs keep Paddle's dtypes.
        device: "cuda"; "reference", which evaluates the network in NumPy; or "offline", which
            builds engines only to save them, and with TensorRT-RTX needs no GPU.
        fallback: Whether ops may be left to Paddle.
        max_size: With the fallback off, a bound on the sizes that data decides and nothing limits.
        optimization_level: TensorRT's, from 0 (builds fastest) to 5.
        tf32: Whether fp32 matmuls may round their inputs to TF32.
        refittable: Whether `refit` can give it new weights. That can slow it.
        workspace_mb: The most scratch memory that a layer may use, in MiB. None allows any.
        gpu: The index of the GPU.
        cache: Whether to use the engine cache, or its folder.
        calibration: Sample feeds. Ops that overflow fp16 on them stay in fp32. They also give
            the ranges with which int8 quantizes a float model.
        int8_tolerance: The relative error that quantizing may add to an output on those samples.
        keep_fp32: Ops to keep in fp32: all of a name, or one as in "pd_op.conv2d#12".
        disable_ops: Names of ops to leave to Paddle.
        plugins: Plugin objects or modules to use besides the installed ones.
        block: Names of installed plugins not to load.
        require: Names of plugins that must load.
        outputs: The results of a `Program` that has no fetch ops.
        input_spec: The inputs of `before`, or else of a `Layer`, as for `paddle.jit.save`.
        scope: Where a `Program`'s parameters are, if not in the global scope.
        check: Whether to compare a new model with Paddle, and repair it, or the feeds to do that
            on. None does so for engines that are built on a GPU.
        before: A Paddle function or Layer that makes the model's inputs, in the same engine.
        after: One that takes the model's outputs, and returns those of the compiled model.
        dump: A folder for the graph after each pass, and the finished networks, as text.
        hardware_compatible: Whether the engines must load on Ampere and every later GPU, and not
            only on GPUs like this one. That can slow them.
    """
    arguments = dict(locals())
    loading = LoadOptions.take(arguments)
    return compile_with(arguments.pop("program"), loading, Options(**arguments))


def compile_with(program: Any, loading: LoadOptions, options: Options) -> Compiled:
    """Like `compile`, for the commands, which also set options that are not public."""
    backend, (decoded, registry) = Backend.choose_during(
        lambda: (load_with(program, loading), Registry.of(options)),
        options.trt_version,
        options.device,
        options.gpu,
    )
    compiler = Compiler.of(decoded, backend, options, registry, Cache.of(options.cache))
    model = compiler.model()
    pipeline = None if options.device == "offline" else Pipeline(model, options.gpu)
    return Compiled(model, pipeline, compiler.behind(model))


@giving_memory_back()
def plan(
    program: Any,
    trt_version: str | None = None,
    *,
    outputs: Sequence[Any] | None = None,
    input_spec: Sequence[Any] | None = None,
    scope: Any = None,
    before: Any = None,
    after: Any = None,
    **options: Any,
) -> Report:
    """Return where each op would go. This needs no GPU and no TensorRT, and builds nothing.

    It takes the arguments of `compile`, less `device`, `gpu`, `cache` and `check`. Ranges are
    optional, though an op that has a size limit is refused without them.
    """
    for name in options.keys() - {name for name, info in PUBLIC.items() if info.plans}:
        raise ArgumentError(f"plan() takes no argument {name!r}. See help(core.plan) for its own.")
    settings, target = Options(trt_version, **options), target_for(resolve_target(trt_version))
    if settings.precision == "auto":
        raise Error('precision="auto" is chosen by running engines. Plan with "fp16" or "fp32".')
    loading = LoadOptions(outputs, input_spec, scope, before, after)
    graph, baseline, config, _ = load_with(program, loading)
    compilation = Compilation(graph, config, target, settings, Registry.of(settings), ranged=False)
    baseline.check_connections(compilation.ports)
    return compilation.planner.plan().report


@giving_memory_back()
def refit(compiled: Compiled, retrained: Any, check: Any, loading: Mapping[str, Any]) -> Compiled:
    """Do what `Compiled.refit` describes, with the plugins that are installed."""
    return refitted(compiled, retrained, check, loading, Registry.of)
