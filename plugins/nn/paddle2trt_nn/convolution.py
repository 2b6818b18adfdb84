"""Convolutions and transposed convolutions, in two and three dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from core import Context, Dim, Net, Size, Tensor, Unsupported

from .activation import relu, sigmoid, silu
from .float16 import fits_half, rounded_evenly
from .int8_groups import int8_filter
from .layout import (
    Pads,
    along,
    channel_axis,
    count_windows,
    cropped,
    is_fixed,
    require_float,
    resolve_pads,
    set_pads,
)
from .registry import family
from .unfold import convolve

CONVOLUTIONS = ("pd_op.conv2d", "pd_op.depthwise_conv2d", "pd_op.conv3d")
TRANSPOSED_2D = ("pd_op.conv2d_transpose", "pd_op.depthwise_conv2d_transpose")
MAX_GATE_WEIGHTS = 2**18  # beyond this, the arithmetic costs more than starting the kernel


def _window(x: Tensor, kernel: Tensor) -> list[int]:
    """Return the filter's spatial sizes, if TensorRT can slide it over a channels-first `x`."""
    require_float(x)
    if not is_fixed(x.shape[1], *kernel.shape):
        raise Unsupported("TensorRT needs a fixed number of channels and a filter of fixed shape")
    return [int(size) for size in kernel.shape[2:]]


def _is_gate(x: Tensor, weights: NDArray[Any]) -> bool:
    """Say whether it is a small convolution of one pixel, as in a squeeze-and-excitation block.

    That scales whole channels, so its rounding does not average out over the image.
    """
    return weights.size <= MAX_GATE_WEIGHTS and all(size == 1 for size in x.shape[2:])


def _slide(
    ctx: Context,
    method: str,
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    shape: Sequence[Size],
    pads: Pads,
    **settings: Any,
) -> Tensor:
    """Return the result of the layer that the network's `method` adds."""
    if bias is None and kernel.constant is not None and ctx.trt_version.rtx:
        # Without a bias, TensorRT-RTX fails to build a product of the result and a scalar.
        bias = ctx.full([shape[1]], 0, x.dtype)
    offsets = None if bias is None or kernel.constant is None else bias.constant
    if method == "add_convolution_nd" and kernel.ndim == 4:
        kernel, settings["num_groups"] = int8_filter(ctx, x, kernel, settings["num_groups"])
    singles = kernel.constant if x.dtype == np.float32 else None

    def build(net: Net, raw: Any, computed: Any = None) -> Any:
        taps = np.empty(0) if kernel.constant is None else kernel.constant
        if singles is not None and kernel.shape[1] == 1 and net.precision == np.float16:
            taps = rounded_evenly(singles)
        weights = net.weights(taps)
        biases = net.weights(np.empty(0) if offsets is None else offsets)
        layer = getattr(net.network, method)(raw, shape[1], kernel.shape[2:], weights, biases)
        if computed is not None:
            layer.set_input(1, computed)
        for name, setting in settings.items():
            setattr(layer, name, setting)
        set_pads(layer, net.trt, pads)
        return layer

    no_kernel = method == "add_deconvolution_nd" and ctx.precision.name == "bfloat16"
    unfit = singles is not None and not fits_half(singles, offsets)
    delicate = singles is not None and _is_gate(x, singles) and not ctx.in_tolerant_gate
    with ctx.fp32(no_kernel or unfit or delicate):
        y = ctx.layer(build, x, *([kernel] if kernel.constant is None else []), shape=shape)
    return y if bias is None or offsets is not None else y + along(bias, 1, y.ndim)


@family.converter(*CONVOLUTIONS, "nn.convolution")
def convolution(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
    ctx: Context,
) -> Tensor:
    channels = channel_axis(data_format, x.ndim)
    x = x.moveaxis(channels, 1)
    # TensorRT 8 has no kernel for an image whose size the data decides.
    by_data = ctx.trt_version.matches("8.x") and any(map(Dim.from_data, x.shape[2:]))
    if is_fixed(*kernel.shape[2:]) and (by_data or not is_fixed(x.shape[1], *kernel.shape)):
        require_float(x)
        taps = [int(size) for size in kernel.shape[2:]]
        pads = resolve_pads(padding_algorithm, paddings, x.shape[2:], taps, strides)
        gaps = [1] * len(taps) if padding_algorithm == "SAME" else dilations
        return convolve(ctx, x, kernel, strides, gaps, pads, groups, bias).moveaxis(1, channels)
    window, lengths = _window(x, kernel), x.shape[2:]
    if x.shape[1] != kernel.shape[1] * groups:
        raise Unsupported("the filter does not fit the input's channels")
    pads = resolve_pads(padding_algorithm, paddings, lengths, window, strides)
    if padding_algorithm == "SAME":  # Paddle drops the dilation
        dilations = [1] * len(window)
    sizes: list[Size] = []
    shape = [x.shape[0], kernel.shape[0]]
    for axis, (length, (before, after)) in enumerate(zip(lengths, pads, strict=True)):
        span, stride = (window[axis] - 1) * dilations[axis] + 1, strides[axis]
        room = length - 1 if padding_algorithm == "SAME" else length + before + after - span
        count, excess = count_windows(room, stride)
        excess *= padding_algorithm != "SAME"
        pads[axis] = before, after + excess
        sizes.append(count)
        shape.append((room + excess) // stride + 1)
    settings = {"stride_nd": strides, "dilation_nd": dilations, "num_groups": groups}
    y = _slide(ctx, "add_convolution_nd", x, kernel, bias, shape, pads, **settings)
    return cropped(y, sizes).moveaxis(1, channels)


def _spread(ctx: Context, kernel: Tensor, axis: int, dilation: int, trailing: int) -> Tensor:
    """Return the filter with zeros between its taps, and `trailing` more after the last.

    Not every TensorRT builds a transposed convolution that has both a stride and a dilation.
    """
    taps = int(kernel.shape[axis])
    span = (taps - 1) * dilation + 1
    if span + trailing == taps:
        return kernel
    places = np.full(span + trailing, taps)
    places[:span:dilation] = range(taps)
    zero = ctx.full(kernel.narrow(axis, 0, 1).shape, 0, kernel.dtype)
    return ctx.concat([kernel, zero], axis).gather(ctx.constant(places), axis)


@family.converter(*TRANSPOSED_2D, "nn.transposed_convolution")
def transposed_convolution(
    x: Tensor,
    kernel: Tensor,
    output_size: Tensor | None,
    bias: Tensor | None = None,
    *,
    strides: list[int],
    paddings: list[int],
    output_padding: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
    ctx: Context,
) -> Tensor:
    channels = channel_axis(data_format, x.ndim)
    x = x.moveaxis(channels, 1)
    window, lengths = _window(x, kernel), x.shape[2:]
    pads = resolve_pads(padding_algorithm, paddings, lengths, window, strides)
    if padding_algorithm == "SAME":  # Paddle drops the dilation
        dilations = [1] * len(window)
    asked = [] if output_size is None else output_size.dims()

    # Paddle's result is a part of the unpadded one, and may reach past its end.
    sizes: list[Size] = []
    whole: list[Size] = []
    for axis, (before, after) in enumerate(pads):
        stride, dilation = strides[axis], dilations[axis]
        reach = (lengths[axis] - 1) * stride + (window[axis] - 1) * dilation + 1
        least = reach - before - after
        extra = asked[axis] - least if asked else output_padding[axis] if output_padding else 0
        fewest, most = Dim.bounds(extra)
        if asked and (most < 0 or fewest >= stride):
            raise Unsupported("output_size does not fit the input's size and the stride")
        overhang = max((min(most, stride - 1) if asked else most) - Dim.bounds(after)[0], 0)
        kernel = _spread(ctx, kernel, axis + 2, dilation, overhang)
        whole.append(reach + overhang)
        sizes.append(least + extra)

    crops: Pads = [
        (before, total - before - size)
        for (before, _), total, size in zip(pads, whole, sizes, strict=True)
    ]
    native = all(is_fixed(*crop) for crop in crops)
    y = _slide(
        ctx,
        "add_deconvolution_nd",
        x,
        kernel,
        bias,
        [x.shape[0], kernel.shape[1] * groups, *(sizes if native else whole)],
        crops if native else [(0, 0)] * len(crops),
        stride_nd=strides,
        num_groups=groups,
    )
    if not native:
        for axis, ((before, _), size) in enumerate(zip(crops, sizes, strict=True), 2):
            y = y.narrow(axis, before, size)
    return y.moveaxis(1, channels)


@family.converter("pd_op.conv3d_transpose")
def conv3d_transpose(
    x: Tensor,
    kernel: Tensor,
    *,
    strides: list[int],
    paddings: list[int],
    output_padding: list[int],
    output_size: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
    ctx: Context,
) -> Tensor:
    return transposed_convolution(
        x,
        kernel,
        ctx.constant(output_size, "int64"),
        strides=strides,
        paddings=paddings,
        output_padding=output_padding,
        padding_algorithm=padding_algorithm,
        dilations=dilations,
        groups=groups,
        data_format=data_format,
        ctx=ctx,
    )


@family.converter(
    "pd_op.fused_conv2d_add_act",
    ignores=dict.fromkeys(("exhaustive_search", "workspace_size_MB"), "it only tunes cuDNN"),
)
def fused_conv2d_add_act(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
    activation: str,
    split_channels: list[int],
    fuse_alpha: float,
    ctx: Context,
) -> tuple[Tensor, list[Tensor] | None]:
    activations: dict[str, Callable[[Tensor], Tensor]] = {
        "identity": lambda y: y,
        "relu": relu,
        "sigmoid": sigmoid,
        "swish": silu,
        "tanh": lambda y: y.activation("tanh"),
        "leaky_relu": lambda y: y.activation("leaky_relu", fuse_alpha),
    }
    if activation not in activations:
        raise Unsupported(f"the fused activation {activation!r} is unknown")
    channels = channel_axis(data_format, x.ndim)
    y = convolution(
        x,
        kernel.moveaxis(channels, 1),  # this op lays its filter out like its input
        bias,
        strides=strides,
        paddings=paddings,
        padding_algorithm=padding_algorithm,
        dilations=dilations,
        groups=groups,
        data_format=data_format,
        ctx=ctx,
    )
    y = activations[activation](y if residual is None else y + residual)
    ends = zip(accumulate(split_channels), split_channels, strict=True)
    return y, [y.narrow(channels, end - size, size) for end, size in ends] or None
