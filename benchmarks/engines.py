"""The device time of saved one-engine models at their opt shapes, taking turns.

Files that two releases have compiled from one model show what its engine has gained.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from pathlib import Path

from bare import Bare
from common import replay_ms

import core
from paddle2trt_compiler.baseline.synthetic import sample_feeds
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.execution.engine import Engine
from paddle2trt_runtime.gpu.cuda import get_gpu


def loaded_engine(compiled: core.Compiled) -> Engine:
    assert compiled.pipeline is not None
    (engine,) = compiled.pipeline.steps
    assert isinstance(engine, Engine)
    return engine


def bare(compiled: core.Compiled, feeds: Mapping[str, Array]) -> Bare:
    engine = loaded_engine(compiled)
    shapes = {name: data.shape for name, data in feeds.items()}
    return Bare(engine.raw, feeds, engine.nearest_profile(shapes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    models = {str(path): core.load(path) for path in parser.parse_args().files}
    with get_gpu(0):
        sides = {name: bare(m, sample_feeds(m.model.inputs, {})) for name, m in models.items()}
        captured = {name: side.capture() for name, side in sides.items()}
        for name, ms in replay_ms(sides).items():
            print(f"{name}: {ms:.3f} ms{'' if captured[name] else ', with no CUDA graph'}")


if __name__ == "__main__":
    main()
