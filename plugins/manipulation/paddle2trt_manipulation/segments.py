"""Ops that combine the rows of each group: a graph's messages, segments, and counts."""

import operator

from core import Context, Dim, Size, Tensor, Unsupported

from .duplicate_indices import LARGEST, SMALLEST, SUM, is_number, merged
from .indices import in_range
from .registry import family

POOLS = {"SUM": SUM, "MEAN": SUM, "MAX": LARGEST, "MIN": SMALLEST}
MESSAGES = {"ADD": operator.add, "MUL": operator.mul}


def _positions(index: Tensor, length: Size) -> Tensor:
    return in_range(index.reshape(index.size), length, from_end=False)


def _pooled(ctx: Context, rows: Tensor, groups: Tensor, count: Size, pool: str) -> Tensor:
    """Return a row for each of `count` groups, which is 0 if the group has none."""
    if pool == "MEAN" and rows.dtype.kind != "f":
        raise Unsupported(f"it has no mean of {rows.dtype}")
    groups = _positions(groups, count)
    new = merged(ctx, groups, rows, count, POOLS[pool])
    if pool == "MEAN":
        ones = ctx.full([groups.size, *[1] * (rows.ndim - 1)], 1, rows.dtype)
        new /= merged(ctx, groups, ones, count, SUM)
    return ctx.full([count, *rows.shape[1:]], 0, rows.dtype).scatter_nd(groups[:, None], new)


def _comparable(rows: Tensor, pool: str) -> Tensor:
    if POOLS[pool].neutral is not None or rows.dtype.kind != "f":
        return rows
    return rows.checked(is_number(rows), "a segment with a NaN has no defined extreme")


def _sent(x: Tensor, nodes: Tensor) -> Tensor:
    return x.gather(_positions(nodes, x.shape[0]))


def _messages(x: Tensor, y: Tensor, how: str) -> Tensor:
    """Both have a row for each edge, and are broadcast along their other axes."""
    rank = max(x.ndim, y.ndim)
    x, y = (t.reshape(t.shape[0], *[1] * (rank - t.ndim), *t.shape[1:]) for t in (x, y))
    result: Tensor = MESSAGES[how](x, y)
    return result


def _nodes(x: Tensor, size: Tensor) -> Size:
    (asked,) = size.dims()
    return Dim.select(Dim.less(0, asked), asked, x.shape[0])


@family.converter("pd_op.send_u_recv")
def send_u_recv(
    x: Tensor, sources: Tensor, targets: Tensor, size: Tensor, *, reduce_op: str, ctx: Context
) -> tuple[Tensor, None]:
    return _pooled(ctx, _sent(x, sources), targets, _nodes(x, size), reduce_op), None


@family.converter("pd_op.send_ue_recv")
def send_ue_recv(
    x: Tensor,
    edges: Tensor,
    sources: Tensor,
    targets: Tensor,
    size: Tensor,
    *,
    message_op: str,
    reduce_op: str,
    ctx: Context,
) -> tuple[Tensor, None]:
    messages = _comparable(_messages(_sent(x, sources), edges, message_op), reduce_op)
    return _pooled(ctx, messages, targets, _nodes(x, size), reduce_op), None


@family.converter("pd_op.send_uv")
def send_uv(x: Tensor, y: Tensor, sources: Tensor, targets: Tensor, *, message_op: str) -> Tensor:
    return _messages(_sent(x, sources), _sent(y, targets), message_op)


def _group_count(groups: Tensor) -> Size:
    if groups.constant is not None:
        return int(groups.constant.max(initial=-1)) + 1
    (count,) = (groups.reshape(groups.size) + 1).pad([(0, 1)]).max().dims()
    return count


@family.converter("pd_op.segment_pool")
def segment_pool(x: Tensor, groups: Tensor, *, pooltype: str, ctx: Context) -> tuple[Tensor, None]:
    ids = groups.reshape(groups.size)
    x = x.checked(ids[:-1] <= ids[1:], "the segments are not sorted")
    return _pooled(ctx, _comparable(x, pooltype), groups, _group_count(groups), pooltype), None


@family.converter("pd_op.bincount")
def bincount(x: Tensor, weights: Tensor | None, least: Tensor, *, ctx: Context) -> Tensor:
    if weights is not None and weights.dtype != "float32":
        raise Unsupported(f"Paddle sums {weights.dtype} weights into float64")
    weights = ctx.full(x.shape, 1, "int64") if weights is None else weights
    return _pooled(ctx, weights, x, Dim.max(_group_count(x), *least.dims()), "SUM")
