"""Products of vectors, Kronecker and chained products, and matmuls with a sum."""

from functools import reduce

from core import Context, Dim, Tensor, Unsupported

from .matmul import bmm
from .registry import family

ANY_AXIS = 9  # how Paddle asks for the first axis of size 3


@family.converter("pd_op.mv")
def mv(x: Tensor, vector: Tensor) -> Tensor:
    return bmm(x, vector)


@family.converter("pd_op.dot")
def dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1)


@family.converter("pd_op.addmm", "pd_op.addmm_", "pd_op.baddbmm", "pd_op.baddbmm_")
def addmm(start: Tensor, x: Tensor, y: Tensor, *, beta: float, alpha: float) -> Tensor:
    if not alpha:  # BLAS may or may not read the matrices then
        x, y = x.finite(), y.finite()
    product = x.matmul(y) * alpha
    return product + start * beta if beta else product  # BLAS does not read what it weighs by 0


@family.converter("pd_op.cross")
def cross(x: Tensor, y: Tensor, *, axis: int, ctx: Context) -> Tensor:
    if axis == ANY_AXIS:
        limits = map(Dim.bounds, x.shape)
        axis = next(index for index, (least, most) in enumerate(limits) if least <= 3 <= most)
        if x.shape[axis] != 3:
            raise Unsupported("the sizes decide which axis it takes; give the axis")
    after, before = ctx.constant([1, 2, 0], "int32"), ctx.constant([2, 0, 1], "int32")
    forward = x.gather(after, axis) * y.gather(before, axis)
    return forward - x.gather(before, axis) * y.gather(after, axis)


@family.converter("pd_op.multi_dot")
def multi_dot(factors: list[Tensor]) -> Tensor:
    """A vector at the end goes first, so that no two matrices are multiplied."""
    if len(factors) < 2:
        raise Unsupported("it takes two factors or more")
    first, *middle, last = factors
    if not {first.ndim, last.ndim} <= {1, 2} or any(one.ndim != 2 for one in middle):
        raise Unsupported("it takes matrices, with perhaps a vector at each end")
    if last.ndim == 1:
        return reduce(lambda right, left: bmm(left, right), reversed(factors))
    return reduce(bmm, factors)


@family.converter("pd_op.kron")
def kron(x: Tensor, y: Tensor) -> Tensor:
    """Each axis of `x` gets the same axis of `y` inside it. Axes of 1 are left out meanwhile."""
    rank = max(x.ndim, y.ndim)
    pairs = list(zip(*(((1,) * rank + one.shape)[one.ndim :] for one in (x, y)), strict=True))
    axes = [axis for outer, inner in pairs for axis in ((outer, 1), (1, inner)) if axis != (1, 1)]
    blocks = x.reshape([outer for outer, _ in axes]) * y.reshape([inner for _, inner in axes])
    return blocks.reshape([outer * inner for outer, inner in pairs])
