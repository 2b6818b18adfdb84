"""paddle2trt against the ONNX route in fp16, on one GPU, TensorRT, range and optimization level.

Each run measures one model, and replaces its rows in results.json.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import peer
from bare import Bare
from common import device_ms, interleaved, model_folder, wall_ms

import core
from core.benchmarking import profile
from core.comparison import compare
from core.compilation import choose_backend
from core.frontend.execute import evaluate
from core.frontend.load import load
from core.graph import Array
from core.runtime.cuda import get_gpu
from core.runtime.model import STATUS, EngineStep

# The optimization level, and the production shape. One engine serves that batch and batch 1.
MODELS = {
    "ResNet50": (2, (32, 3, 224, 224)),
    "ERNIE_4L": (2, (8, 128)),
    "PP-OCRv5_mobile_det": (0, (4, 3, 736, 960)),
    "PP-OCRv5_mobile_rec": (0, (6, 3, 48, 320)),
    "SegFormer_B0": (0, (2, 3, 512, 1024)),
}
TOLERANCE = 5e-2  # fp16 against Paddle's fp32, as relative error
MOST_CHANGED_LABELS = 0.02  # where the output is an argmax


def make_feeds(name: str, shape: tuple[int, ...]) -> dict[str, Array]:
    """Return the model's first sample, tiled to `shape`."""
    sample = np.load(model_folder(name) / "sample0.npz")
    grid = np.ix_(*(np.arange(size) for size in shape))
    return {
        key: data[tuple(index % size for index, size in zip(grid, data.shape, strict=True))]
        for key, data in sample.items()
    }


def check(side: str, actual: Array, expected: Array) -> float:
    """Return the error of an output. All of its rows come from one sample, as `expected` does."""
    expected = np.broadcast_to(expected, actual.shape)
    if expected.dtype.kind == "i":
        error, limit = float((actual != expected).mean()), MOST_CHANGED_LABELS
    else:
        error, limit = compare(actual, expected).relative_error, TOLERANCE
    if not error <= limit:
        raise SystemExit(f"{side}: the output is wrong, with an error of {error:.3g}")
    return error


def under_our_runtime(ours: core.Compiled, blob: bytes, bare: Bare) -> core.Compiled:
    step = ours._model.steps[0]
    assert isinstance(step, EngineStep)
    (output,) = bare.outputs
    ports = [dataclasses.replace(step.outputs[0], name=output)]
    held = {name: dtype.name for name, dtype in bare.dtypes.items()}
    theirs = EngineStep(blob, step.inputs, ports, held, [])
    return core.Compiled(dataclasses.replace(ours._model, steps=[theirs], outputs=[output]), 0)


def measure(
    ours: core.Compiled, blob: bytes, feeds: dict[str, Array], expected: Array
) -> dict[str, Any]:
    assert ours._runners is not None
    runner = ours._runners[0]
    engines = {"ours": runner.engine, "peer": runner.adapter.deserialize(blob, 0)}
    sides = {name: Bare(engine, feeds) for name, engine in engines.items()}
    script, adopted = Bare(engines["peer"], feeds), under_our_runtime(ours, blob, sides["peer"])
    captured = {name: side.capture() for name, side in sides.items()}
    errors = {
        name: check(name, next(d for n, d in side.outputs.items() if n != STATUS), expected)
        for name, side in sides.items()
    }
    for _ in range(3):
        check("our call", ours.run(feeds)[0], expected)
        check("the peer under our runtime", adopted.run(feeds)[0], expected)
    engine_ms = interleaved({n: device_ms(s.launch, s.stream, 20) for n, s in sides.items()}, 9)
    calls = {
        "ours": lambda: ours.run(feeds),
        "peer": lambda: script(feeds),
        "peer_on_our_runtime": lambda: adopted.run(feeds),
    }
    call_ms = interleaved({name: wall_ms(call, 15) for name, call in calls.items()}, 7)
    return {
        "engine_speedup": engine_ms["peer"] / engine_ms["ours"],
        "call_speedup": call_ms["peer"] / call_ms["ours"],
        "engine_ms": engine_ms,
        "call_ms": call_ms,
        "captured": captured,
        "error": errors,
        "layers": {name: engine.num_layers for name, engine in engines.items()},
        "slowest_layers": [{k: row[k] for k in ("ops", "ms")} for row in profile(ours, feeds)[:5]],
    }


def run(name: str) -> list[dict[str, Any]]:
    (level, large), folder = MODELS[name], model_folder(name)
    small = (1, *large[1:])
    one = make_feeds(name, small)
    shapes = dict.fromkeys(one, (small, large, large))
    graph, _ = load(folder)
    (expected,) = evaluate(graph.block, {graph.inputs[key]: data for key, data in one.items()})
    backend = choose_backend(None, "cuda", 0)[1]
    with tempfile.TemporaryDirectory() as scratch, backend.builder() as (adapter, builder):
        try:
            peer.export(folder, path := Path(scratch, "model.onnx"))
            start = time.perf_counter()
            blob = peer.build(adapter, builder, path, shapes, level)
        except peer.CannotConvertError as error:
            return [{"model": name, "level": level, "peer_error": str(error)}]
    middle = time.perf_counter()
    ours = core.compile(
        folder, shapes=shapes, precision="fp16", optimization_level=level, cache=False
    )
    builds = {"build_s": time.perf_counter() - middle, "peer_build_s": middle - start}
    rows = []
    with get_gpu(0):
        for shape in (small, large):
            row = {"model": name, "shape": list(shape), "level": level} | builds
            rows.append(row | measure(ours, blob, make_feeds(name, shape), expected))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("results.json"))
    arguments = parser.parse_args()
    library = choose_backend(None, "cuda", 0)[1].library
    hardware = {"gpu": get_gpu(0).name, "tensorrt": library.release}
    path = arguments.results
    saved = json.loads(path.read_text()) if path.exists() else {"hardware": hardware, "rows": []}
    if saved["hardware"] != hardware:
        raise SystemExit(f"{path} is from {saved['hardware']}. Give another --results file.")
    rows = [row for row in saved["rows"] if row["model"] != arguments.model] + run(arguments.model)
    rows.sort(key=lambda row: list(MODELS).index(row["model"]))
    timed = [row for row in rows if "peer_error" not in row]
    keys = ("engine_speedup", "call_speedup") if timed else ()
    means = {key: statistics.geometric_mean(row[key] for row in timed) for key in keys}
    results = {"hardware": hardware, "precision": "fp16", "geometric_mean": means, "rows": rows}
    path.write_text(json.dumps(results, indent=1) + "\n")
    print(json.dumps(means))


if __name__ == "__main__":
    main()
