"""The summary, `paddle2trt.stats` and the lines on a terminal say what has happened."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

STATS = "from paddle2trt.tiering.stats import Stats\n"
SHOWS = "import json, paddle2trt; print(json.dumps(paddle2trt.stats()))"


def python(source):
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_stats_are_the_report_and_a_short_job_is_told_of_wait(rtx, application, run, report):
    application(f"predict()\n{SHOWS}")
    done = run("--report", "report.json", "app.py")
    assert json.loads(done.stdout) == report() and report()["models"][0]["calls"]["paddle"] == 1
    (line,) = (line for line in done.stderr.splitlines() if line.startswith("paddle2trt:"))
    assert "1 on Paddle; its first engine is not ready" in line and "--wait" in line


def test_stats_outlast_their_models_and_need_no_launch():
    source = "[Stats('net', 'fp32').count(name) for name in ('paddle', 'tensorrt', 'paddle')]"
    (model,) = json.loads(python(f"{STATS}{source}\n{SHOWS}").stdout)["models"]
    assert (model["path"], model["calls"]) == ("net", {"paddle": 2, "tensorrt": 1})


def test_the_whole_reason_of_the_copy_that_stays_on_paddle_is_shown(run):
    source = """
served, stuck = Stats("net", "fp32"), Stats("net", "fp32")
served.update(tier="quick", engines=[{"tier": "quick"}])
served.count("tensorrt")
stuck.update(reason="the cause\\nthe way out")
stuck.count("paddle")
Stats("uncounted", "fp32").update(reason="it stays on Paddle")
"""
    assert run("-c", STATS + source).stderr.splitlines() == [
        "paddle2trt: net: 1 calls on TensorRT (quick, fp32), 1 on Paddle; the cause",
        "paddle2trt:   the way out",
        "paddle2trt: uncounted: it stays on Paddle",
    ]


def test_a_copy_without_an_engine_is_listed_with_the_others_under_auto():
    source = """
Stats("net", "auto").count("paddle")
Stats("net", "auto").update(tier="tuned", precision="fp16", engines=[{}])
Stats("net", "fp16").count("paddle")
"""
    models = json.loads(python(STATS + source + SHOWS).stdout)["models"]
    assert [(one["tier"], one["precision"], one["calls"]["paddle"]) for one in models] == [
        ("tuned", "fp16", 1),
        ("paddle", "fp16", 1),
    ]


@pytest.mark.parametrize(
    ("flags", "tf32", "answerer", "is_told"),
    [
        ([], False, "tensorrt", True),
        ([], False, "paddle", False),
        ([], True, "tensorrt", False),
        ([], None, "tensorrt", True),
        (["--device", "reference"], None, "tensorrt", False),
        (["--precision", "fp32"], False, "tensorrt", False),
    ],
)
def test_a_default_of_plain_fp32_is_pointed_to_auto(run, flags, tf32, answerer, is_told):
    source = f"""
stats = Stats("net", "fp32")
stats.update(tier="quick", engines=[dict(tf32={tf32})])
stats.count({answerer!r})
"""
    told = run("--device", "cuda", *flags, "-c", STATS + source).stderr
    assert told.count("--precision auto") == is_told


def test_an_fp32_engine_that_was_too_slow_is_pointed_to_auto(run):
    source = 'Stats("net", "fp32").update(reason="its tuned engine is not used, since it takes")'
    assert "--precision auto" in run("--device", "cuda", "-c", STATS + source).stderr


def test_the_adapters_of_the_application_are_reported(run, report):
    source = (
        "from paddle2trt.adapters.counters import Counters; Counters('a', 'f').count('adapter')"
    )
    assert "adapter a: f: 1 calls" in run("--report", "report.json", "-c", source).stderr
    assert report()["adapters"][0]["calls"] == {"adapter": 1, "original": 0}


def test_an_eager_application_is_pointed_to_accelerate(run):
    source = """
import os, paddle
from paddle2trt import accelerate
paddle.nn.Linear(2, 2)(paddle.ones([1, 2]))
paddle.enable_static()
paddle.static.Executor().run(fetch_list=[paddle.ones([2]) + 1])
os._exit(0)
"""
    summary = run("-c", source).stderr
    assert "an Executor runs a program that was built" in summary
    assert "Linear" in summary and "paddle2trt.accelerate" in summary and "no model" not in summary


def test_a_layer_that_is_only_saved_or_loaded_is_not_called_eager(run):
    source = """
import paddle
net = paddle.nn.Sequential(paddle.nn.Linear(2, 2))
paddle.jit.save(net, "net", [paddle.static.InputSpec([1, 2])])
paddle.jit.load("net")(paddle.ones([1, 2]))
with paddle.no_grad():
    paddle.incubate.jit.inference(net, save_model_dir="decorated")(paddle.ones([1, 2]))
"""
    done = run("-c", source)
    assert done.returncode == 0 and "accelerate" not in done.stderr
    assert "Executor runs" not in done.stderr
    assert re.search("paddle2trt: decorated/.* 1 on Paddle", done.stderr), done.stderr


def test_flags_fill_in_what_accelerate_and_jit_are_not_told(rtx, run, report):
    source = """
import paddle, paddle2trt
paddle2trt.accelerate(paddle.nn.Tanh())
paddle2trt.accelerate(paddle.nn.ReLU(), precision="fp32")
paddle2trt.jit(paddle.nn.Linear(2, 2), input_spec=[paddle.static.InputSpec([1, 2])])
"""
    run("--precision", "fp16", "--report", "report.json", "-c", source)
    assert sorted(one["precision"] for one in report()["models"]) == ["fp16", "fp16", "fp32"]


def test_paddlexs_own_backends_are_named(run):
    Path("ultra_infer.py").touch()
    asked = run("-c", "import importlib.util; importlib.util.find_spec('ultra_infer')").stderr
    used = run("-c", "from ultra_infer import *").stderr
    assert asked == "paddle2trt: no model was loaded\n"
    assert "high-performance plugin" in used and "use_hpip=False" in used and "no model" not in used


LATE = """
import types, warnings, paddle, paddle2trt
from paddle.inference import Config
from paddle2trt.dropin import unseen

def causes():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        unseen.check_timing()
    return [str(one.message) for one in caught]

assert not causes()
config = Config("{0}.json", "{0}.pdiparams")
held = types.SimpleNamespace(models=[paddle.inference.create_predictor(config)])
assert "a predictor has been created" in causes()[0]
del held
import library
paddle2trt.install(device="reference")
"""


def test_a_late_install_says_what_it_has_missed_and_shows_no_source(convnet):
    Path("library.py").write_text("from paddle.inference import create_predictor as create")
    done = python(LATE.format(convnet[0] / "inference") + SHOWS)
    (note,) = json.loads(done.stdout)["notes"]
    assert "too late: library has imported create_predictor already, so" in note
    assert done.stderr.endswith(f"RuntimeWarning: paddle2trt: {note}\n")
    assert ".py:" not in done.stderr.splitlines()[-1]


def test_a_terminal_is_told_of_the_build_and_of_the_engine(rtx, application, start):
    application("predict(); predict()")
    ours, theirs = pty.openpty()
    process = start("--wait", "--optimization-level", "0", "app.py", stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while data := terminal.read(4096):  # until nobody holds it
            shown += data
    building, taking_over, _ = (line for line in shown.splitlines() if line[:11] == b"paddle2trt:")
    assert process.wait() == 0 and b"inference.json: building a quick engine" in building
    assert taking_over.endswith(b"inference.json: a quick engine takes over")


@pytest.mark.parametrize("name", ["install", "stats"])
def test_it_imports_no_numpy(name):
    source = f"import sys, paddle2trt; paddle2trt.{name}(); print('numpy' in sys.modules)"
    assert python(source).stdout == "False\n"
