"""Chains around a matrix product that need a fence on TensorRT 8.6, and some that do not."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import core
from core.reference.description import decode
from core.testing import Case, Input

ROWS, SEQUENCES = Input((1, 8), (3, 8), (4, 8)), Input((1, 6, 8), (3, 6, 8), (4, 6, 8))


def weight(*shape):
    return paddle.assign(np.random.default_rng(shape).uniform(-1, 1, shape).astype("float32"))


def normal(x):
    """A layer norm, which hands the layers after it to the compiler that has these faults."""
    return F.layer_norm(x, [8], weight(8) + 2, weight(8))


def linear(x, width=12):
    return x @ weight(x.shape[-1], width) + weight(width)


def reshaped(step, shape=(-1, 3, 4)):
    return lambda x: step(linear(normal(x)).reshape(shape))


def batch_norm(x):
    return F.batch_norm(x, weight(3), weight(3) + 2, weight(3) - 2, weight(3) * 3)


def stacked(x):
    y = normal(x)
    return paddle.stack([y, y * 0.5], 1) @ weight(8, 12)


def stacked_sums(x):
    sums = x.sum(-1, keepdim=True)
    return paddle.gather(linear(paddle.stack([sums, -sums], 2)), paddle.assign([1, 0, 0, 1]), 2)


def spatial_transformer(x):
    theta = linear(x.mean([2, 3]), 6).reshape([-1, 2, 3]) * 0.1 + paddle.eye(2, 3)
    return F.grid_sample(x, F.affine_grid(theta, [paddle.shape(x)[0], 3, 16, 20]))


HAZARDS = {
    "scaled": (reshaped(lambda y: y * 0.5), ROWS),
    "shifted": (reshaped(lambda y: y + weight(4)), ROWS),
    "gelu": (reshaped(F.gelu), ROWS),
    "exp": (reshaped(paddle.exp), ROWS),
    "sigmoid": (reshaped(F.sigmoid), ROWS),
    "tanh": (reshaped(F.tanh), ROWS),
    "batch-norm": (reshaped(batch_norm, (-1, 3, 2, 2)), ROWS),
    "flattened": (reshaped(lambda y: y * 0.5, (-1, 1, 1)), ROWS),
    "stacked": (stacked, SEQUENCES),
    "stacked-sums": (stacked_sums, SEQUENCES),
    "transformer": (spatial_transformer, Input((1, 3, 8, 8), (2, 3, 8, 9), (2, 3, 9, 9))),
}
NEIGHBOURS = {
    "softmax": (reshaped(F.softmax), ROWS),
    "sum": (reshaped(lambda y: y.sum(-1)), ROWS),
    "heads": (reshaped(lambda y: y.transpose([0, 2, 1, 3]) * 0.5, (0, 0, 3, 4)), SEQUENCES),
}


@pytest.mark.parametrize("name", [*HAZARDS, *NEIGHBOURS])
def test_chain(name, prove):
    prove(Case("pd_op.matmul", *(HAZARDS | NEIGHBOURS)[name]))


@pytest.mark.parametrize("version", ["8.x", "10.x"])
@pytest.mark.parametrize("name", [*HAZARDS, *NEIGHBOURS])
def test_only_hazards_on_8_are_fenced(name, version, rtx, program):
    function, x = (HAZARDS | NEIGHBOURS)[name]
    model = program(function, x=x._declared())
    compiled = core.compile(model, version, shapes={"x": x._shapes}, device="reference")
    kinds = [layer.attrs.get("type") for layer in decode(compiled._model.steps[0].blob).layers]
    assert ("LEAKY_RELU" in kinds) == (name in HAZARDS and version == "8.x")
