"""On TensorRT 8 in fp16, self-attention's scale is folded into the weights, so that it is fused."""

from functools import partial

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import core
from core.testing import Case, Input
from paddle2trt_compiler.network.description import decode
from paddle2trt_compiler.network.flow import Flow

TOKENS, HEADS, HEAD = 37, 2, 32
WIDTH, SCALE = HEADS * HEAD, HEAD**-0.5
WEIGHTS = [WIDTH, WIDTH], [WIDTH, WIDTH], [WIDTH]
BATCHES = [(batch, TOKENS, WIDTH) for batch in (1, 3, 4)]
LENGTHS = [(1, 1, WIDTH), (2, TOKENS, WIDTH), (3, 130, WIDTH)]


def split(x, heads=HEADS):
    return x.reshape([0, 0, heads, WIDTH // heads]).transpose([0, 2, 1, 3])


def product(q, k, heads=HEADS):
    return paddle.matmul(split(q, heads), split(k, heads), transpose_y=True)


def mix(logits, v):
    mixed = F.softmax(logits) @ split(v, logits.shape[1])
    return mixed.transpose([0, 2, 1, 3]).flatten(2)


def mask(x):
    return (x[:, None, None, :, 0] > 0).cast("float32") * -1e4


def scaled_queries(x, q, k, v):
    return mix(paddle.matmul(split(q(x)) * SCALE, split(k(x)), transpose_y=True), v(x))


def returned_queries(x, q, k, v):
    return mix(product(queries := q(x), k(x)) * SCALE, v(x)), queries


# Each takes the input and the three projections, and says how many scales stay in the network.
FORMS = {
    "scores": (lambda x, q, k, v: mix(product(q(x), k(x)) * SCALE, v(x)), 0),
    "divided": (lambda x, q, k, v: mix(product(q(x), k(x)) / paddle.to_tensor(6.0), v(x)), 0),
    "queries": (scaled_queries, 0),
    "returned queries": (returned_queries, 1),
    "both sides": (lambda x, q, k, v: mix(product(q(x) * 0.4, k(x) * 0.4), v(x)), 2),
    "twice": (lambda x, q, k, v: mix(product(q(x) * 0.5, k(x)) * SCALE, v(x)), 2),
    "masked": (lambda x, q, k, v: mix(product(q(x), k(x)) * SCALE + mask(x), v(x)), 1),
    "queries are keys": (lambda x, q, k, v: mix(product(y := q(x), y) * SCALE, v(x)), 1),
    "positions are added": (lambda x, q, k, v: mix(product(q(x) + x, k(x)) * SCALE, v(x)), 1),
    "other values": (lambda x, q, k, v: mix(product(q(x), k(x)) * SCALE, v(x.tanh())), 1),
    "small heads": (lambda x, q, k, v: mix(product(q(x), k(x), 8) * SCALE, v(x)), 1),
    "tiny": (lambda x, q, k, v: mix(product(q(x), k(x)) * 0.01, v(x)), 1),
}


def attention(form):
    """The keys share the queries' bias, and the values their weights. Neither may be scaled."""

    def function(x, first, second, bias):
        layers = (first, bias), (second, bias), (first, None)
        return FORMS[form][0](x, *(partial(F.linear, weight=w, bias=b) for w, b in layers))

    return function


@pytest.mark.parametrize("form", ["scores", "divided", "queries", "returned queries"])
def test_matches_paddle(prove, form):
    weights = [Input(size, low=-0.2, high=0.2, constant=True) for size in WEIGHTS]
    prove(Case([], attention(form), Input(*BATCHES, low=-2, high=2), *weights, precisions=["fp16"]))


class Attention(paddle.nn.Layer):
    def __init__(self, form, size=0.2):
        super().__init__()
        uniform = paddle.nn.initializer.Uniform(-size, size)
        make = partial(self.create_parameter, default_initializer=uniform)
        self.first, self.second, self.bias = map(make, WEIGHTS)
        self.function = attention(form)

    def forward(self, x):
        return self.function(x, self.first, self.second, self.bias)


def saved(layer, folder, shapes=BATCHES):
    declared = [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes, strict=True)]
    paddle.jit.save(layer, str(folder / "inference"), [paddle.static.InputSpec(declared, name="x")])
    return folder


def scales_left(layer, folder, shapes=BATCHES, version="8.x", precision="fp16"):
    options = {"shapes": {"x": shapes}, "device": "reference", "check": False}
    compiled = core.compile(saved(layer, folder, shapes), version, precision=precision, **options)
    needed = Flow(decode(compiled.model.steps[0].blob)).layers
    scaled = (one.outputs[0] for one in needed if one.attrs.get("op") in ("PROD", "DIV"))
    return sum(tensor.shape[1] != 1 for tensor in scaled)  # a mask has one head


@pytest.mark.parametrize("form", FORMS)
def test_which_scales_are_folded(rtx, form, tmp_path):
    assert scales_left(Attention(form), tmp_path) == FORMS[form][1]


@pytest.mark.parametrize(
    "options",
    [{"shapes": LENGTHS}, {"shapes": BATCHES[:1] * 3}, {"precision": "fp32"}, {"version": "10.x"}],
    ids=["varying tokens", "static", "fp32", "TensorRT 10"],
)
def test_the_scale_stays_elsewhere(rtx, options, tmp_path):
    assert scales_left(Attention("scores"), tmp_path, **options) == 1


def test_the_scale_stays_beside_tiny_weights(rtx, tmp_path):
    assert scales_left(Attention("scores", 2e-4), tmp_path) == 1


@pytest.mark.parametrize(("device", "needs"), [("reference", "rtx"), ("cuda", "gpu")])
def test_refitted_and_guarded(device, needs, request, tmp_path):
    request.getfixturevalue(needs)
    options = {"shapes": {"x": BATCHES}, "precision": "fp16", "device": device}
    options["optimization_level"] = 0
    source, retrained = saved(Attention("scores"), tmp_path / "a"), Attention("scores")
    compiled = core.compile(source, "8.x", refittable=True, **options)
    compiled.refit(saved(retrained, tmp_path / "b"), check=False)
    x = np.random.default_rng(0).uniform(-2, 2, BATCHES[1]).astype("float32")
    np.testing.assert_allclose(compiled(x)[0], retrained(paddle.to_tensor(x)), atol=2e-2)
    with pytest.raises(core.Error, match="fp16"):
        compiled(x * 1000)
