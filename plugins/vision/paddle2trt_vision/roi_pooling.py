"""Features pooled over regions of interest."""

from collections.abc import Callable, Sequence

import numpy as np

from core import Context, Dim, Size, Tensor, Unsupported

from .boxes import membership, rows_for_loop
from .grid_sample import Tap, blend, linear_taps
from .registry import family

MAX_SPAN = 4096  # pixels of a region that `roi_pool` has bins for
LOWEST = float(np.finfo("float32").min)


def _images(ctx: Context, counts: Tensor | None, rois: Size) -> Tensor:
    """Return [roi, 1, 1]: the image that each region lies in."""
    member = membership(ctx, counts, rois)
    return member.where(ctx.arange(member.shape[0])[:, None], 0).sum(0).reshape(rois, 1, 1)


def _taps(position: Tensor, size: Size) -> list[Tap]:
    """Samples up to one pixel outside the image read its border, and those beyond read zero."""
    outside = (position < -1) | (position > size)
    return [(at, outside.where(0, weight)) for at, weight in linear_taps(position)]


@family.converter("pd_op.roi_align")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    ctx: Context,
) -> Tensor:
    x, given = x.finite(), boxes.shape[0]
    if sampling_ratio <= 0 and Dim.from_data(given):
        boxes = rows_for_loop(ctx, boxes)
    rois = boxes.shape[0]
    image = _images(ctx, boxes_num, rois)
    with ctx.fp32():
        boxes = boxes.cast("float32") * spatial_scale - (0.5 if aligned else 0)
        starts, spans = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
        pooled = ctx.constant([pooled_width, pooled_height], "float32")
        bins = (spans if aligned else spans.maximum(1)) / pooled

        def sample(down: Tensor, across: Tensor) -> Tensor:
            """Return [roi, down, across, channel], at places that are measured in bins."""
            rows = (starts[:, 1:] + bins[:, 1:] * down)[:, :, None]
            columns = (starts[:, :1] + bins[:, :1] * across)[:, None]
            return blend(x, image, [_taps(rows, x.shape[2]), _taps(columns, x.shape[3])])

        if sampling_ratio > 0:
            n = sampling_ratio
            samples = sample(
                *((ctx.arange(p * n) + 0.5) / n for p in (pooled_height, pooled_width))
            )
            binned = samples.reshape(rois, pooled_height, n, pooled_width, n, x.shape[1])
            return binned.mean([2, 4]).moveaxis(-1, 1).cast(x.dtype)

        # Each region takes about one sample per pixel, so each iteration adds one to every bin.
        grid = bins.unary("ceil").maximum(0)
        wide, tall = grid[:, :1], grid[:, 1:]
        needed = (wide * tall).reshape(rois, 1, 1, 1)
        iterations = needed.reshape(rois).pad([(0, 1)]).max()
        wide, tall = wide.maximum(1), tall.maximum(1)

        def add(done: Tensor, total: Tensor) -> list[Tensor]:
            row = ((done + 0.5) / wide).unary("floor")
            down = ctx.arange(pooled_height) + (row + 0.5) / tall
            across = ctx.arange(pooled_width) + (done - row * wide + 0.5) / wide
            total = (done < needed).where(total + sample(down, across), total)
            return [done + 1 < iterations, done + 1, total]

        blank = ctx.full([rois, pooled_height, pooled_width, x.shape[1]], 0, "float32")
        _, total = ctx.loop(ctx.constant(True), [ctx.constant(0.0), blank], add)
        return (total / needed).moveaxis(-1, 1).cast(x.dtype).narrow(0, 0, given)


def _bins(ctx: Context, corners: Tensor, count: int, length: Size) -> list[Tensor]:
    """Return [roi, bin] of the starts and sizes of bins along one axis, within the image.

    Paddle floors and ceils rounded products, so their results are looked up for each size of box.
    """
    start, span = corners[:, :1], (corners[:, 1] - corners[:, 0] + 1).maximum(1)
    span = span.minimum(MAX_SPAN).checked(span <= MAX_SPAN, f"a region exceeds {MAX_SPAN} pixels")
    edges = np.arange(MAX_SPAN + 1, dtype="f")[:, None] / count * np.arange(count + 1, dtype="f")
    first, end = (
        (ctx.constant(table, "float32").gather(span.cast("int32")) + start)
        .maximum(0)
        .minimum(length)
        for table in (np.floor(edges[:, :-1]), np.ceil(edges[:, 1:]))
    )
    return [first, end - first]


def _rounded(x: Tensor) -> Tensor:
    """Halves go away from zero."""
    whole = abs(x).unary("floor")
    return x.unary("sign") * (abs(x) - whole < 0.5).where(whole, whole + 1)


def _over_bins(
    ctx: Context,
    x: Tensor,
    image: Tensor,
    rows: Sequence[Tensor],
    columns: Sequence[Tensor],
    start: float,
    combine: Callable[[Tensor, Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    """Combine the pixels of each bin, one in each iteration. Return that, and the bins' areas.

    `rows` and `columns` are as `_bins` gives them. The results are [roi, row, column, channel].
    """
    (top, tall), (left, wide) = (t[:, :, None] for t in rows), (t[:, None] for t in columns)
    areas = tall * wide
    iterations = areas.reshape(areas.size).pad([(0, 1)]).max()

    def look(done: Tensor, so_far: Tensor) -> list[Tensor]:
        place = done.minimum(areas - 1).maximum(0)
        row = ((place + 0.5) / wide.maximum(1)).unary("floor")
        places = (top + row, left + place - row * wide)
        seen = blend(x, image, [[(at, ctx.constant(1.0))] for at in places])
        so_far = (done < areas[..., None]).where(combine(so_far, seen), so_far)
        return [done + 1 < iterations, done + 1, so_far]

    blank = ctx.full([*areas.shape, x.shape[1]], start, "float32")
    return ctx.loop(ctx.constant(True), [ctx.constant(0.0), blank], look)[1], areas[..., None]


@family.converter("pd_op.roi_pool")
def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    ctx: Context,
) -> tuple[Tensor, None]:
    if x.dtype.kind != "f":
        raise Unsupported(f"it has no form for {x.dtype}")
    given = boxes.shape[0]
    boxes = rows_for_loop(ctx, boxes) if Dim.from_data(given) else boxes
    rois, (height, width) = boxes.shape[0], x.shape[2:]
    image = _images(ctx, boxes_num, rois)
    with ctx.fp32():
        corners = _rounded(boxes.cast("float32") * spatial_scale)
        rows = _bins(ctx, corners[:, 1::2], pooled_height, height)
        columns = _bins(ctx, corners[:, ::2], pooled_width, width)
        best, areas = _over_bins(
            ctx, x, image, rows, columns, LOWEST, lambda best, seen: (seen > best).where(seen, best)
        )
        return (areas > 0).where(best, 0).moveaxis(-1, 1).cast(x.dtype).narrow(0, 0, given), None


def _barrier(x: Tensor) -> Tensor:
    """Return `x`, through a select that keeps the builder from fusing a product with a sum."""
    return x.equal(0).where(x * 0.5, x)


def _quotient(span: Tensor, count: int) -> Tensor:
    """Return `span / count`, correctly rounded, which a GPU's fast division is not.

    A first guess has so few bits that its remainder is exact.
    """
    short = span < 64
    guess = (span * short.where(2**17 / count, 2**11 / count)).unary("round")
    guess = _barrier(guess * short.where(2.0**-17, 2.0**-11))
    return _barrier(guess + _barrier(span - guess * count) / count)


def _scaled_bins(
    ctx: Context, corners: Tensor, scale: float, count: int, length: Size
) -> list[Tensor]:
    """Return what `_bins` does, for `psroi_pool`. Each operation rounds as Paddle's does."""
    start, end = _barrier(corners[:, :1] * scale), _barrier(_barrier(corners[:, 1:] + 1) * scale)
    size = _quotient((end - start).maximum(0.1), count)
    edges = _barrier(size * ctx.arange(count + 1).cast("float32")) + start
    first, last = (
        edge.maximum(0).minimum(length)
        for edge in (edges[:, :-1].unary("floor"), edges[:, 1:].unary("ceil"))
    )
    return [first, last - first]


@family.converter("pd_op.psroi_pool")
def psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: int,
    pooled_width: int,
    output_channels: int,
    spatial_scale: float,
    ctx: Context,
) -> Tensor:
    """Each bin averages channels of its own, which are taken here for an image of their own."""
    (batch, _, height, width), given = x.shape, boxes.shape[0]
    boxes = rows_for_loop(ctx, boxes) if Dim.from_data(given) else boxes
    bins = pooled_height * pooled_width
    planes = x.reshape(batch, output_channels, bins, height, width).transpose(0, 2, 1, 3, 4)
    planes = planes.reshape(batch * bins, output_channels, height, width)
    image = _images(ctx, boxes_num, boxes.shape[0]) * bins
    image += ctx.arange(bins).reshape(pooled_height, pooled_width)
    with ctx.fp32():
        corners = _rounded(boxes.cast("float32"))
        rows = _scaled_bins(ctx, corners[:, 1::2], spatial_scale, pooled_height, height)
        columns = _scaled_bins(ctx, corners[:, ::2], spatial_scale, pooled_width, width)
        total, areas = _over_bins(ctx, planes, image, rows, columns, 0, Tensor.__add__)
        return (total / areas.maximum(1)).moveaxis(-1, 1).cast(x.dtype).narrow(0, 0, given)
