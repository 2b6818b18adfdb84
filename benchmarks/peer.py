"""The ONNX route: Paddle2ONNX, constant folding and onnxslim, then TensorRT's ONNX parser."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paddle2trt_compiler.targets.api_adapter import ApiAdapter

OPSET = 17  # the newest that TensorRT 8.6's parser takes, and the first with LayerNormalization
EXPORT = """
import sys, onnx, onnxslim, paddle2onnx
from polygraphy.backend.onnx import fold_constants
folder, path, opset = sys.argv[1:]
paddle2onnx.export(f"{folder}/inference.json", f"{folder}/inference.pdiparams", path,
                   opset_version=int(opset), optimize_tool="None")
onnx.save(onnxslim.slim(fold_constants(onnx.load(path))), path)
"""


class CannotConvertError(Exception):
    pass


def export(folder: Path, path: Path) -> None:
    """Write the ONNX model, in a process of its own since the exporter aborts on failure."""
    command = [sys.executable, "-c", EXPORT, str(folder), str(path), str(OPSET)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise CannotConvertError(f"Paddle2ONNX: {result.stderr.strip()[-300:]}")


def build(adapter: ApiAdapter, builder: Any, path: Path, shapes: Mapping[str, Any]) -> bytes:
    """Return an fp16 engine with one profile, at paddle2trt's default level."""
    trt, network = adapter.trt, adapter.create_network(builder)
    parser = trt.OnnxParser(network, adapter.bindings.logger)
    if not parser.parse_from_file(str(path)):
        raise CannotConvertError(f"the ONNX parser: {parser.get_error(0).desc()}")
    config = builder.create_builder_config()
    config.builder_optimization_level = adapter.library.default_level
    config.set_flag(trt.BuilderFlag.FP16)
    profile = builder.create_optimization_profile()
    for name, points in shapes.items():
        profile.set_shape(name, *points)
    config.add_optimization_profile(profile)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise CannotConvertError(str(adapter.failure("the builder")))
    return bytes(engine)
