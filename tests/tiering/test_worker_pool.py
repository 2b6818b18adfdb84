"""Workers that die, hang or are busy. Most are stand-ins that only speak the protocol."""

import os
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import paddle2trt
from paddle2trt.tiering import build_policy, installation
from paddle2trt.tiering.engine_store import EngineStore
from paddle2trt.tiering.pool import process, worker_pool
from paddle2trt.tiering.pool.messages import Failure
from paddle2trt.tiering.worker.supervisor import NICENESS
from paddle2trt_runtime.gpu.cuda import device_count
from paddle2trt_runtime.gpu.libraries import NO_WORKSPACE

pytestmark = [pytest.mark.usefixtures("rtx"), pytest.mark.filterwarnings("error:paddle2trt")]

X = np.ones((2, 4), "float32")


def jit(model, **options):
    return paddle2trt.jit(model, **{"device": "reference", "optimization_level": 0} | options)


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


@pytest.fixture
def workers(monkeypatch, tmp_path):
    """Each worker that the test goes on to start. Their folders are in `tmp_path`."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    started = []

    def start(installation):
        started.append(process.Worker(installation))
        return started[-1]

    monkeypatch.setattr(worker_pool, "Worker", start)
    return started


@pytest.mark.parametrize(
    ("boot", "reason"),
    [
        ("import os; os.abort()", "ended on a signal"),
        ("raise MemoryError", "ended with status 1"),
        ("import time; sum(range(2_000_000)); time.sleep(600)", "hangs"),
        ("import os, signal; os.kill(os.getpid(), signal.SIGSTOP)", "hangs"),
        ("while True: pass", "did not finish"),
    ],
)
def test_a_failing_worker_is_tried_three_times(saved, own_pool, workers, monkeypatch, boot, reason):
    own_pool()
    monkeypatch.setattr(process, "BOOT", boot)
    monkeypatch.setattr(process, "STALL_SECONDS", 0.1 if reason == "hangs" else 60)
    monkeypatch.setattr(worker_pool, "START_SECONDS", 0.1 if reason == "did not finish" else 60)
    folder, _ = saved()
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        model = jit(folder)
        (first,) = model(X)
        assert model.wait(120)
    assert (model(X)[0] == first).all() and model.wait(0) and reason in model.stats["reason"]
    assert len(caught) == 1 and len(workers) == 3
    assert not any(os.path.exists(f"/proc/{one.pid}") for one in workers)
    assert not list(folder.parent.glob("paddle2trt-*"))


def test_workers_start_with_their_models_and_are_few_and_nice(
    saved, own_pool, workers, monkeypatch
):
    own_pool(2)
    monkeypatch.setattr(process, "BOOT", "import time; time.sleep(600)")
    folder, _ = saved()
    models = [jit(folder, keep_fp32=[str(index)]) for index in range(3)]
    until(lambda: len(workers) == 2)
    for model in models:
        model(X)
    assert not models[2].wait(0.3) and len(workers) == 2
    nice = min(os.nice(0) + NICENESS, 19)
    assert [os.getpriority(os.PRIO_PROCESS, one.pid) for one in workers] == [nice] * 2


def test_a_build_waits_for_a_worker_that_is_starting_and_has_no_job(
    saved, own_pool, workers, monkeypatch
):
    """So it is when an adapter's form of a model gets the calls."""
    own_pool(3)
    monkeypatch.setattr(process, "BOOT", "import time; time.sleep(600)")
    folder, _ = saved()
    uncalled = jit(folder)
    until(lambda: workers)
    monkeypatch.setattr(EngineStore, "is_warm", lambda _: True)  # so these start no worker
    first, second = (jit(folder, keep_fp32=[name]) for name in "ab")
    first(X)
    assert not first.wait(0.5) and len(workers) == 1
    second(X)
    until(lambda: len(workers) == 2)
    assert uncalled.wait(0)


def test_rivals_build_an_engine_once(saved, workers):
    folder, _ = saved()
    store = jit(folder).dispatcher.store
    lock = until(lambda: store.try_lock("quick"))
    models = [jit(folder), jit(folder)]
    for model in models:
        model(X)
    assert not models[0].wait(0.5)
    lock.release()
    for model in models:
        model.wait()
        model(X)
    assert sorted(model.stats["builds"] for model in models) == [0, 1]
    assert [model.stats["calls"]["tensorrt"] for model in models] == [1, 1]


def test_a_killed_build_is_repeated_and_a_tuned_one_gives_way(saved, workers, monkeypatch):
    sent = []

    def send(worker, message, send=process.Worker.send):
        level = getattr(message, "level", None)
        sent.extend([] if level is None else [level])
        if level is not None and len(sent) in (1, 3):
            os.kill(worker.pid, signal.SIGKILL if level == 0 else signal.SIGSTOP)
        send(worker, message)

    monkeypatch.setattr(process.Worker, "send", send)
    monkeypatch.setattr(build_policy, "SETTLING_SECONDS", 0)
    model = jit(saved()[0], optimization_level=2)
    model(X)
    until(lambda: sent == [0, 0, 2])
    model(np.tile(X, (8, 1)))
    model(np.tile(X, (12, 1)))
    assert model.wait(120) and sent == [0, 0, 2, 0, 2] and model.stats["tier"] == "tuned"


def test_fp16_comes_by_way_of_fp32_and_hot_shapes_come_last(saved, monkeypatch):
    def adopt(policy, tier, built, adopt=build_policy.BuildPolicy.adopt):
        adopt(policy, tier, built)
        engines.extend((e["tier"], e["precision"], e["hot_shapes"]) for e in model.stats["engines"])

    monkeypatch.setattr(build_policy.BuildPolicy, "adopt", adopt)
    monkeypatch.setattr(build_policy, "SETTLING_SECONDS", 0)
    model, engines = jit(saved()[0], precision="fp16", optimization_level=1), []
    lock = until(lambda: model.dispatcher.store.try_lock("tuned"))
    for _ in range(10):
        model(X)
    lock.release()
    until(lambda: len(engines) >= 3)
    assert model.wait(120)
    hot = [{"x": [2, 4]}]
    assert engines == [("quick", "fp32", []), ("tuned", "fp16", []), ("tuned", "fp16", hot)]


def test_tuned_builds_overlap_and_go_on_beside_a_quick_one(saved, own_pool, monkeypatch):
    class StandIn:
        """It starts at once, and never ends a build."""

        is_awaited, job = True, None

        def __init__(self, installation):
            self.code = installation.digest

        def send(self, message):
            self.job = message if hasattr(message, "level") else None

        def reply(self, seconds, cancelled):
            if self.job:
                building[self.job.options.keep_fp32[0][-1]] = self.job.level
                until(cancelled)
                del building[self.job.options.keep_fp32[0][-1]]
                raise process.CancelledError

        is_alive = stop = kill = lambda _: True

    def start(name, tier):
        models.append(model := jit(folder, keep_fp32=[name], optimization_level=2))
        builds = model.dispatcher.builds
        builds.needs_quick = lambda: tier == "quick"
        builds.needs = lambda asked: asked == tier
        builds.ready_to_tune, builds.has_builds_ahead = lambda: tier == "tuned", lambda: True
        pool.schedule(model.dispatcher)

    monkeypatch.setattr(worker_pool, "Worker", StandIn)
    pool, folder, building, models = own_pool(4), saved()[0], {}, []
    for name in "abc":
        start(name, "tuned")
    until(lambda: len(building) == 2)
    tuning = dict(building)
    start("d", "quick")
    start("e", "quick")
    until(lambda: building == tuning | {"d": 0, "e": 0})
    start("f", "quick")
    until(lambda: "f" in building)


def test_an_idle_worker_ends(saved, monkeypatch):
    model = jit(saved()[0])
    model(X)
    model.wait()
    (slot,) = worker_pool.get_pool().slots
    worker = slot.worker
    assert worker.is_alive()
    monkeypatch.setattr(worker_pool, "IDLE_SECONDS", 0)
    until(lambda: not worker.is_alive())


def test_without_a_gpu_paddle_answers(saved, own_pool, workers):
    if device_count():
        pytest.skip("needs a machine with no GPU")
    own_pool()
    folder, _ = saved()
    with pytest.warns(RuntimeWarning, match="no NVIDIA GPU") as caught:
        model = jit(folder, device="cuda")
        model(X)
        model.wait()
    assert model(X)[0].shape == X.shape and len(caught) == len(workers) == 1


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def test_a_killed_supervisor_and_fork_server_are_replaced(workers, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "BOOT", "import time; time.sleep(600)")
    lost, living = (process.Worker(installation.current()) for _ in range(2))
    supervisor = parent_of(lost.pid)
    (left,) = tmp_path.glob(f"paddle2trt-worker-{supervisor}-*")
    os.kill(supervisor, signal.SIGKILL)
    with pytest.raises(process.WorkerError, match="with its supervisor"):
        lost.reply(600, lambda: False)
    until(lambda: not os.path.exists(f"/proc/{supervisor}"))
    os.kill(parent_of(parent_of(living.pid)), signal.SIGKILL)
    later = process.Worker(installation.current())
    assert living.is_alive() and later.is_alive()
    assert not left.exists() and len(list(tmp_path.glob("paddle2trt-*"))) == 2
    for worker in (lost, living, later):
        worker.stop()
    assert not list(tmp_path.glob("paddle2trt-*"))


def test_a_workers_output_is_logged_as_text(tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLE2TRT_LOG", str(tmp_path / "log"))
    monkeypatch.setattr(process, "BOOT", r"import os; os.write(1, b'a\x1b[2J\xff\nunfinished')")
    worker = process.Worker(installation.current())
    until(lambda: not worker.is_alive())
    worker.stop()
    lines = (tmp_path / "log").read_text().splitlines()
    said = [line.split(" ", 2)[2] for line in lines if f"[{worker.pid}]" in line]
    assert said == [r"a\x1b[2J\xff", "unfinished"]


@pytest.mark.parametrize("log", ["/dev/full", "absent/log", "."])
def test_a_worker_can_print_though_its_log_is_lost(log, monkeypatch):
    monkeypatch.setenv("PADDLE2TRT_LOG", log)
    monkeypatch.setattr(process, "BOOT", "print(200_000 * 'x', flush=True); raise SystemExit(5)")
    worker = process.Worker(installation.current())
    with pytest.raises(process.WorkerError, match="with status 5"):
        worker.reply(600, lambda: False)
    worker.stop()


@pytest.mark.parametrize("place", ["sampling.Sampler.counts", "engine_store.EngineStore.try_lock"])
def test_an_exception_in_choosing_a_build_costs_only_that_model(
    saved, own_pool, monkeypatch, place
):
    own_pool()

    def fail(*_):
        raise ValueError("a bug")

    warns = pytest.warns(RuntimeWarning, match="no new engine: ValueError: a bug")
    with warns, monkeypatch.context() as patch:
        patch.setattr(f"paddle2trt.tiering.{place}", fail)
        patch.setattr(EngineStore, "is_warm", lambda _: True)  # so that no build is under way
        broken = jit(saved()[0])
        broken(X)
        assert broken.wait(120)
        until(lambda: warns.list)
    sound = jit(saved(name="other", seed=1)[0])
    sound(X)
    assert sound.wait(120) and sound.stats["tier"] == "quick"


@pytest.mark.parametrize(
    ("limit", "cause", "is_blamed"),
    [(32, NO_WORKSPACE, True), (32, "another cause", False), (None, NO_WORKSPACE, False)],
)
def test_a_build_that_fails_for_a_workspace_limit_names_the_flag(saved, limit, cause, is_blamed):
    model = jit(saved()[0], workspace_mb=limit)
    with pytest.warns(RuntimeWarning):
        model.dispatcher.builds.fail("quick", Failure(f"it cannot be built\n{cause}"))
    first = model.stats["reason"].splitlines()[0]
    assert ("limit of 32 MiB" in first and "--workspace-mb" in first) == is_blamed
    assert cause in model.stats["reason"]
