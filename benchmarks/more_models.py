"""Adds ViT-S/16 and MobileNetV3, with seeded weights, to the corpus for the benchmarks.

The corpus's own vision transformer is of no use to the ONNX route, whose simplifiers fail on it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F
from common import model_folder
from paddle import nn

SIDE, PATCH, WIDTH, HEADS, DEPTH, CLASSES = 224, 16, 384, 6, 12, 1000
TOKENS, HEAD = (SIDE // PATCH) ** 2 + 1, WIDTH // HEADS


class Block(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.projection = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Any) -> Any:
        qkv = self.qkv(self.before_attention(x)).reshape([-1, TOKENS, 3, HEADS, HEAD])
        qkv = qkv.transpose([2, 0, 3, 1, 4])
        weights = F.softmax(qkv[0] @ qkv[1].transpose([0, 1, 3, 2]) * HEAD**-0.5)
        mixed = (weights @ qkv[2]).transpose([0, 2, 1, 3]).reshape([-1, TOKENS, WIDTH])
        x = x + self.projection(mixed)
        return x + self.mlp(self.before_mlp(x))


class VisionTransformer(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2D(3, WIDTH, PATCH, PATCH)
        self.summary = self.create_parameter([1, 1, WIDTH])
        self.positions = self.create_parameter([1, TOKENS, WIDTH])
        self.blocks = nn.Sequential(*(Block() for _ in range(DEPTH)), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, x: Any) -> Any:
        patches = self.patches(x).flatten(2).transpose([0, 2, 1])
        summary = self.summary.expand([paddle.shape(x)[0], 1, WIDTH])
        return self.head(self.blocks(paddle.concat([summary, patches], 1) + self.positions)[:, 0])


def vision_transformer() -> nn.Layer:
    model = VisionTransformer()
    for name, weights in model.named_parameters():
        if weights.ndim == 1:  # or the ONNX route would drop biases of 0 and scales of 1
            weights.set_value(float(name.endswith("weight")) + 0.02 * paddle.randn(weights.shape))
    return model


def mobile_network() -> nn.Layer:
    """Its batch norms take one batch's statistics, or the activations would shrink to nothing."""
    model = paddle.vision.models.mobilenet_v3_small()
    for layer in model.sublayers():
        if isinstance(layer, nn.BatchNorm2D):
            layer._momentum = 0.0  # noqa: SLF001
            layer.bias.set_value(1 + 0.2 * paddle.randn(layer.bias.shape))
    with paddle.no_grad():
        model(paddle.randn([4, 3, SIDE, SIDE]))
    return model


def main() -> None:
    for name, make in (("ViT_small", vision_transformer), ("MobileNetV3_small", mobile_network)):
        paddle.seed(0)
        folder, model = model_folder(name), make()
        model.eval()
        spec = paddle.static.InputSpec([None, 3, SIDE, SIDE], "float32", "x")
        paddle.jit.save(model, str(folder / "inference"), input_spec=[spec])
        np.savez(folder / "sample0.npz", x=paddle.randn([1, 3, SIDE, SIDE]).numpy())


if __name__ == "__main__":
    main()
