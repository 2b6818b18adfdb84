"""Where a cold fp16 build spends its time at one optimization level, and how fast its engine is.

The builder's verbose log names each kind of kernel as it starts to time it. Run each level in a
process of its own, since TensorRT keeps the kernels that it has compiled.
"""

from __future__ import annotations

import argparse
import json
import re
import time
from collections import Counter
from typing import Any

from bare import Bare
from cold_build import MODELS, batches
from common import model_folder, no_compiled_kernels, replay_ms
from onnx_route import make_feeds

import core
from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_runtime.gpu.cuda import get_gpu

TIMING = re.compile(r"-+ Timing Runner: .* \((\w+)(?:\[\w+\])?\)$")
TIMED = ("Fastest Tactic", ">>>>>>>>>>>>>>> Chose")


class Stopwatch:
    """Gives the time between two lines of the log to the kind of kernel that is being timed."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.tactics: Counter[str] = Counter()
        self._kind, self._since = "the rest", time.perf_counter()

    def note(self, message: str) -> None:
        now = time.perf_counter()
        self.seconds[self._kind] = self.seconds.get(self._kind, 0) + now - self._since
        self._since = now
        if found := TIMING.match(message):
            self._kind = found[1]
        elif message.startswith(TIMED):
            self._kind = "the rest"
        elif message.startswith("Tactic"):
            self.tactics[self._kind] += 1


def measure(name: str, level: int) -> dict[str, Any]:
    large, shapes = MODELS[name], batches(name)
    with Backend.choose(None, "cuda", 0).builder() as (spelling, _):
        watch, logger = Stopwatch(), type(spelling.bindings.logger)
    logger.log = lambda _, severity, message: watch.note(message)
    compiled = core.compile(
        model_folder(name),
        shapes=dict.fromkeys(make_feeds(name, large), (*shapes, large)),
        precision="fp16",
        optimization_level=level,
        cache=False,
        check=False,
    )
    watch.note("")
    seconds = {kind: round(spent, 1) for kind, spent in watch.seconds.items()}
    engine = compiled.pipeline.steps[0].raw
    with get_gpu(0):
        sides = {str(shape): Bare(engine, make_feeds(name, shape)) for shape in shapes}
        captured = all([side.capture() for side in sides.values()])  # noqa: C419
        ms = replay_ms(sides)
    facts = {"build_s": round(sum(seconds.values())), "seconds": seconds, "tactics": watch.tactics}
    return facts | {"engine_ms": ms, "captured": captured}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("level", type=int)
    given = parser.parse_args()
    with no_compiled_kernels():
        print(json.dumps(vars(given) | measure(given.model, given.level)))


if __name__ == "__main__":
    main()
