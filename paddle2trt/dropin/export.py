"""Stands in for `paddle.tensorrt.export`.

`convert` builds nothing. It saves the model as Paddle can run it anywhere, with the precision and
ranges in a file beside it, and the predictor that loads the model goes on from there. Into
PaddleX's cache it saves nothing: a predictor that asks for that file gets the original.
"""

from __future__ import annotations

import enum
import json
import os
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from paddle2trt.dropin import trt_cache
from paddle2trt.dropin.configs import OPTIONS_SUFFIX, workspace_option
from paddle2trt_compiler.loader import legacy, model_files
from paddle2trt_compiler.loader.model_files import ModelFiles
from paddle2trt_compiler.loader.static_mode import in_static_mode
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.files import write_atomically

PrecisionMode = enum.Enum("PrecisionMode", {n: n for n in ("FP32", "FP16", "BF16", "INT8")})  # type: ignore[misc]


class _Unstated(int):
    """Paddle's default workspace. It suits Paddle's small subgraphs, and is no limit on a model."""


@dataclass
class Input:
    warmup_data: Sequence[Any] | None = None
    min_input_shape: Sequence[int] | None = None
    max_input_shape: Sequence[int] | None = None
    optim_input_shape: Sequence[int] | None = None
    input_data_type: str | None = "float32"
    input_range: tuple[float, float] | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        stated = [shape is not None for shape in _stated(self)]
        if not all(stated) if self.warmup_data is None else any(stated):
            raise ValueError("give an Input either warmup_data, or its min, optim and max shapes")

    def generate_input_data(self) -> tuple[Any, ...]:
        """Return random arrays of the min, optim and max shapes."""
        if self.warmup_data is not None:
            raise RuntimeError("this Input has warmup_data, so there is nothing to generate")
        dtype = np.dtype(self.input_data_type)
        low, high = self.input_range or ((0, 1) if dtype.kind == "f" else (1, 10))
        draw = np.random.default_rng().uniform
        return tuple(draw(low, high, shape).astype(dtype) for shape in _stated(self))


def _stated(one: Input) -> list[Any]:
    return [one.min_input_shape, one.optim_input_shape, one.max_input_shape]


@dataclass
class TensorRTConfig:
    inputs: list[Input]
    min_subgraph_size: int | None = 3
    save_model_dir: str | None = None
    disable_ops: str | Collection[str] | None = None
    precision_mode: Any = PrecisionMode["FP32"]
    ops_run_float: str | Collection[str] | None = None
    optimization_level: int | None = 3
    disable_passes: Collection[str] = ()
    workspace_size: int | None = _Unstated(1 << 30)
    use_cuda_graph: bool | None = False
    refit_params_path: str | None = None
    disable_loggling: bool | None = True  # as Paddle spells it

    def __post_init__(self) -> None:
        self.disable_passes = list(self.disable_passes)


def convert(model_path: str | os.PathLike[str], config: TensorRTConfig) -> Any:
    """Save the model under the prefix `config.save_model_dir`, and return its program."""
    found = model_files.locate(Path(model_path))
    graph = model_files.read(found.graph)
    if found.is_legacy:
        graph = json.dumps(legacy.read(graph)[0]).encode()
    with tempfile.TemporaryDirectory() as folder:
        prefix = Path(config.save_model_dir or f"{folder}/model")
        if (original := trt_cache.original_of(prefix)) is None:
            program = _save(found, graph, prefix)
            requested = json.dumps(_requested(config, program)).encode()
            write_atomically(Path(f"{prefix}{OPTIONS_SUFFIX}"), [requested])
        elif original.samefile(found.graph):
            program = pir.from_json(json.loads(graph))
            trt_cache.requested[original.resolve()] = _requested(config, program)
        else:
            raise ValueError(f"save_model_dir is PaddleX's cache of {original}. Choose another.")
    return program


def _save(found: ModelFiles, graph: bytes, prefix: Path) -> Any:
    targets = [
        Path(f"{prefix}{suffix}") for suffix in (".json", model_files.WEIGHTS, OPTIONS_SUFFIX)
    ]
    # The first would hide an old file's graph, since Paddle prefers it.
    own = (found.graph.with_suffix(".json"), found.graph, found.weights)
    if {path.resolve() for path in targets} & {path.resolve() for path in own}:
        raise ValueError(
            f"save_model_dir is the model's own prefix, or a link joins it to {found.graph}. "
            "Choose another."
        )
    prefix.parent.mkdir(parents=True, exist_ok=True)
    if found.weights.is_file():
        write_atomically(targets[1], [model_files.read(found.weights)])
    write_atomically(targets[0], [graph])
    paddle = pir.paddle()
    with in_static_mode():
        executor = paddle.static.Executor(paddle.CPUPlace())
        return paddle.static.load_inference_model(str(prefix), executor)[0]


def _requested(config: TensorRTConfig, program: Any) -> dict[str, Any]:
    block = program.global_block()
    feeds = [op for op in block.ops if op.name() in ("pd_op.data", "pd_op.feed")]
    names = [op.attrs()["name"] for op in feeds if not op.result(0).persistable]
    ops = {op.name() for op in block.ops}
    fp32_ops = config.ops_run_float or ()
    ranges = zip(config.inputs, names, strict=False)
    workspace = None if isinstance(config.workspace_size, _Unstated) else config.workspace_size
    return {
        **workspace_option(workspace),
        "precision": config.precision_mode.name.lower(),
        "optimization_level": config.optimization_level,
        "keep_fp32": sorted(
            ops.intersection([fp32_ops] if isinstance(fp32_ops, str) else fp32_ops)
        ),
        "shapes": {one.name or name: _range(one) for one, name in ranges},
    }


def _range(one: Input) -> list[list[int]]:
    if one.warmup_data is None:
        return [list(map(int, shape)) for shape in _stated(one)]
    shapes = np.array([np.shape(data) for data in one.warmup_data], int)
    return [shapes.min(0).tolist(), shapes[len(shapes) // 2].tolist(), shapes.max(0).tolist()]
