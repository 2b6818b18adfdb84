"""An application that prints its memory, and its worker's, once an engine has taken over.

memory_probe.py MODEL WIDTH
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from paddle.inference import Config, create_predictor
from resident import Memory, resident

import paddle2trt

UNDER_RUN, PATIENCE_SECONDS = "PADDLE2TRT_RUN" in os.environ, 300


def workers() -> Iterator[Memory]:
    """They are not our children, but they have our environment."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_worker = b"paddle2trt.tiering.worker " in (process / "cmdline").read_bytes()
            if is_worker and sys.argv[1].encode() in (process / "environ").read_bytes():
                yield resident(process.name)


def main() -> None:
    os.environ["PROBED_MODEL"] = folder = sys.argv[1]
    config = Config(f"{folder}/inference.json", f"{folder}/inference.pdiparams")
    predictor, deadline = create_predictor(config), time.monotonic() + PATIENCE_SECONDS
    while True:
        predictor.get_input_handle("x").copy_from_cpu(np.ones((4, int(sys.argv[2])), "float32"))
        predictor.run()
        if not UNDER_RUN or paddle2trt.stats()["models"][0]["calls"]["tensorrt"]:
            break
        if time.monotonic() > deadline:
            sys.exit(f"no engine has taken over: {paddle2trt.stats()}")
        time.sleep(0.2)
    time.sleep(0.5)  # for the worker to tidy up
    print(json.dumps({"application": resident(), "worker": max(workers(), default=None)}))


if __name__ == "__main__":
    main()
