"""A global average in half precision is slow on a large image with few channels.

Its kernel divides the work by channel only, so most of the GPU idles. docs/speed.md has the
measurements behind the limits here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from paddle2trt_compiler.tensor import dim
from paddle2trt_compiler.tensor.derive import derive
from paddle2trt_compiler.tensor.dim import Dim, Size
from paddle2trt_compiler.tensor.network_builder import NetworkBuilder
from paddle2trt_compiler.tensor.node import FLOAT16, FLOAT32, Limits, is_static
from paddle2trt_compiler.tensor.precision import LayerPrecision
from paddle2trt_compiler.tensor.tensor import Tensor
from paddle2trt_compiler.tensor.traits import Plain

MOST_PLANES = 256  # images times channels; more keep the GPU busy as they are
LEAST_PIXELS = 2**13
LEAST_PIXELS_TO_RESCALE = 2**16  # where the correction for padding is computed in every call


def pool_first(
    plain: Plain,
    builder: NetworkBuilder,
    x: Tensor,
    name: str,
    axes: Sequence[int],
    shape: Sequence[Size],
    limits: Limits | None,
) -> Tensor:
    """Average square blocks, and then the blocks. A factor undoes the zeros of the padding."""
    if name != "AVG" or x.ndim != 4 or tuple(axes) != (2, 3) or not _may_pool(builder, x):
        return plain(builder, x, name, axes, shape, limits)
    lengths = x.shape[2:]
    side = next((side for side in (8, 4) if all(n % side == 0 for n in lengths)), 8)
    # The layer takes only equal padding on both sides, and this much reaches every remainder.
    pads = [0 if n % side == 0 else side - 1 for n in lengths]
    least = LEAST_PIXELS if is_static(lengths) or not any(pads) else LEAST_PIXELS_TO_RESCALE
    if _at_opt(lengths) < least or _at_opt(x.shape[:2]) > MOST_PLANES:
        return plain(builder, x, name, axes, shape, limits)

    def build(net: Any, raw: Any) -> Any:
        layer = net.network.add_pooling_nd(raw, net.trt.PoolingType.AVERAGE, (side, side))
        layer.stride_nd, layer.padding_nd = (side, side), pads
        layer.average_count_excludes_padding = False
        return layer

    counts = [(n + 2 * pad) // side for n, pad in zip(lengths, pads, strict=True)]
    blocks = derive(builder, build, [x], [*x.shape[:2], *counts], x.dtype)
    mean = plain(builder, blocks, name, axes, shape, limits)
    if not any(pads):
        return mean
    covered, pixels = (
        builder.constant([dim.product(sizes)]).cast(FLOAT32)
        for sizes in ([*counts, side, side], lengths)
    )
    return mean * (covered / pixels)


def _may_pool(builder: NetworkBuilder, x: Tensor) -> bool:
    """A refit must find the layers that the engine was built with, whichever release built it."""
    known = not any(map(Dim.from_data, x.shape)) and all(Dim.bounds(n)[0] > 0 for n in x.shape)
    if builder.refittable or not known or x.dtype != FLOAT32 or x.constant is not None:
        return False
    return LayerPrecision.choose(builder, [x], x.dtype, ()).compute == FLOAT16


def _at_opt(sizes: Sequence[Size]) -> int:
    samples = dim.samples(dim.product(sizes))
    return samples[1] if samples else 0
