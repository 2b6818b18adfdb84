"""Harder architectures: each is one engine or has a driven loop, and matches Paddle."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import core
from paddle2trt_compiler.baseline.comparison import compare

FOLDER = os.environ.get("PADDLE2TRT_ZOO")
MODELS = sorted(path.parent for path in Path(FOLDER).glob("*/shapes.json")) if FOLDER else []
MAX_SIZE = 512  # of the masks that some return, whose size is given as data
OPTIONS = {"fallback": False, "max_size": MAX_SIZE, "optimization_level": 0, "cache": False}
TIED_PIXELS = 1e-4  # the share of a mask that may lie on its threshold
WITHOUT_PADDLE = """
import sys, numpy
sys.modules["paddle"] = sys.modules["core"] = None
import paddle2trt_runtime
model = paddle2trt_runtime.load(sys.argv[1])
numpy.savez(sys.argv[2], *model.run(dict(numpy.load(sys.argv[3]))))
"""

pytestmark = pytest.mark.skipif(not MODELS, reason="run `make test-zoo`")


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: folder.name)
@pytest.mark.parametrize(("device", "needs"), [("reference", "rtx"), ("cuda", "gpu")])
def test_zoo(folder, device, needs, request, tmp_path):
    request.getfixturevalue(needs)
    shapes = json.loads((folder / "shapes.json").read_text())
    version = "8.x" if device == "reference" else None
    model = core.compile(folder, version, shapes=shapes, device=device, **OPTIONS)
    steps = model.report.to_dict()["steps"]
    assert steps == ["tensorrt"] or set(steps) == {"tensorrt", "loop"}
    samples = sorted(folder.glob("sample*.npz"))
    assert samples
    for path in samples:
        check(model.run(dict(np.load(path))), path)
    model.save(saved := tmp_path / "model.p2trt")
    arguments = saved, tmp_path / "out.npz", samples[0]
    subprocess.run([sys.executable, "-c", WITHOUT_PADDLE, *arguments], check=True)
    check(np.load(tmp_path / "out.npz").values(), samples[0])


def check(outputs, sample):
    expected = np.load(sample.with_name(sample.name.replace("sample", "expected")))
    for actual, wanted in zip(outputs, expected.values(), strict=True):
        if wanted.dtype.kind in "iu" and wanted.ndim == 3 and actual.shape == wanted.shape:
            assert np.mean(actual != wanted) <= TIED_PIXELS
        else:
            assert (gap := compare(actual, wanted)).relative_error <= 1e-3, gap


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: folder.name)
def test_builds_in_fp16(folder, gpu):
    """The guards and the constraints on precision make it another network than in fp32."""
    shapes = json.loads((folder / "shapes.json").read_text())
    model = core.compile(folder, shapes=shapes, precision="fp16", **OPTIONS)
    outcome = model.report.to_dict()["check"]
    assert (outcome["compared"], outcome["repairs"]) == (True, [])
