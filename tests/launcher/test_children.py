"""The Pythons that an application starts import paddle2trt only when they need it."""

import subprocess
import sys

import pytest

PARENT = """
import subprocess, sys
subprocess.check_call([sys.executable, '-c', sys.argv[1]], cwd='own')
"""
RUN = [sys.executable, "-m", "paddle2trt", "run", "--device", "reference"]
REPORT = """
from paddle2trt.dropin import hooks
print(hooks.OPTIONS["device"], type(paddle.__loader__).__name__, paddle.offered)
"""
# What stands for Paddle says whether paddle2trt was there before it ran.
PADDLE = "import sys; offered = 'paddle2trt.dropin.hooks' in sys.modules"
THREADS = """
import threading
names = ("paddle", "paddle2trt") * 3
threads = [threading.Thread(target=__import__, args=[name]) for name in names]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
import paddle
"""


def child(source, folder):
    (folder / "own").mkdir()
    (folder / "own/paddle.py").write_text(PADDLE)
    words = [*RUN, "-c", PARENT, source]
    done = subprocess.run(words, capture_output=True, text=True, cwd=folder, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_child_without_paddle_imports_nothing_of_ours(tmp_path):
    source = "import sys; print([name for name in sys.modules if name.startswith('paddle')])"
    assert child(source, tmp_path) == "[]\n"


@pytest.mark.parametrize(
    "source",
    [
        "import paddle",
        "import paddle2trt, paddle",
        "import os; os.environ.clear(); import paddle",
        "import importlib.util; importlib.util.find_spec('paddle'); import paddle",
        THREADS,
    ],
    ids=["plain", "ours first", "no environment", "looked for", "threads"],
)
def test_a_child_gets_the_options_before_paddle_runs(source, tmp_path):
    assert child(source + REPORT, tmp_path) == "reference SourceFileLoader True\n"
