"""Programs that have bfloat16 or float16 tensors."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import paddle
import pytest
from ml_dtypes import bfloat16
from old_programs import KINDS, File

import core
from core.registry.selection import Registry
from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.builder.compilation import Compilation
from paddle2trt_compiler.frontend.load import load
from paddle2trt_compiler.options import Options

X, W = np.random.default_rng(0).standard_normal((2, 4, 4)).astype(bfloat16)
TRUTH = np.tanh(X.astype("float32") @ W.astype("float32"))
TARGETS = [("8.x", "fp32"), ("10.x", "fp32"), ("10.x", "bf16"), ("11.x", "fp16"), ("rtx", "bf16")]


def build(model, version, **options):
    return core.compile(model, version, device="reference", cache=False, check=True, **options)


def project(x, w):
    return paddle.tanh(x @ w)


@pytest.mark.parametrize(("version", "precision"), TARGETS)
def test_bfloat16_inside_a_program(rtx, program, version, precision):
    def inside(x, w):
        return project(x.astype("bfloat16"), w.astype("bfloat16")).astype("float32")

    model = build(program(inside, x=[4, 4], w=[4, 4]), version, precision=precision, fallback=False)
    np.testing.assert_allclose(model(X.astype("f4"), W.astype("f4"))[0], TRUTH, atol=2e-2)


@pytest.mark.parametrize(("version", "precision"), TARGETS)
def test_inputs_and_outputs_keep_their_dtype(rtx, program, version, precision):
    model = build(program(project, "bfloat16", x=[4, 4], w=[4, 4]), version, precision=precision)
    ends = ["paddle"] if version == "8.x" else []
    assert model.report.to_dict()["steps"] == [*ends, "tensorrt", *ends]
    (found,) = model(X, W)
    assert found.dtype == bfloat16
    np.testing.assert_allclose(found.astype("float32"), TRUTH, atol=2e-2)


def test_tensorrt_rtx_builds_bfloat16_ports(rtx, program):
    main = program(project, "bfloat16", x=[4, 4], w=[4, 4])
    model = core.compile(main, "rtx", device="offline", cache=False, fallback=False)
    assert model.report.to_dict()["steps"] == ["tensorrt"]


def test_an_old_file_is_checked(tmp_path):
    file = File()
    down, up = (file.declare([-1, 2, -1, 4]) for _ in range(2))
    for variable in file.block.vars[-2:]:
        variable.type.dense_tensor.tensor.data_type = KINDS.BF16
    file.add("cast", {"X": "x"}, {"Out": down}, in_dtype=KINDS.FP32, out_dtype=KINDS.BF16)
    file.add("tanh", {"X": down}, {"Out": up})
    folder = file.save(tmp_path, file.op("cast", up, in_dtype=KINDS.BF16, out_dtype=KINDS.FP32))
    x = X.astype("float32").reshape(1, 2, 2, 4)
    model = build(folder, "8.x", shapes={"x": x.shape}, fallback=False)
    assert model.report.to_dict()["check"]["compared"]
    np.testing.assert_allclose(model(x)[0], np.tanh(x), atol=1e-2)


@pytest.mark.parametrize(
    ("dtype", "precision", "what"),
    [("float32", "bf16", 'precision="bf16"'), ("bfloat16", "fp32", "a bfloat16 input or output")],
)
def test_a_gpu_without_bfloat16_is_named(rtx, program, dtype, precision, what):
    backend, options = Backend.choose("10.x", "reference", 0), Options(precision=precision)
    graph = load(program(paddle.tanh, dtype, x=[4])).graph
    compilation = Compilation(graph, None, backend.target, options, Registry.of(options))

    def check(name, capability):
        gpu = SimpleNamespace(name=name, capability=capability)
        compilation.check_gpu(replace(backend, device="cuda", gpu=gpu))

    check("A100", "8.0")
    with pytest.raises(core.Error, match=f"{what} needs compute capability 8.0, and T4 has 7.5"):
        check("T4", "7.5")


@pytest.mark.parametrize("left", ["tanh", "softmax", "matmul"])
def test_a_float16_op_runs_on_paddles_cpu_without_its_kernel(tmp_path, left):
    file = File()
    half = file.op("cast", "x", in_dtype=KINDS.FP32, out_dtype=KINDS.FP16)
    half = file.op("softmax", file.op("tanh", half))
    half = file.op("matmul_v2", {"X": half, "Y": half}, [-1, 2, -1, -1], trans_y=True)
    for variable in file.block.vars[-4:]:
        variable.type.dense_tensor.tensor.data_type = KINDS.FP16
    x = X.astype("float32").reshape(1, 2, 2, 4)
    model = build(file.save(tmp_path, half), "8.x", shapes={"x": x.shape}, disable_ops=[left])
    shares = np.exp(np.tanh(x)) / np.exp(np.tanh(x)).sum(-1, keepdims=True)
    assert model(x)[0].dtype == np.float16
    np.testing.assert_allclose(model(x)[0], shares @ shares.swapaxes(2, 3), atol=2e-3)
