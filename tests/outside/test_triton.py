"""Exported models in a real Triton server, which listens on the loopback address."""

import os
from pathlib import Path

import numpy as np
import paddle
import pytest
import triton_server
from numpy.testing import assert_allclose, assert_array_equal

import core
import paddle2trt

ENVIRONMENT = os.environ.get("PADDLE2TRT_TRITON")
pytestmark = pytest.mark.skipif(not ENVIRONMENT, reason="run `make test-triton`")
http = pytest.importorskip("tritonclient.http") if ENVIRONMENT else None
ROWS = ((1, 4), (2, 4), (8, 4))
TABLE = np.arange(30, dtype="float32").reshape(10, 3)


class Server:
    def __init__(self, repository, port):
        self.repository = repository
        self.client = http.InferenceServerClient(f"127.0.0.1:{port}", concurrency=8)

    def serve(self, name, model, **options):
        paddle2trt.export_triton(model, self.repository, name, backend="python", **options)
        config = self.repository / name / "config.pbtxt"  # this client pauses between requests
        config.write_text(config.read_text().replace("microseconds: 500", "microseconds: 300000"))
        self.client.load_model(name)

    def start(self, model, **feeds):
        from tritonclient.utils import np_to_triton_dtype

        inputs = [
            http.InferInput(name, data.shape, np_to_triton_dtype(data.dtype)).set_data_from_numpy(
                data
            )
            for name, data in feeds.items()
        ]
        return self.client.async_infer(model, inputs)

    def call(self, model, **feeds):
        return outputs(self.start(model, **feeds))


def outputs(request):
    result = request.get_result()
    return [result.as_numpy(one["name"]) for one in result.get_response()["outputs"]]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    (repository := folder / "models").mkdir()
    arguments = Path(ENVIRONMENT), repository, folder / "log", "--model-control-mode=explicit"
    with triton_server.running(*arguments) as port:
        yield Server(repository, port)


@pytest.fixture(params=["reference", "cuda"])
def device(request):
    request.getfixturevalue("gpu" if request.param == "cuda" else "rtx")
    return request.param


def build(source, device, **options):
    version = "8.x" if device == "reference" else None
    return core.compile(source, version, device=device, optimization_level=0, **options)


def test_a_recogniser(server, corpus, rtx):
    model = corpus("PP-OCRv4_rec_trained")
    server.serve("rec", build(model.folder, "reference", shapes=model.shapes), batching=True)
    for feeds, (expected,) in model.samples():
        assert_allclose(server.call("rec", **feeds)[0], expected, atol=1e-3)


def test_a_failed_check_is_an_error_for_that_request_alone(server, program, device):
    def lookup(ids):
        return paddle.nn.functional.embedding(ids, paddle.assign(TABLE)), ids.sum(1)

    name = f"lookup-{device}"
    model = build(program(lookup, "int64", ids=[-1, 4]), device, shapes={"ids": ROWS})
    server.serve(name, model, batching=True)
    good, bad = np.int64([[1, 9, 0, 2]]), np.int64([[1, 10, 0, 2]])
    first, second, third = [server.start(name, ids=ids) for ids in (good, bad, good + 0)]
    with pytest.raises(http.InferenceServerException, match="cannot give a right result"):
        outputs(second)
    with pytest.raises(http.InferenceServerException, match="INT32"):
        server.call(name, ids=good.astype("int32"))
    for rows, sums in (outputs(first), outputs(third), server.call(name, ids=good)):
        assert_array_equal(rows, TABLE[good], strict=True)
        assert_array_equal(sums, np.int64([[12]]), strict=True)


def test_scalars_and_steps_on_paddle(server, program, device):
    source = program(lambda x, k: ((x * k).cumsum(1).sum(), x.argmax(1)), x=[-1, 4], k=[])
    model = build(source, device, shapes={"x": ROWS}, disable_ops=["cumsum"])
    assert "paddle" in model.report.to_dict()["steps"]
    server.serve(name := f"scalars-{device}", model)
    total, best = server.call(name, x=np.float32([[1, 2, 4, 3]]), k=np.float32([2]))
    assert (total.tolist(), best.tolist()) == ([42], [2])
    with pytest.raises(http.InferenceServerException, match=r"outside the compiled range 1\.\.8"):
        server.call(name, x=np.ones((9, 4), "float32"), k=np.float32([2]))
    assert server.client.is_model_ready(name)


def test_a_driven_loop(server, program, device):
    def halves(x):
        def body(x):
            return [paddle.concat([x, x[-1:] / 2])]

        return paddle.static.nn.while_loop(lambda x: x[-1] > 1, body, [x])

    name = f"halves-{device}"
    options = {"shapes": {"x": (1,)}, "fallback": False, "max_size": 4}
    server.serve(name, build(program(halves, x=[-1]), device, **options))
    with pytest.raises(http.InferenceServerException, match="more passes than max_size"):
        server.call(name, x=np.float32([100]))
    assert server.call(name, x=np.float32([8]))[0].tolist() == [8, 4, 2, 1]


def test_concurrent_requests_are_joined(server, program, device):
    name, source = f"joined-{device}", program(lambda x, k: x * k.unsqueeze(1), x=[-1, 4], k=[-1])
    shapes = {"x": ROWS, "k": ((1,), (2,), (8,))}
    server.serve(name, build(source, device, shapes=shapes), batching=True)
    xs = [np.full((1 + n % 3, 4), n, "float32") for n in range(64)]
    requests = [server.start(name, x=x, k=x[:, :1] + 1) for x in xs]
    for x, request in zip(xs, requests, strict=True):
        assert_array_equal(outputs(request)[0], x * (x + 1), strict=True)
    (stats,) = server.client.get_inference_statistics(name)["model_stats"]
    assert stats["inference_count"] == sum(map(len, xs))
    assert stats["execution_count"] < len(xs)


def test_the_server_accepts_the_configuration_of_a_plain_plan(server, program, rtx):
    """This server has no TensorRT backend, which it finds out only after it has validated."""

    def verdict(name):
        with pytest.raises(http.InferenceServerException) as caught:
            server.client.load_model(name)
        return str(caught.value)

    sources = {
        "checked": lambda ids: paddle.nn.functional.embedding(ids, paddle.assign(TABLE)),
        "batched": lambda ids: ids.cast("float32").sum(1),
    }
    for name, function in sources.items():
        source = program(function, "int64", ids=[-1, 4])
        model = core.compile(source, "rtx", shapes={"ids": ROWS}, device="offline")
        model.model.built_with["module"] = "tensorrt"  # the plan itself is never loaded
        options = {"backend": "tensorrt", "batching": name == "batched"}
        paddle2trt.export_triton(model, server.repository, name, **options)
        assert "unable to find backend library for backend 'tensorrt'" in verdict(name)
    config = server.repository / "checked/config.pbtxt"
    config.write_text(config.read_text().replace("dims: [1]", "dims: [1] reshape { shape: [] }"))
    assert "backend library" not in verdict("checked")
