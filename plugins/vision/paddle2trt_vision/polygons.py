"""The overlap of polygons, given as (x, y) of each corner. Call this inside `ctx.fp32()`.

Over each x, a polygon is the signed sum of the half-lines below its edges. So the area that two
polygons share is a signed sum, over all pairs of their edges, of the area between the two edges.
That needs no clipping, holds for concave polygons, and has no special case for touching edges.
"""

from collections.abc import Callable, Sequence

from core import Context, Tensor

NOISE = 1e-6  # the share of its terms below which a sum is rounding
CROSSED = "a polygon of more than four corners crosses itself"

Points = tuple[Tensor, Tensor]  # x and y, with the corners along the last axis


def _kept(x: Tensor) -> Tensor:
    """Keep the builder from fusing what makes `x` into each of its many readers."""
    return x.activation("leaky_relu", 1)


def _corners(ctx: Context, points: Points, order: Sequence[int]) -> Points:
    at = ctx.constant(list(order), "int32")
    return points[0].gather(at, -1), points[1].gather(at, -1)


def _following(ctx: Context, points: Points) -> Points:
    return _corners(ctx, points, [*range(1, int(points[0].shape[-1])), 0])


def _side(start: Points, end: Points, point: Points) -> Tensor:
    """Return twice the signed area of the triangle."""
    across, up = end[0] - start[0], end[1] - start[1]
    return across * (point[1] - start[1]) - up * (point[0] - start[0])


def _cross(a: Points, b: Points, c: Points, d: Points) -> Tensor:
    """Say whether the edge from `a` to `b` crosses the one from `c` to `d`, and does not touch."""

    def parts(start: Points, end: Points, first: Points, second: Points) -> Tensor:
        one, other = _side(start, end, first), _side(start, end, second)
        return (one * other < 0) & (abs(one).minimum(abs(other)) > abs(one - other) * NOISE)

    return parts(a, b, c, d) & parts(c, d, a, b)


def _untangled(ctx: Context, points: Points) -> Points:
    """Return quadrilaterals as six corners, in which both halves of a bow tie turn one way."""

    def apart(quad: Points) -> list[Points]:
        return [(quad[0][..., i : i + 1], quad[1][..., i : i + 1]) for i in range(4)]

    turned = _following(ctx, points)
    second_pair = _cross(*apart(turned))
    x, y = map(_kept, map(second_pair.where, turned, points))
    a, b, c, d = apart((x, y))
    tied, near, far = _cross(a, b, c, d), _side(c, d, a), _side(c, d, b)
    share = near / tied.where(near - far, 1)

    def coordinates(i: int) -> Tensor:
        knot = a[i] + (b[i] - a[i]) * share
        tie = ctx.concat([a[i], knot, c[i], b[i], knot, d[i]], -1)
        return _kept(tied.where(tie, ctx.concat([a[i], a[i], b[i], c[i], c[i], d[i]], -1)))

    return coordinates(0), coordinates(1)


def checked_simple(ctx: Context, polygons: Tensor, wanted: Tensor) -> Tensor:
    """Return `polygons`, and fail the run if a `wanted` one has a shape that is not handled."""
    if polygons.shape[-1] == 8:
        return polygons
    points = polygons[..., 0::2], polygons[..., 1::2]
    ends = points, _following(ctx, points)
    edges = [(x.unsqueeze(axis), y.unsqueeze(axis)) for axis in (-1, -2) for x, y in ends]
    return polygons.checked(~(_cross(*edges).max([-2, -1]) & wanted), CROSSED)


def _area(ctx: Context, points: Points) -> Tensor:
    first = points[0][..., :1], points[1][..., :1]
    return abs(_side(first, points, _following(ctx, points)).sum(-1)) * 0.5


def _shared(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> Tensor:
    """Return the common area. An edge is (x, y, the next x, its slope), and they broadcast."""
    spans = [(x.minimum(to), x.maximum(to)) for x, _, to, _ in (ours, theirs)]
    left, right = spans[0][0].maximum(spans[1][0]), spans[0][1].minimum(spans[1][1])

    def gap(at: Tensor) -> Tensor:
        return ours[1] - theirs[1] + (at - ours[0]) * ours[3] - (at - theirs[0]) * theirs[3]

    start, end = gap(left), gap(right)
    total = abs(start) + abs(end)
    heights = (start * end < 0).where((start * start + end * end) / total, total)
    terms = (left < right).where((right - left) * heights * 0.25, 0)
    opposed = (ours[2] < ours[0]) ^ (theirs[2] < theirs[0])
    shared = abs(opposed.where(-terms, terms).sum([-2, -1]))
    return (shared > terms.sum([-2, -1]) * NOISE).where(shared, 0)


def overlaps_with(ctx: Context, polygons: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function from each class's pick to each polygon's intersection over union with it.

    `polygons` is [image, class, polygon, coordinate].
    """
    polygons = _kept(polygons)
    points = polygons[..., 0::2], polygons[..., 1::2]
    areas = _area(ctx, points)  # Paddle too lets the halves of a bow tie cancel here
    x, y = points = _untangled(ctx, points) if polygons.shape[-1] == 8 else points
    next_x, next_y = _following(ctx, points)
    run = next_x - x
    edges = x, y, next_x, (next_y - y) / run.equal(0).where(1, run)

    def against(at: Tensor) -> Tensor:
        row = at[..., None].expand(*at.shape, x.shape[-1])
        picked = [part.gather_elements(row, 2).unsqueeze(-2) for part in edges]
        shared = _shared([part.unsqueeze(-1) for part in edges], picked)
        area = areas.gather_elements(at, -1)
        solid = areas.minimum(area).minimum(shared) > 0
        return solid.where(shared / (areas + area - shared), 0)

    return against
