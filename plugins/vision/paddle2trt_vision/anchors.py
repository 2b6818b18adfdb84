"""Fixed boxes around each cell of a feature map."""

import math
from collections.abc import Sequence

import numpy as np

from core import Context, Tensor

from .boxes import cells
from .registry import family

SAME_RATIO = 1e-6


def _around(ctx: Context, centres: Tensor, sizes: Sequence[tuple[float, float]]) -> Tensor:
    """Return [height, width, size, 4]: a box of each (width, height) around each centre."""
    reach = ctx.constant([[-w / 2, -h / 2, w / 2, h / 2] for w, h in sizes], centres.dtype)
    return ctx.concat([centres, centres], -1)[:, :, None] + reach


def _other_ratios(aspect_ratios: Sequence[float], flip: bool) -> list[float]:
    """Return the distinct ratios besides 1, each followed by its inverse with `flip`."""
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= SAME_RATIO for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios[1:]


@family.converter("pd_op.prior_box")
def prior_box(
    x: Tensor,
    image: Tensor,
    *,
    min_sizes: list[float],
    max_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
    ctx: Context,
) -> tuple[Tensor, Tensor]:
    roots = [math.sqrt(ratio) for ratio in _other_ratios(aspect_ratios, flip)]
    sizes = []
    for index, side in enumerate(min_sizes):
        large = [(math.sqrt(side * max_sizes[index]),) * 2] if max_sizes else []
        oblong = [(side * root, side / root) for root in roots]
        sizes += [
            (side, side),
            *(large + oblong if min_max_aspect_ratios_order else oblong + large),
        ]
    with ctx.fp32():
        extent, grid = (ctx.constant([t.shape[3], t.shape[2]], "float32") for t in (image, x))
        step = ctx.constant([step_w, step_h]) if step_w and step_h else extent / grid
        boxes = _around(ctx, (cells(ctx, *x.shape[2:]) + offset) * step, sizes)
        boxes /= ctx.concat([extent, extent])
        boxes = boxes.maximum(0).minimum(1) if clip else boxes
        return boxes.cast(x.dtype), ctx.constant(variances, x.dtype).expand(boxes.shape)


@family.converter("pd_op.anchor_generator")
def anchor_generator(
    x: Tensor,
    *,
    anchor_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    stride: list[float],
    offset: float,
    ctx: Context,
) -> tuple[Tensor, Tensor]:
    sizes = []
    for ratio in np.array(aspect_ratios, "float32"):  # the type decides which way a half rounds
        width = math.floor(np.sqrt(np.float32(stride[0] * stride[1]) / ratio) + 0.5)
        height = math.floor(np.float32(width) * ratio + 0.5)
        sizes += [(s / stride[0] * width - 1, s / stride[1] * height - 1) for s in anchor_sizes]
    with ctx.fp32():
        step = ctx.constant(stride, "float32")
        boxes = _around(ctx, cells(ctx, *x.shape[2:]) * step + offset * (step - 1), sizes)
        return boxes.cast(x.dtype), ctx.constant(variances, x.dtype).expand(boxes.shape)
