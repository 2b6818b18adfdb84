import json
import logging
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import paddle
import pytest

import core
import paddle2trt
from paddle2trt.cli import flags, main

RANGE = "x:1x3x4x4:1x3x6x8:2x3x9x9"
DOCS = Path(__file__).parents[2] / "docs"
HANGS = """
import time
from paddle2trt_compiler.builder import engine
from paddle2trt.cli import main
engine.make_network = lambda *_: print("building", flush=True) or time.sleep(600)
main()
"""


@pytest.fixture
def command(monkeypatch, capsys):
    """Return a function that runs the command, and gives its status, stdout and stderr."""
    monkeypatch.setattr("warnings.showwarning", None)
    monkeypatch.setenv("GLOG_minloglevel", "2")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["paddle2trt", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    loggers = list(logging.root.manager.loggerDict.items())
    levels = {name: getattr(logger, "level", logging.NOTSET) for name, logger in loggers}
    yield run
    for name in list(logging.root.manager.loggerDict):  # undo what -v has set up
        if name.startswith(("paddle2trt", "core")) and "." not in name:
            logger = logging.getLogger(name)
            logger.setLevel(levels.get(name, logging.NOTSET))
            logger.handlers, logger.propagate = [], True


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "paddle2trt", "compile", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--shape" in result.stdout
    assert not re.search(r"\| +(paddle|tensorrt\w*|numpy)$", result.stderr, re.MULTILINE)


def test_the_version(command):
    assert re.fullmatch(r"paddle2trt \d+\.\d+\.\d+\n", command("--version")[1])


def test_the_check_can_be_asked_for_and_skipped(rtx, command, convnet, tmp_path):
    arguments = ("compile", convnet[0], "--shape", RANGE, "--device", "reference", "-o")
    assert "matches Paddle on" in command(*arguments, tmp_path / "a", "--check")[1]
    assert "matches Paddle on" not in command(*arguments, tmp_path / "a", "--no-check")[1]


def test_bad_files_of_inputs(rtx, command, convnet, tmp_path):
    path, noise = tmp_path / "in.npz", np.random.default_rng(0).random((9, 3, 9, 9), "float32")
    np.savez_compressed(path, picture=noise)
    arguments = ("verify", convnet[0], "--device", "reference", "--inputs", path)
    assert 'an input "x", and the file of inputs holds "picture"' in command(*arguments)[2]
    path.write_bytes(path.read_bytes()[:70] + bytes([255] * 99) + path.read_bytes()[169:])
    assert f"error: cannot read inputs from {path}" in command(*arguments)[2]


def test_inspect(command, convnet):
    arguments = ("inspect", convnet[0], "--trt-version", "8.x", "--disable-op", "relu")
    assert "pd_op.relu x1: it is disabled by the user" in command(*arguments)[1]
    report = json.loads(command(*arguments, "--json")[1])
    assert report == core.plan(convnet[0], "8.x", disable_ops=["relu"]).to_dict()
    assert report["engines"] == 2


def test_verbose_shows_the_stages_and_cache_hits(rtx, command, convnet, tmp_path):
    arguments = ("compile", convnet[0], "--shape", RANGE, "--device", "reference", "--check")
    arguments += ("-o", tmp_path / "a.p2trt")
    assert "loading" not in command(*arguments, "--no-cache")[2]
    first, second = command(*arguments, "-v")[2], command(*arguments, "-vv")[2]
    for stage in ("model loading", "comparison with Paddle"):
        assert re.search(rf"^{stage}: [\d.]+ s$", first, re.M)
    assert "cache miss" in first and ": started" not in first
    assert "cache hit" in second and "model loading: started" in second
    assert logging.getLogger("paddle2trt_nn").level == logging.DEBUG


def test_a_plain_engine_takes_one_build(rtx, command, convnet, tmp_path):
    arguments = ("compile", convnet[0], "--shape", RANGE, "--trt-version", "rtx")
    assert command(*arguments, "-o", tmp_path / "a.engine")[0] == 0
    assert len(json.loads(command("cache", "list", "--json")[1])["entries"]) == 1
    shapes = {"x": ((1, 3, 4, 4), (1, 3, 6, 8), (2, 3, 9, 9))}
    model = core.compile(convnet[0], "rtx", shapes=shapes, device="offline", fallback=False)
    paddle2trt.export_engine(model, tmp_path / "b.engine")
    assert (tmp_path / "a.engine").read_bytes() == (tmp_path / "b.engine").read_bytes()


def test_compile_writes_each_kind_of_file(rtx, command, convnet, tmp_path):
    arguments = ("compile", convnet[0], "--shape", RANGE, "--trt-version", "rtx")
    assert command(*arguments, "-o", tmp_path / "a.p2trt")[0] == 0
    assert command(*arguments, "-o", tmp_path / "a.engine", "--triton", tmp_path / "repo")[0] == 0
    assert (tmp_path / "repo/model/1/model.p2trt").exists()
    assert (tmp_path / "a.engine").read_bytes().startswith(b"vtrt")
    assert len(json.loads(command("cache", "list", "--json")[1])["entries"]) == 3
    listed = command("cache", "list")[1]
    assert "x=(2, 3, 9, 9)" in listed and convnet[0].name in listed
    assert convnet[0].name.encode() not in (tmp_path / "a.p2trt").read_bytes()
    assert "Deleted 3 files" in command("cache", "clear")[1]
    served = ("--triton", tmp_path / "repo", "--name", "b", "--disable-op", "relu")
    assert "b/1/model.p2trt" in command(*arguments, *served, "--no-cache")[1]
    assert "are for --triton" in command(*arguments, "-o", tmp_path / "c", "--batching")[2]
    status, _, error = command(*arguments, "-o", tmp_path / "b.engine", "--disable-op", "relu")
    assert (status, "need Paddle" in error) == (1, True)


def test_no_output_replaces_a_file_of_the_users(command, convnet, tmp_path):
    folder = shutil.copytree(convnet[0], tmp_path / "net")
    archive = Path(shutil.make_archive(folder, "zip", folder))
    (tmp_path / "app.py").write_text("print(1)")
    np.savez(tmp_path / "samples.npz", x=np.ones(3))
    (tmp_path / "soft.p2trt").symlink_to(folder / "inference.pdiparams")
    (tmp_path / "hard.engine").hardlink_to(folder / "inference.json")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for path in before:
        for arguments in (("compile", archive), ("refit", tmp_path / "absent.p2trt", archive)):
            status, _, error = command(*arguments, "-o", path)
            assert status == 1 and re.search("would be lost|is named like", error)
    assert {path: path.read_bytes() for path in before} == before


def test_verify(rtx, command, convnet, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.full((1, 3, 5, 5), 0.3, "float32"))
    arguments = ("verify", convnet[0], "--device", "reference")
    assert "The model matches Paddle" in command(*arguments, "--shape", RANGE)[1]
    arguments += ("--inputs", tmp_path / "in.npz")
    assert command(*arguments)[0] == 0
    status, printed, _ = command(*arguments, "--precision", "fp16", "--tolerance", "1e-7", "--json")
    first = json.loads(printed)[
        "first_divergence"
    ]  # the bias, which is folded into its convolution
    assert (status, first["name"], first["merged_with"]) == (1, "pd_op.add", ["pd_op.conv2d#0"])


def test_bench(gpu, command, convnet):
    arguments = ("bench", convnet[0], "--shape", RANGE, "--optimization-level", "0")
    result = json.loads(command(*arguments, "--json")[1])
    assert all(0 < row["p50_ms"] <= row["p99_ms"] for row in result["calls"].values())
    assert any(op.startswith("pd_op.") for layer in result["layers"] for op in layer["ops"])
    assert "Paddle ops" in command(*arguments)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "/no/such\x1b[2J[bold]"], r"no Paddle model at /no/such\x1b[2J[bold]"),
        (["inspect", "MODEL", "--trt-version", "x"], "not a version spec"),
        (["inspect", "MODEL", "--shape", "x:1x3x4x4:2x3x4x4"], "one or three lists"),
        (["inspect", "MODEL", "--shape", "1x3x4x4"], "expected a name"),
        (["inspect", "~no-such-user/rec"], "is no user's home"),
        (["verify", "MODEL", "--inputs", "~no-such-user/x.npz"], "is no user's home"),
        (["compile", "MODEL", "-o", "~no-such-user/a.p2trt"], "is no user's home"),
        (["compile", "MODEL", "-o", "/no/such/a.p2trt"], "a folder that exists"),
        (["new-plugin", "mine", "--op", "lerp", "--dir", "~no-such-user"], "is no user's home"),
        (["compile", "MODEL"], "Give -o FILE"),
        (["compile", "MODEL", "-o", "out.p2trt"], "--shape x:1x3x32x32:"),
        (["compile", "MODEL", "-o", "inference.json"], "named like a file of a Paddle model"),
        (["verify", "MODEL", "--inputs", __file__], "cannot read inputs"),
        (["new-plugin", "my ops", "--op", "pd_op.lerp"], "cannot name a package"),
        (["new-plugin", "json", "--op", "pd_op.lerp"], "would hide another"),
        (["new-plugin", "mine", "--op", 'pd_op.x"'], "not an op name"),
        (["new-plugin", "mine", "--op", "pd_op.lerpp"], "has no op pd_op.lerpp"),
    ],
)
def test_errors(rtx, command, convnet, arguments, message):
    status, _, error = command(*(convnet[0] if word == "MODEL" else word for word in arguments))
    assert status == 1
    assert error.startswith("error: ")
    assert message in error


def test_range_flags():
    parsed = flags._ranges("--shape", "", ["a:0:1x2:3x4:5x6", "b:0:7x8", "k:-1:5:10", "c:3"])
    assert parsed == {
        "a:0": [(1, 2), (3, 4), (5, 6)],
        "b:0": [(7, 8)] * 3,
        "k": [(-1,), (5,), (10,)],
        "c": [(3,)] * 3,
    }
    several = flags._ranges("--shape", "", ["a/1:1x2:3x4/1x6:5x6"])
    assert several == {"a/1": [(1, 2), [(3, 4), (1, 6)], (5, 6)]}
    assert flags._hot_shapes(["a:0:1x2/3x4", "a:0:5x6"]) == {"a:0": [(1, 2), (3, 4), (5, 6)]}


def test_ctrl_c_stops_a_build_and_leaves_no_file(rtx, convnet, tmp_path):
    arguments = ["compile", convnet[0], "--shape", RANGE, "-o", tmp_path / "out.p2trt"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([sys.executable, "-c", HANGS, *arguments], **options) as process:
        assert process.stdout.readline() == "building\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].strip() == "interrupted"
    assert process.returncode == 130
    assert [p for p in tmp_path.rglob("*") if p.is_file() and p.parent.name != "locks"] == []


def test_plugins_and_ops(command):
    plugins = {row["name"]: row for row in json.loads(command("plugins", "--json")[1])}
    assert plugins["search"]["distribution"] == "paddle2trt-search"
    assert plugins["search"]["error"] is None
    ops = json.loads(command("ops", "--trt-version", "rtx", "--json")[1])
    assert sum(row["plugin"] == "search" for row in ops) == plugins["search"]["ops"] > 0
    supported = {row["name"]: row["versions"] for row in ops}
    assert (supported["pd_op.topk"], supported["pd_op.nonzero"]) == ({"rtx": True}, {"rtx": False})


def test_the_ops_page_is_current(command):
    table = command("ops", "--markdown")[1].splitlines()
    page = (DOCS / "ops.md").read_text().partition("## Support matrix\n\n")[2].splitlines()
    assert [line for line in table if "| example-" not in line] == page, "run `make docs`"


@pytest.fixture
def saved(rtx, command, convnet, tmp_path):
    path = tmp_path / "a.p2trt"
    command("compile", convnet[0], "--shape", RANGE, "--device", "reference", "-o", path)
    return path


def test_inspect_takes_a_saved_file(command, convnet, saved, tmp_path):
    printed = command("inspect", saved)[1]
    assert "x: float32[1..2, 3, 4..9, 4..9]" in printed
    assert str(core.load(saved).report) in printed
    built = tmp_path / "any name"  # this one could not be loaded here, without a GPU
    command("compile", convnet[0], "--shape", RANGE, "--trt-version", "rtx", "-o", built)
    assert "runs on TensorRT-RTX" in command("inspect", built)[1]
    found = json.loads(command("inspect", built, "--json")[1])
    assert (found["engines"], found["outputs"][0]["shape"]) == (1, [-1, 2, -1, -1])
    assert "settings are fixed" in command("inspect", saved, "--precision", "fp16")[2]
    assert "is compiled already" in command("compile", saved, "-o", tmp_path / "b")[2]
    assert "cannot read" in command("inspect", tmp_path / "absent.p2trt")[2]
    saved.write_bytes(saved.read_bytes()[:-1])
    assert "is truncated" in command("inspect", saved)[2]


def test_verify_and_bench_take_a_saved_file(command, convnet, saved, tmp_path):
    assert "The model matches Paddle" in command("verify", saved, "--against", convnet[0])[1]
    assert "Add --against MODEL" in command("verify", saved)[2]
    assert "is for a .p2trt file" in command("verify", convnet[0], "--against", convnet[0])[2]
    for name, message in (("x", "made from other weights"), ("y", "that the file was compiled")):
        spec = [paddle.static.InputSpec([None, 3, None, None], "float32", name)]
        paddle.jit.save(paddle.nn.Conv2D(3, 2, 1), str(tmp_path / name), input_spec=spec)
        status, *printed = command("verify", saved, "--against", tmp_path / name)
        assert (status, message in "".join(printed)) == (1, True)
    assert "no engine to time" in command("bench", saved)[2]


def test_paddle_says_nothing_of_its_own(rtx, convnet):
    verify = ["-m", "paddle2trt", "verify", convnet[0], "--shape", RANGE, "--device", "reference"]
    demo = ["-c", f"import runpy; runpy.run_path({str(DOCS.parent / 'examples/demo.py')!r})"]
    for arguments in (verify, demo):
        ended = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        assert (ended.returncode, ended.stderr) == (0, "")


def test_int8_with_a_file_of_samples(rtx, command, tmp_path):
    spec = [paddle.static.InputSpec([4, 32], "float32", "x")]
    paddle.jit.save(paddle.nn.Linear(32, 32), str(tmp_path / "m"), input_spec=spec)
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).random((4, 32), "float32"))
    flags = [tmp_path / "m", "--precision", "int8"]
    assert "--calibration FILE.npz" in command("inspect", *flags)[2]
    flags += ["--calibration", tmp_path / "x.npz"]
    assert "In INT8:\n  pd_op.matmul x1" in command("inspect", *flags)[1]
    assert (
        command("verify", *flags, "--inputs", tmp_path / "x.npz", "--device", "reference")[0] == 0
    )


def test_refit(rtx, command, tmp_path):
    spec, layers = [paddle.static.InputSpec([1, 2], "float32", "x")], []
    for name in "ab":
        layers.append(paddle.nn.Linear(2, 2))
        paddle.jit.save(layers[-1], str(tmp_path / name), input_spec=spec)
    file = tmp_path / "m.p2trt"
    command("compile", tmp_path / "a", "--device", "reference", "--refittable", "-o", file)
    assert command("refit", file, tmp_path / "b", "-o", file)[0] == 0
    expected = layers[1](paddle.ones([1, 2])).numpy()
    np.testing.assert_allclose(core.load(file)(np.ones((1, 2), "float32"))[0], expected, rtol=1e-5)
