"""`paddle2trt.jit`, with real engines."""

import numpy as np
import paddle

import paddle2trt
from paddle2trt.tiering import trials


def test_a_tuned_engine_takes_over(gpu, convnet, own_pool, monkeypatch):
    own_pool()
    monkeypatch.setattr(trials, "_is_won", bool)  # on so small a model, any side may be faster
    folder, layer = convnet
    model = paddle2trt.jit(folder)
    for side in (32, 32, 32, 64):
        model(np.ones((1, 3, side, side), "float32"))
    assert model.wait(300)
    for side in (32, 64, 96):
        x = np.random.default_rng(side).standard_normal((1, 3, side, side), "float32")
        np.testing.assert_allclose(model(x)[0], layer(paddle.to_tensor(x)).numpy(), atol=1e-5)
    stats = model.stats
    assert (stats["tier"], stats["calls"]) == ("tuned", {"paddle": 4, "tensorrt": 3})
