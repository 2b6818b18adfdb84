"""The fused attention kernels that a GPU build of Paddle exports, and rotary embeddings.

Queries, keys and values are [batch, token, head, feature].
"""

from __future__ import annotations

import math

import numpy as np

from core import Context, Dim, Tensor, Unsupported

from .activation import NO_DRAWS
from .embedding import within
from .layout import is_fixed
from .registry import family


def _causal(ctx: Context, scores: Tensor) -> Tensor:
    """Hide from each query the keys after its own place."""
    queries, keys = map(ctx.arange, scores.shape[-2:])
    return (keys > queries[:, None]).where(-math.inf, scores)


def attend(
    ctx: Context, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, causal: bool, scale: float
) -> Tensor:
    q, k, v = q.finite(), k.finite(), v.finite()  # Paddle's kernels skip what a mask hides
    heads, shared = q.shape[2], k.shape[2]
    if heads != shared:  # neighbouring heads share their keys and values
        owners = ctx.arange(heads) // (heads // shared)
        k, v = k.gather(owners, 2), v.gather(owners, 2)
    q, k, v = (x.transpose(0, 2, 1, 3) for x in (q, k, v))
    scores = (q * scale).matmul(k, transpose_y=True)
    scores = scores if bias is None else scores + bias.cast(q.dtype)
    weights = (_causal(ctx, scores) if causal else scores).softmax()
    return (weights @ v).transpose(0, 2, 1, 3)


def usual_scale(q: Tensor) -> float:
    if not is_fixed(q.shape[-1]):
        raise Unsupported("it needs heads of a fixed size")
    return 1 / math.sqrt(int(q.shape[-1]))


@family.converter("pd_op.flash_attn", ignores={"rng_name": NO_DRAWS})
def flash_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    _seed: Tensor | None,
    mask: Tensor | None,
    *,
    dropout: float,
    causal: bool,
    return_softmax: bool,
    is_test: bool,
    ctx: Context,
) -> tuple[Tensor | None, ...]:
    if dropout and not is_test:
        raise Unsupported("it drops weights at random, as in training; export it in eval mode")
    if return_softmax or (causal and mask is not None):
        raise Unsupported("it has no form that returns weights, or is both causal and masked")
    if mask is None:
        y = attend(ctx, q, k, v, None, causal, usual_scale(q))
    else:  # a query that may see no key gives zeros
        mask = mask.reshape(math.prod(mask.shape[:-3]), *mask.shape[-3:])
        sees = (mask > -math.inf).cast(q.dtype).max(-1, keepdims=True)
        y = attend(ctx, q, k, v, (sees > 0).where(mask, 0), False, usual_scale(q))
        y *= sees.transpose(0, 2, 1, 3)
    if causal:  # Paddle's releases differ on which corner the triangle is aligned to
        square = ctx.constant(Dim.equal(q.shape[1], k.shape[1]), "bool")
        y = y.checked(square, "causal flash attention needs as many queries as keys")
    return y, None, None, None


@family.converter(
    "pd_op.memory_efficient_attention",
    ignores={"is_test": "it only saves the memory of a result for training"},
)
def memory_efficient_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    *packing: Tensor | None,
    causal: bool,
    dropout_p: float,
    scale: float,
    ctx: Context,
) -> tuple[Tensor | None, ...]:
    """The last two of `packing` are the longest lengths, which are there in any case."""
    if dropout_p:
        raise Unsupported("it drops weights at random, even in eval mode; give it a dropout of 0")
    if any(operand is not None for operand in packing[:-2]):
        raise Unsupported("it has no form for packed sequences")
    return attend(ctx, q, k, v, bias, causal, usual_scale(q) if scale < 0 else scale), None, None


@family.converter("pd_op.fused_softmax_mask")
def masked_softmax(x: Tensor, mask: Tensor) -> Tensor:
    return (x + mask.cast(x.dtype)).softmax()


@family.converter("pd_op.fused_softmax_mask_upper_triangle")
def causal_softmax(x: Tensor, *, ctx: Context) -> Tensor:
    return _causal(ctx, x).softmax()


@family.converter("pd_op.fused_rotary_position_embedding")
def rotary_embedding(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    sin: Tensor | None,
    cos: Tensor | None,
    positions: Tensor | None,
    *,
    use_neox_rotary_style: bool,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
    ctx: Context,
) -> tuple[Tensor | None, ...]:
    """In what Paddle calls the NeoX style neighbours turn together, and otherwise the halves."""
    if not is_fixed(q.shape[-1]) or int(q.shape[-1]) % 2:
        raise Unsupported("it needs heads of a fixed and even size")
    features, tokens = np.arange(int(q.shape[-1])), q.shape[0 if time_major else 1]
    half = len(features) // 2
    partners = features ^ 1 if use_neox_rotary_style else np.roll(features, half)
    signs = ctx.constant(np.sign(features - partners), "float32")
    places = ctx.arange(tokens)[None] if positions is None else positions
    places = places.transpose(1, 0) if time_major else places
    with ctx.fp32():
        if sin is None or cos is None:
            if positions is not None:
                raise Unsupported("Paddle's releases differ on positions without tables of angles")
            rates = rotary_emb_base ** (-(features // 2) / half)
            angles = places.cast("float32")[..., None] * ctx.constant(rates, "float32")
            sin, cos = angles.unary("sin"), angles.unary("cos")
        else:
            sin, cos = (_rows(table, places, len(features)) for table in (sin, cos))
        sin, cos = sin[:, :, None] * signs, cos[:, :, None]

        def turned(x: Tensor) -> Tensor:
            wide = x.cast("float32")
            return (wide * cos + wide.gather(ctx.constant(partners), -1) * sin).cast(x.dtype)

        return tuple(None if x is None else turned(x) for x in (q, k, v))


def _rows(table: Tensor, places: Tensor, width: int) -> Tensor:
    """Return the rows at `places` of a table that is [place, feature] or [1, place, 1, feature]."""
    if table.shape[-1] != width or (table.ndim != 2 and table.shape[::2] != (1, 1)):
        raise Unsupported(f"its table of angles is not [places, {width}]")
    table = table.reshape(table.size // width, width).cast("float32")
    return table.gather(within(places, table.shape[0], "a position lies outside the table"))
