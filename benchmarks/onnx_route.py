"""paddle2trt against the ONNX route in fp16, with the same profile and the default level.

It builds the engines of each model that is named, times one model after another, and replaces
their rows in results.json.
"""

from __future__ import annotations

import argparse
import json
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from bare import Bare
from cold_build import MODELS, batches, build_missing, engine_path, facts_path
from common import interleaved, model_folder, replay_ms, tiled, wall_ms
from engines import bare, loaded_engine
from publish import table

import core
from paddle2trt_compiler.baseline.comparison import compare
from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.frontend.execute import Observer
from paddle2trt_compiler.frontend.load import load
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.format.guards import WATCHED
from paddle2trt_runtime.format.model import STATUS
from paddle2trt_runtime.gpu.cuda import get_gpu

TOLERANCE = 5e-2  # fp16 against Paddle's fp32, as relative error


def make_feeds(name: str, shape: tuple[int, ...]) -> dict[str, Array]:
    """Return the first row of the model's first sample, tiled to `shape`."""
    sample = np.load(model_folder(name) / "sample0.npz")
    return {key: tiled(data[:1], shape) for key, data in sample.items()}


def error_of(actual: Array, expected: Array) -> float:
    """Return the error of an output. All of its rows have the one input of `expected`."""
    return compare(actual, np.broadcast_to(expected, actual.shape)).relative_error


def check(side: str, actual: Array, expected: Array) -> None:
    if not (error := error_of(actual, expected)) <= TOLERANCE:
        raise SystemExit(f"{side}: the output is wrong, with an error of {error:.3g}")


def measure(
    ours: dict[str, core.Compiled], blob: bytes, feeds: dict[str, Array], expected: Array
) -> dict[str, Any]:
    first = loaded_engine(ours["ours"])
    sides = {name: bare(compiled, feeds) for name, compiled in ours.items()}
    sides["peer"] = Bare(first.bindings.deserialize(blob, 0), feeds)
    captured = {name: side.capture() for name, side in sides.items()}
    outputs = {
        name: next(data for port, data in side.outputs.items() if not is_extra(port))
        for name, side in sides.items()
    }
    for name, compiled in ours.items():
        check(f"the engine of {name}", outputs[name], expected)
        *_, replayed = (compiled.run(feeds) for _ in range(20))  # by then with a CUDA graph
        check(f"the call of {name}", replayed[0], expected)
    calls: dict[str, Any] = {name: partial(compiled.run, feeds) for name, compiled in ours.items()}
    calls["peer"] = partial(sides["peer"], feeds)
    return {
        "engine_ms": replay_ms(sides),
        "call_ms": interleaved({name: wall_ms(call, 15) for name, call in calls.items()}, 7),
        "captured": captured,
        "error": {name: error_of(output, expected) for name, output in outputs.items()},
        "layers": {name: side.engine.num_layers for name, side in sides.items()},
    }


def is_extra(port: str) -> bool:
    return port == STATUS or port.startswith(WATCHED)


def rows_for(name: str, engines: Path) -> list[dict[str, Any]]:
    paths = {side: facts_path(engines, name, side) for side in ("ours", "hot", "peer")}
    builds = {side: json.loads(path.read_text()) for side, path in paths.items() if path.exists()}
    if error := builds["peer"].get("error"):
        return [{"model": name, "peer_error": error}]
    seconds = {side: facts["seconds"] for side, facts in builds.items()}
    row = {"model": name, "gpu": get_gpu(0).name, "build_s": seconds}
    graph = load(model_folder(name)).graph
    one = {graph.inputs[key]: data for key, data in make_feeds(name, batches(name)[0]).items()}
    (expected,) = Observer(graph.block, shown=graph.block.outputs).outputs(one)
    ours = {side: core.load(engine_path(engines, name, side)) for side in builds if side != "peer"}
    blob = engine_path(engines, name, "peer").read_bytes()
    with get_gpu(0):
        return [
            row | {"shape": list(shape)} | measure(ours, blob, make_feeds(name, shape), expected)
            for shape in batches(name)
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--hot", action="store_true", help="also build ours with hot shapes")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("results.json"))
    parser.add_argument("--engines", type=Path, help="a folder to keep engines in, and reuse them")
    parser.add_argument("--build-only", action="store_true")
    given = parser.parse_args()
    library = Backend.choose(None, "cuda", 0).library
    setting = {"cpu_cores": os.cpu_count(), "tensorrt": library.release}
    setting |= {"level": library.default_level, "precision": "fp16", "tolerance": TOLERANCE}
    saved = json.loads(given.results.read_text()) if given.results.exists() else {}
    rows = saved["rows"] if saved.get("setting") == setting else []
    with tempfile.TemporaryDirectory() as scratch:
        (engines := given.engines or Path(scratch)).mkdir(parents=True, exist_ok=True)
        build_missing(engines, given.models, ["ours", "peer", *["hot"] * given.hot])
        for name in () if given.build_only else given.models:
            rows = [row for row in rows if row["model"] != name] + rows_for(name, engines)
            rows.sort(key=lambda row: list(MODELS).index(row["model"]))
            results = {"setting": setting, "rows": rows}
            given.results.write_text(json.dumps(results, indent=1) + "\n")
    if not given.build_only:
        print(table(results))


if __name__ == "__main__":
    main()
