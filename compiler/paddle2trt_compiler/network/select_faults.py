"""The selects that TensorRT 8.6 simplifies wrongly."""

from collections.abc import Iterator

import numpy as np

from paddle2trt_compiler.network.description import Layer
from paddle2trt_compiler.network.flow import Flow


def broadcasting_selects(flow: Flow) -> Iterator[Layer]:
    """Yield each select of a static shape whose sides are equal, and smaller than its condition.

    The builder replaces it with one side, which it does not broadcast. Readers then read past the
    end of that side.
    """
    for layer in flow.of_type("SELECT"):
        (_, x, y), shape = layer.operands, layer.outputs[0].shape
        if shape is None or -1 in shape or x.shape == y.shape == shape:
            continue
        data = [one for one in map(flow.constant, (x, y)) if one is not None]
        if x is y or (len(data) == 2 and np.equal(*data).all() and _same_signs(*data)):
            yield layer


def _same_signs(x: np.typing.ArrayLike, y: np.typing.ArrayLike) -> bool:
    return bool(np.all(np.signbit(x) == np.signbit(y)))
