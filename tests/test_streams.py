"""Streaming models, whose first chunk has empty caches and skips the code that reads them."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.static import InputSpec

import core

RNG = np.random.default_rng(0)


class Block(nn.Layer):
    """Attention over the cached keys and values, then a causal convolution over cached frames."""

    def __init__(self):
        super().__init__()
        self.project, self.conv = nn.Linear(4, 12), nn.Conv1D(4, 4, 3)

    def forward(self, x, past, frames):
        q, k, v = self.project(x).unsqueeze(1).chunk(3, -1)
        if paddle.shape(past)[0] > 0:
            old_keys, old_values = paddle.split(past, 2, -1)
            k, v = paddle.concat([old_keys, k], 2), paddle.concat([old_values, v], 2)
        y = (F.softmax(paddle.matmul(q, k, transpose_y=True)) @ v).squeeze(1).transpose([0, 2, 1])
        if paddle.shape(frames)[2] == 0:
            y = F.pad(y, [2, 0], data_format="NCL")
        else:
            y = paddle.concat([frames, y], 2)
        return self.conv(y).transpose([0, 2, 1]), paddle.concat([k, v], -1), y[:, :, -2:]


SHAPES = {
    "x": ((1, 2, 4), (2, 3, 4), (3, 4, 4)),
    "past": ((0, 0, 0, 0), (2, 1, 3, 8), (3, 1, 12, 8)),
    "frames": ((0, 0, 0), (2, 4, 2), (3, 4, 2)),
}
SPECS = [
    InputSpec([None, None, 4], "float32", "x"),
    InputSpec([None] * 4, "float32", "past"),
    InputSpec([None] * 3, "float32", "frames"),
]


def check_streams(**options):
    paddle.seed(0)
    layer = Block()
    model = core.compile(layer, input_spec=SPECS, shapes=SHAPES, cache=False, **options)
    assert model.report.to_dict()["steps"] == ["tensorrt"]
    for batch in (1, 3):
        caches = [np.zeros(SHAPES[name][0], "float32") for name in ("past", "frames")]
        for length in (4, 2, 3):
            x = RNG.standard_normal((batch, length, 4), "float32")
            found, wanted = model(x, *caches), layer(*map(paddle.to_tensor, (x, *caches)))
            for got, want in zip(found, wanted, strict=True):
                assert (got.shape, got.dtype) == (want.numpy().shape, want.numpy().dtype)
                np.testing.assert_allclose(got, want.numpy(), atol=1e-4)
            caches = found[1:]


@pytest.mark.parametrize(("version", "fallback"), [("8.x", True), ("8.x", False), ("10.x", True)])
def test_a_stream_starts_from_empty_caches(rtx, version, fallback):
    check_streams(trt_version=version, device="reference", fallback=fallback)


def test_a_stream_builds_on_tensorrt_rtx(rtx):
    options = {"device": "offline", "cache": False, "optimization_level": 0}
    model = core.compile(Block(), "rtx", input_spec=SPECS, shapes=SHAPES, **options)
    assert model.report.to_dict()["steps"] == ["tensorrt"]


def test_a_stream_on_the_gpu(gpu):
    check_streams(optimization_level=0)


class Decoder(nn.Layer):
    def __init__(self, penalty):
        super().__init__()
        self.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, dropout=0), 2)
        self.penalty = penalty

    def forward(self, x, mask):
        seen = paddle.tril(paddle.ones([5, 5])) * mask.unsqueeze([1, 2]).astype("float32")
        return self.layers(x, self.penalty(seen))[:, -1]


PENALTIES = {
    "product": lambda seen: (1 - seen) * -1e9,
    "lowest": lambda seen: (1 - seen) * float(np.finfo("float32").min),
    "select": lambda seen: paddle.where(seen > 0, seen - 1, paddle.full_like(seen, -1e30)),
    "bools": lambda seen: seen > 0,
}


@pytest.mark.parametrize("name", PENALTIES)
def test_prompts_padded_on_the_left_in_fp16(name):
    """A pad token sees no key. Its row must stay finite, or the next layer spreads the NaN."""
    layer, x = Decoder(PENALTIES[name]), RNG.standard_normal((2, 5, 8), "float32")
    layer.eval()
    mask = np.array([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]])
    wanted = layer(paddle.to_tensor(x), paddle.to_tensor(mask)).numpy()
    specs = [InputSpec(x.shape, "float32", "x"), InputSpec(mask.shape, "int64", "mask")]
    options = {"precision": "fp16", "device": "reference", "cache": False}
    model = core.compile(layer, "8.x", input_spec=specs, **options)
    np.testing.assert_allclose(model(x, mask)[0], wanted, atol=2e-2, equal_nan=False)


def test_a_cache_whose_rank_varies_stays_on_paddle(program):
    """An empty first axis is not squeezed, so the first chunk's cache keeps one axis more."""

    def history(cache):
        return paddle.shape(paddle.squeeze(cache[:1], 0))[-1] * 2

    shapes = {"cache": ((0, 0, 0), (2, 4, 3), (2, 4, 3))}
    options = {"shapes": shapes, "device": "reference", "cache": False}
    model = core.compile(program(history, cache=[-1, -1, -1]), "8.x", **options)
    assert [model(np.zeros(shape, "float32"))[0] for shape in shapes["cache"]] == [0, 6, 6]
