"""Handles in front of an engine on the GPU, or its mock: what is copied, and who owns it."""

import mmap
import multiprocessing
import types

import mock_cuda
import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from paddle import inference

from paddle2trt.dropin import transfers
from paddle2trt.tiering import trials
from paddle2trt.tiering.pool.worker_pool import WorkerPool
from paddle2trt_runtime.gpu import copy_threads, cuda
from runtime.tests.conftest import deploy, driver, on_mock  # noqa: F401 (fixtures)

pytestmark = [pytest.mark.usefixtures("installed"), pytest.mark.filterwarnings("ignore:.*too late")]

ROWS = 1 << 17  # of 16 bytes
RANGE = [[1, 4], [ROWS, 4], [2 * ROWS, 4]]


def rows(seed, count=ROWS):
    return np.random.default_rng(seed).standard_normal((count, 4), "float32")


@pytest.fixture
def dropin_device(request, monkeypatch):
    on_gpu = request.node.callspec.params["deploy"] == "gpu"
    request.getfixturevalue("gpu" if on_gpu else "rtx")
    monkeypatch.setattr(trials, "TIMED_DEVICES", ())  # Paddle is faster on so small a model
    return "cuda" if on_gpu else "reference"


@pytest.fixture
def predictor(as_layer, tmp_path, deploy, monkeypatch):  # noqa: F811
    """A predictor of (2 * x, -x), whose engine has been replaced with one from `deploy`."""
    spec = [paddle.static.InputSpec([None, 4], "float32", "x")]
    paddle.jit.save(as_layer(lambda x: (2 * x, -x)), str(tmp_path / "model"), spec)
    config = inference.Config(str(tmp_path / "model.json"), str(tmp_path / "model.pdiparams"))
    config.disable_glog_info()
    config.set_trt_dynamic_shape_info(*({"x": RANGE[point]} for point in (0, 2, 1)))
    predictor = inference.create_predictor(config)
    run(predictor, rows(0, 2))
    assert predictor.wait(120)
    (engine,) = predictor._route.dispatcher.engines.loaded
    pipeline = deploy(tmp_path / "model", shapes={"x": RANGE})._pipeline()
    pipeline.model.report.update({k: engine.pipeline.model.report[k] for k in ("jit", "check")})
    engine.pipeline = pipeline
    monkeypatch.setattr(WorkerPool, "schedule", lambda *_: None)  # so that no other replaces it
    return predictor


@pytest.fixture(autouse=True)
def shared_pages(monkeypatch):
    """The mock's memory becomes whole pages that a forked child shares with its parent."""

    def full(size, value, dtype):
        block = np.frombuffer(mmap.mmap(-1, size), dtype)
        block.fill(value)
        return block

    monkeypatch.setattr(mock_cuda, "np", types.SimpleNamespace(**vars(np) | {"full": full}))


def is_pinned(array):
    with (gpu := cuda.get_gpu(0)):
        return gpu.is_pinned(array.ctypes.data)


def run(predictor, x):
    predictor.get_input_handle("x").copy_from_cpu(x)
    predictor.run()
    return list(map(predictor.get_output_handle, predictor.get_output_names()))


def test_results_are_the_applications_own(predictor):
    kept = []
    for seed, count in enumerate([ROWS, ROWS, 3, 2, 2 * ROWS, ROWS - 1, 3 * ROWS, ROWS]):
        doubled, negated = run(predictor, x := rows(seed, count))
        expected, x[:] = x.copy(), 0
        assert (doubled.shape(), doubled.type()) == ([count, 4], inference.DataType.FLOAT32)
        doubled.copy_to_cpu().fill(0)
        kept.append((expected, doubled.copy_to_cpu(), negated.copy_to_cpu()[1:]))
    (tensor, _) = predictor.run([paddle.to_tensor(x := rows(9))])
    run(predictor, -x)
    assert_allclose(tensor, 2 * x)
    for x, doubled, negated in kept:
        assert_allclose(doubled, 2 * x)
        assert_allclose(negated, -x[1:])
    assert predictor.stats["calls"]["paddle"] == 2  # the first call, and the one out of range


def test_a_result_crosses_only_when_asked_for_and_the_host_copies_nothing(predictor, monkeypatch):
    gpu, x, sizes = cuda.get_gpu(0), rows(1), []
    plain = gpu.pinned.empty

    def empty(*arguments, **options):
        sizes.append((array := plain(*arguments, **options)).nbytes)
        return array

    monkeypatch.setattr(gpu.pinned, "empty", empty)
    doubled, _ = run(predictor, x)
    assert sizes == [x.nbytes]
    assert is_pinned(predictor.get_input_handle("x").data)
    result = doubled.copy_to_cpu()
    assert sizes == [x.nbytes] * 2 and is_pinned(result)
    assert_allclose(result, 2 * x)


def test_threads_copy_a_large_input_of_any_layout(predictor, monkeypatch):
    monkeypatch.setattr(transfers, "PAGEABLE", 0)
    monkeypatch.setattr(transfers, "PIECE", 300_000)
    monkeypatch.setattr(copy_threads, "COUNT", 2)
    handle = predictor.get_input_handle("x")
    for x in (rows(1), np.asfortranarray(rows(2)), rows(3).reshape(1, 2, -1, 4)[..., ::-1]):
        handle.copy_from_cpu(x)
        assert_array_equal(handle.copy_to_cpu(), x)


@pytest.mark.parametrize(("capability", "tf32"), [("7.5", None), ("8.0", False)])
def test_the_stats_say_whether_tf32_is_left_unused(predictor, monkeypatch, capability, tf32):
    monkeypatch.setattr(cuda.get_gpu(0), "capability", capability)
    predictor.dispatcher.engines._update_stats()
    assert predictor.stats["engines"][0]["tf32"] is tf32


def test_a_sample_outlasts_the_buffer_that_it_came_from(predictor):
    run(predictor, x := rows(1, 3 * ROWS))
    run(predictor, rows(2))
    samples = predictor._route.dispatcher.sampler.samples
    (sample,) = (one for one in samples if one.feeds["x"].shape == x.shape)
    assert_array_equal(sample.feeds["x"], x)


@pytest.mark.parametrize("source", ["handles", "pipeline"])
def test_a_forked_child_keeps_its_own_copy_of_a_result(predictor, source):
    context = multiprocessing.get_context("fork")
    x = rows(1)
    if source == "handles":
        doubled, negated = (handle.copy_to_cpu() for handle in run(predictor, x))
    else:  # as `Compiled.run` calls it
        doubled, negated = predictor.dispatcher.engines.loaded[0].pipeline.run({"x": x})
    assert is_pinned(doubled)
    changed = context.Event()

    def read_and_write():
        assert changed.wait(60)
        assert_array_equal(doubled, 2 * x)
        negated.fill(0)

    (child := context.Process(target=read_and_write)).start()
    doubled.fill(0)  # as a later call would, once the parent has dropped it
    changed.set()
    child.join()
    assert child.exitcode == 0
    assert_array_equal(negated, -x)
