"""Resizing images: by TensorRT's layer where it samples as Paddle does, or else by gathers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from core import Context, Dim, Net, Op, Size, Tensor, Unsupported

from .antialiased_resize import curve, smoothed
from .layout import channel_axis, is_fixed
from .registry import family

MODES = {
    "nearest": "NEAREST",
    "linear": "LINEAR",
    "bilinear": "LINEAR",
    "trilinear": "LINEAR",
    "bicubic": "CUBIC",
}
NEIGHBOURS = {"LINEAR": [0, 1], "CUBIC": [-1, 0, 1, 2]}  # from the pixel before a sample
CUBIC_COEFFICIENT = -0.75
MOST_LENGTHS_TRIED = 1 << 20
ANTIALIASED = "pd_op.interp_antialias"


@dataclass(frozen=True)
class Sampling:
    """How to sample. `mode` and `mapping` are TensorRT's names."""

    mode: str
    mapping: str
    lone_at_start: bool  # an axis that shrinks to one element has a spacing of 0
    copies: Size  # 1 where no size changes, and Paddle copies its input whatever the scale


@dataclass(frozen=True)
class Axis:
    """One axis to resize. With a `scale`, samples are 1 / scale apart, whatever the two sizes."""

    index: int
    old: Size
    new: Size
    scale: float | None

    @property
    def spacing_follows_sizes(self) -> bool:
        if self.scale is None:
            return True
        ratio = Fraction(self.scale).limit_denominator(1000)
        close = np.float32(float(ratio)) == np.float32(self.scale)
        return bool(close) and self.old * ratio.numerator == self.new * ratio.denominator

    @property
    def factor(self) -> int | None:
        """How many times the axis grows, if that is a fixed whole number."""
        factor = self.new // self.old
        return factor if isinstance(factor, int) and self.old * factor == self.new else None

    @property
    def has_exact_positions(self) -> bool:
        """Whether float arithmetic, in any order, cannot round a sample into another pixel."""
        return self.factor is not None and self.factor.bit_count() == 1


def _scaled(length: Size, scale: float) -> Size:
    """Return `length * scale`, which Paddle computes in float64 and truncates."""

    def paddles(lengths: Any) -> Any:
        return (np.asarray(lengths, "float64") * scale).astype("int64")

    if not isinstance(length, Dim):
        return int(paddles(length))
    ratio, (lo, hi) = Fraction(scale).limit_denominator(1000), Dim.bounds(length)
    if ratio != scale:
        tried = np.arange(lo, min(hi, lo + MOST_LENGTHS_TRIED) + 1)
        if tried[-1] < hi or (tried * ratio.numerator // ratio.denominator != paddles(tried)).any():
            raise Unsupported(
                f"integers cannot give Paddle's rounding of a dynamic size times {scale:g}; "
                "resize to a size, or narrow the range"
            )
    return length * ratio.numerator // ratio.denominator


def _layer(ctx: Context, x: Tensor, axes: Sequence[Axis], how: Sampling) -> Tensor:
    shape = [*x.shape[:2], *(axis.new for axis in axes)]
    factors = [1, 1, *(axis.factor for axis in axes)]

    def build(net: Net, raw: Any, vector: Any = None) -> Any:
        layer, trt = net.network.add_resize(raw), net.trt
        if vector is not None:
            layer.set_input(1, vector)
        elif is_fixed(*shape):
            layer.shape = shape
        else:
            layer.scales = factors
        layer.resize_mode = getattr(trt.InterpolationMode, how.mode)
        layer.coordinate_transformation = getattr(trt.ResizeCoordinateTransformation, how.mapping)
        if how.mode == "NEAREST":
            layer.nearest_rounding = trt.ResizeRoundMode.FLOOR
        elif how.mode == "CUBIC":
            layer.cubic_coeff = CUBIC_COEFFICIENT
        if how.lone_at_start and any(Dim.bounds(axis.new)[0] <= 1 for axis in axes):
            layer.selector_for_single_pixel = trt.ResizeSelector.UPPER
        return layer

    spelled = is_fixed(*shape) or None not in factors
    return ctx.layer(build, x, *([] if spelled else [ctx.constant(shape)]), shape=shape)


def _number(ctx: Context, size: Size) -> Tensor:
    """In fp16, TensorRT 8.6 rounds a scalar that is selected or reshaped, so this is a vector."""
    return ctx.constant([size]).cast("float32")


def _spacing(ctx: Context, axis: Axis, how: Sampling) -> Tensor:
    """Return how far apart the samples are, in Paddle's float32 arithmetic."""
    if how.mapping == "ALIGN_CORNERS":
        return _number(ctx, axis.old - 1) / _number(ctx, Dim.max(axis.new - 1, 1))
    if axis.scale is None:
        return _number(ctx, axis.old) / _number(ctx, axis.new)
    return ctx.constant([1 / axis.scale], "float32")


def _positions(ctx: Context, axis: Axis, how: Sampling) -> Tensor:
    """Return where along the old axis each new element lies."""
    steps = ctx.arange(axis.new).cast("float32")
    centres = steps + 0.5 if how.mapping == "HALF_PIXEL" else steps
    spaced = centres * _spacing(ctx, axis, how)
    if how.lone_at_start:
        spaced *= _number(ctx, Dim.less(1, axis.new))
    if axis.scale is not None and how.copies != 0:
        spaced = (ctx.constant([how.copies]) > 0).where(centres, spaced)
    return spaced - 0.5 if how.mapping == "HALF_PIXEL" else spaced


def _antialiased(ctx: Context, x: Tensor, axis: Axis, how: Sampling) -> Tensor:
    widest = axis.old // Dim.max(axis.new - 1, 1) + 1
    with ctx.fp32():
        spacing = _spacing(ctx, axis, how)
        if how.mapping == "ALIGN_CORNERS":
            spacing *= _number(ctx, Dim.less(1, axis.new))
        elif axis.scale is not None:
            widest = math.ceil(1 / axis.scale)
        spacing = (ctx.constant([how.copies]) > 0).where(1, spacing)
    return smoothed(ctx, x, axis.index, axis.new, spacing, widest, how.mode)


def _gathered(ctx: Context, x: Tensor, axis: Axis, how: Sampling) -> Tensor:
    def pixels(places: Tensor) -> Tensor:
        return x.gather(places.cast("int32").maximum(0).minimum(axis.old - 1), axis.index)

    with ctx.fp32():
        positions = _positions(ctx, axis, how)
        places = positions.unary("floor")
        if how.mode != "NEAREST":
            # In fp16, TensorRT 8.6 may round a float that is reshaped, so only fractions are.
            steps = ctx.constant(NEIGHBOURS[how.mode], "int32")
            distances = (positions - places).unsqueeze(1) - steps.cast("float32")
            weights = curve(abs(distances), how.mode, CUBIC_COEFFICIENT)
            places = places.cast("int32").unsqueeze(1) + steps
        elif how.mapping == "ALIGN_CORNERS":
            places = (positions - places < 0.5).where(places, places + 1)
    if how.mode == "NEAREST":
        return pixels(places)
    weights = weights.cast(x.dtype).reshape(*weights.shape, *[1] * (x.ndim - axis.index - 1))
    return (pixels(places) * weights).sum(axis.index + 1)


def _layer_agrees(axis: Axis, how: Sampling) -> bool:
    if how.mapping == "ALIGN_CORNERS":
        return how.mode != "NEAREST"
    if how.mode == "NEAREST":
        return axis.spacing_follows_sizes and axis.has_exact_positions
    # Paddle puts a lone cubic sample half a pixel before the start.
    return axis.spacing_follows_sizes and (how.mode == "LINEAR" or Dim.bounds(axis.new)[0] > 1)


@family.converter(ANTIALIASED)
@family.converter(*(f"pd_op.{method}_interp" for method in MODES))
def interpolate(
    x: Tensor,
    out_size: Tensor | None,
    size_tensor: Tensor | None,
    scale_tensor: Tensor | None,
    *,
    data_format: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: list[float],
    interp_method: str,
    align_corners: bool,
    align_mode: int,
    ctx: Context,
    op: Op,
) -> Tensor:
    if data_format not in ("NCHW", "NHWC"):  # Paddle uses these two names for every rank
        raise Unsupported(f"Paddle's resize kernels misread the data format {data_format}")
    antialiased = op.name == ANTIALIASED and interp_method in ("bilinear", "bicubic")
    if not antialiased and op.name != f"pd_op.{interp_method}_interp":
        raise Unsupported(f"the method {interp_method!r} is not this op's own")
    mode, rank, channels = MODES[interp_method], x.ndim - 2, channel_axis(data_format, x.ndim)
    if mode != "NEAREST" and x.dtype.kind != "f":
        raise Unsupported(f"TensorRT interpolates floats, not {x.dtype}")
    x = x.moveaxis(channels, 1)
    lengths = x.shape[2:]

    scales: Sequence[float | None] = [None] * rank
    sizes: Sequence[Size] = [out_d, out_h, out_w][-rank:]
    if size_tensor is not None and size_tensor.size != 0:
        sizes = size_tensor.dims()
    else:
        given = scale if scale_tensor is None else scale_tensor.tolist()
        given = given * rank if len(given) == 1 else given[:rank]
        if given and min(given) > 0:
            scales = given
            sizes = list(map(_scaled, lengths, given)) if out_size is None else sizes
        sizes = sizes if out_size is None else out_size.dims()
    if len(sizes) != rank:
        raise Unsupported(f"it gives {len(sizes)} sizes for {rank} axes")
    axes = list(map(Axis, range(2, x.ndim), lengths, sizes, scales))

    copies = math.prod(map(Dim.equal, lengths, sizes))
    if copies == 1:
        return x.moveaxis(1, channels)
    centred = mode == "CUBIC" or (mode == "LINEAR" and align_mode == 0)
    mapping = "ALIGN_CORNERS" if align_corners else "HALF_PIXEL" if centred else "ASYMMETRIC"
    how = Sampling(mode, mapping, align_corners or rank == 2, copies)
    # TensorRT-RTX takes minutes to build a network that has several cubic layers.
    usable = x.dtype.kind == "f" and not (mode == "CUBIC" and ctx.trt_version.rtx)
    if usable and not antialiased and all(_layer_agrees(axis, how) for axis in axes):
        return _layer(ctx, x, axes, how).moveaxis(1, channels)
    x = x if mode == "NEAREST" else x.finite()
    for axis in axes:
        x = (_antialiased if antialiased else _gathered)(ctx, x, axis, how)
    return x.moveaxis(1, channels)


@family.converter("pd_op.pixel_shuffle")
def pixel_shuffle(x: Tensor, *, upscale_factor: int, data_format: str) -> Tensor:
    r, channels = upscale_factor, channel_axis(data_format, x.ndim)
    x = x.moveaxis(channels, 1)
    n, c, h, w = x.shape
    blocks = x.reshape(n, c // (r * r), r, r, h, w).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, c // (r * r), h * r, w * r).moveaxis(1, channels)
