"""Features pooled over regions of interest."""

from core import Context, Dim, Size, Tensor

from .boxes import membership, rows_for_loop
from .registry import family
from .sampling import Tap, blend, linear_taps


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
    given = boxes.shape[0]
    if sampling_ratio <= 0 and Dim.from_data(given):
        boxes = rows_for_loop(ctx, boxes)
    rois = boxes.shape[0]
    member = membership(ctx, boxes_num, rois)
    image = member.where(ctx.arange(member.shape[0])[:, None], 0).sum(0).reshape(rois, 1, 1)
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

        # Each region takes about one sample per pixel, so each pass adds one more to every bin.
        grid = bins.unary("ceil").maximum(0)
        wide, tall = grid[:, :1], grid[:, 1:]
        needed = (wide * tall).reshape(rois, 1, 1, 1)
        passes = needed.reshape(rois).pad([(0, 1)]).max()
        wide, tall = wide.maximum(1), tall.maximum(1)

        def add(done: Tensor, total: Tensor) -> list[Tensor]:
            row = ((done + 0.5) / wide).unary("floor")
            down = ctx.arange(pooled_height) + (row + 0.5) / tall
            across = ctx.arange(pooled_width) + (done - row * wide + 0.5) / wide
            total = (done < needed).where(total + sample(down, across), total)
            return [done + 1 < passes, done + 1, total]

        blank = ctx.full([rois, pooled_height, pooled_width, x.shape[1]], 0, "float32")
        _, total = ctx.loop(ctx.constant(True), [ctx.constant(0.0), blank], add)
        return (total / needed).moveaxis(-1, 1).cast(x.dtype).narrow(0, 0, given)
