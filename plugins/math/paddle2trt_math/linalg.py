"""Inverses, powers, determinants, factors and solutions of small matrices, by elimination."""

from core import Context, Dim, Tensor, Unsupported

from .registry import family

MAX_ORDER = 16  # each column adds some twenty layers
SINGULAR = "the matrix is singular"


def _order(matrix: Tensor) -> int:
    order = matrix.shape[-1]
    if isinstance(order, Dim) or not 0 < order <= MAX_ORDER:
        raise Unsupported(f"it takes matrices of a fixed size, up to {MAX_ORDER} rows")
    return order


def _eliminate(ctx: Context, matrix: Tensor, right: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Return the solution for `right`, the determinant, and whether no pivot was zero."""
    order, table = _order(matrix), matrix.finite().cast("float32")
    if right is not None:
        stack = (table[..., :1] + right[..., :1]).shape[:-2]  # only this shape is used
        sides = table, right.finite().cast("float32")
        table = ctx.concat([side.expand(*stack, *side.shape[-2:]) for side in sides], -1)
    rows = ctx.arange(order)[:, None]
    determinant, regular = ctx.constant(1.0), ctx.constant(True)
    for step in range(order):
        # The row with the largest pivot changes places with this one. `table` loses a column.
        sizes = (rows < step).where(-1, abs(table[..., :1]))
        best = (sizes < sizes.max(-2, keepdims=True)).where(order - 1, rows).min(-2, keepdims=True)
        leader = table.gather_elements(best.expand(*best.shape[:-1], table.shape[-1]), -2)
        table = rows.equal(best).where(table.narrow(-2, step, 1), table)
        pivot = leader[..., :1]
        determinant *= best.equal(step).where(pivot, -pivot)
        regular &= ~pivot.equal(0)
        if table.shape[-1] != 1:
            leader = leader[..., 1:] / pivot.equal(0).where(1, pivot)
            table = rows.equal(step).where(leader, table[..., 1:] - table[..., :1] * leader)
    return table, determinant.squeeze(-2, -1), regular


def _identity(ctx: Context, like: Tensor) -> Tensor:
    places = ctx.arange(like.shape[-1])
    return places.equal(places[:, None]).cast(like.dtype)


def _solved(ctx: Context, x: Tensor, y: Tensor) -> Tensor:
    result, _, regular = _eliminate(ctx, x, y)
    return result.checked(regular, SINGULAR).cast(x.dtype)


@family.converter("pd_op.inverse")
def inverse(x: Tensor, *, ctx: Context) -> Tensor:
    with ctx.fp32():
        return _solved(ctx, x, _identity(ctx, x))


@family.converter("pd_op.matrix_power")
def matrix_power(x: Tensor, *, n: int, ctx: Context) -> Tensor:
    if n == 0:
        return _identity(ctx, x).expand(x.shape)
    with ctx.fp32():
        result = base = inverse(x, ctx=ctx) if n < 0 else x.finite()
        for bit in f"{abs(n):b}"[1:]:
            result = result @ result @ base if bit == "1" else result @ result
        return result


@family.converter("pd_op.solve")
def solve(x: Tensor, y: Tensor, *, ctx: Context) -> Tensor:
    """`y` is a stack of vectors if it has the shape of `x` without its last axis."""
    vectors = y.ndim == 1
    if y.ndim == x.ndim - 1 > 1:
        pairs = list(zip(y.shape, x.shape, strict=False))
        vectors = all(Dim.equal(*pair) != 0 for pair in pairs)
        if vectors and any(mine != theirs for mine, theirs in pairs):
            raise Unsupported("the sizes decide whether it solves for vectors or for matrices")
    with ctx.fp32():
        return _solved(ctx, x, y[..., None]).squeeze(-1) if vectors else _solved(ctx, x, y)


@family.converter("pd_op.det")
def det(x: Tensor, *, ctx: Context) -> Tensor:
    with ctx.fp32():
        return _eliminate(ctx, x, None)[1].cast(x.dtype)


@family.converter("pd_op.slogdet")
def slogdet(x: Tensor, *, ctx: Context) -> Tensor:
    """Paddle too takes the logarithm of the finished product, which may have overflowed."""
    with ctx.fp32():
        whole = _eliminate(ctx, x, None)[1]
        return ctx.stack([whole.unary("sign"), abs(whole).unary("log")], 0).cast(x.dtype)


@family.converter("pd_op.slogdet_v2")
def slogdet_apart(x: Tensor, *, ctx: Context) -> tuple[Tensor, Tensor]:
    both = slogdet(x, ctx=ctx)
    return both[0], both[1]


@family.converter("pd_op.triangular_solve")
def triangular_solve(
    x: Tensor, y: Tensor, *, upper: bool, transpose: bool, unitriangular: bool, ctx: Context
) -> Tensor:
    places = ctx.arange(x.shape[-1])
    rise = places - places[:, None]
    x = (rise >= 0 if upper else rise <= 0).where(x, 0)
    x = rise.equal(0).where(1, x) if unitriangular else x
    with ctx.fp32():
        return _solved(ctx, x.moveaxis(-1, -2) if transpose else x, y)


@family.converter("pd_op.cholesky")
def cholesky(x: Tensor, *, upper: bool, ctx: Context) -> Tensor:
    """Paddle reads only the triangle that it fills."""
    rows, columns = ctx.arange(_order(x))[:, None], []
    with ctx.fp32():
        rest = (x.moveaxis(-1, -2) if upper else x).finite().cast("float32")
        for step in range(_order(x)):
            pivot = rest[..., step : step + 1, :1]
            pivot = pivot.checked(pivot > 0, "the matrix is not positive definite")
            columns.append((rows < step).where(0, rest[..., :1] / pivot.unary("sqrt")))
            rest = rest[..., 1:] - columns[-1] * columns[-1][..., step + 1 :, :].moveaxis(-1, -2)
        lower = ctx.concat(columns, -1).cast(x.dtype)
        return lower.moveaxis(-1, -2) if upper else lower


@family.converter("pd_op.cholesky_solve")
def cholesky_solve(y: Tensor, factor: Tensor, *, upper: bool, ctx: Context) -> Tensor:
    for transpose in (upper, not upper):
        y = triangular_solve(
            factor, y, upper=upper, transpose=transpose, unitriangular=False, ctx=ctx
        )
    return y
