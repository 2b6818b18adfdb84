"""Losses that a deployed model uses as scores, such as the likelihood of a text."""

from __future__ import annotations

from core import Context, Dim, Tensor, Unsupported

from .activation import log_softmax, logsigmoid
from .embedding import within
from .registry import family

LOG_OF_ZERO = -1e20  # as Paddle's cross entropy has it
LEAST_BINARY_LOG = -100


def _classes(label: Tensor, counted: Tensor, scores: Tensor, axis: int) -> Tensor:
    """Return positions along `axis`, with 0 for each label that is not counted."""
    label = counted.where(label, 0)
    return within(label, scores.shape[axis], "a label is out of range").cast("int32")


@family.converter(
    "pd_op.cross_entropy_with_softmax",
    "pd_op.cross_entropy_with_softmax_",
    ignores={"numeric_stable_mode": "it only chooses among Paddle's GPU kernels"},
)
def cross_entropy(
    x: Tensor,
    label: Tensor,
    *,
    soft_label: bool,
    use_softmax: bool,
    ignore_index: int,
    axis: int,
    ctx: Context,
) -> tuple[Tensor, Tensor]:
    shares = x.softmax(axis) if use_softmax else x
    with ctx.fp32():
        if use_softmax:
            logs = log_softmax(x, axis=axis, ctx=ctx)
        else:
            logs = x.equal(0).where(LOG_OF_ZERO, x.unary("log"))
        if soft_label:
            return shares, -(label * logs).sum(axis, keepdims=True)
        counted = ~label.equal(ignore_index)
        picked = logs.gather_elements(_classes(label, counted, x, axis), axis)
        return shares, counted.where(-picked, 0)


@family.converter("pd_op.nll_loss")
def nll_loss(
    x: Tensor,
    label: Tensor,
    weight: Tensor | None,
    *,
    ignore_index: int,
    reduction: str,
    ctx: Context,
) -> tuple[Tensor, None]:
    counted = ~label.equal(ignore_index)
    classes = _classes(label, counted, x, 1)
    with ctx.fp32():
        weights = counted.where(1 if weight is None else weight.gather(classes), 0).cast(x.dtype)
        picked = x.gather_elements(classes.unsqueeze(1), 1).squeeze(1)
        losses, total = counted.where(-picked * weights, 0), weights.sum()
        if reduction == "mean":
            return losses.sum() / total.equal(0).where(1, total), None
        return {"none": losses, "sum": losses.sum()}[reduction], None


@family.converter(
    "pd_op.sigmoid_cross_entropy_with_logits",
    "pd_op.sigmoid_cross_entropy_with_logits_",
)
def sigmoid_cross_entropy(
    x: Tensor,
    label: Tensor,
    weight: Tensor | None,
    *,
    normalize: bool,
    ignore_index: int,
    ctx: Context,
) -> Tensor:
    """`weight` scales the whole of log(sigmoid(x)): Paddle has folded the label into it."""
    if normalize:
        raise Unsupported("it has no normalized form")
    with ctx.fp32():
        x, label = x.finite(), label.finite()
        extra = 0 if weight is None else weight.finite() - 1
        losses = -(label + extra) * logsigmoid(x) - (1 - label) * logsigmoid(-x)
        return label.cast("int32").equal(ignore_index).where(0, losses)


@family.converter("pd_op.kldiv_loss")
def kldiv_loss(
    x: Tensor, label: Tensor, *, reduction: str, log_target: bool, ctx: Context
) -> Tensor:
    if Dim.bounds(x.size)[0] == 0 and reduction != "none":
        raise Unsupported("its input may be empty, for which Paddle gives NaN")
    with ctx.fp32():
        if log_target:
            terms = label.unary("exp") * (label - x)
        else:
            terms = (label <= 0).where(0, label * (label.unary("log") - x))
        if reduction == "batchmean":
            return terms.sum() / x.shape[0]
        return {"none": terms, "sum": terms.sum(), "mean": terms.mean()}[reduction]


@family.converter("pd_op.bce_loss", "pd_op.bce_loss_")
def binary_cross_entropy(x: Tensor, label: Tensor, *, ctx: Context) -> Tensor:
    with ctx.fp32():
        yes, no = (share.unary("log").maximum(LEAST_BINARY_LOG) for share in (x, 1 - x))
        losses = (label - 1) * no - label * yes
        return losses.checked((x >= 0) & (x <= 1), "a probability lies outside 0..1")


@family.converter("pd_op.log_loss")
def log_loss(x: Tensor, label: Tensor, *, epsilon: float, ctx: Context) -> Tensor:
    with ctx.fp32():
        yes, no = ((share + epsilon).unary("log") for share in (x, 1 - x))
        return (label - 1) * no - label * yes


@family.converter("pd_op.huber_loss")
def huber_loss(x: Tensor, label: Tensor, *, delta: float, ctx: Context) -> tuple[Tensor, Tensor]:
    with ctx.fp32():
        gap = label - x
        return (abs(gap) <= delta).where(gap * gap / 2, delta * (abs(gap) - delta / 2)), gap


@family.converter("pd_op.label_smooth")
def label_smooth(label: Tensor, prior: Tensor | None, *, epsilon: float, ctx: Context) -> Tensor:
    with ctx.fp32():
        if prior is None:
            prior = 1 / ctx.constant([label.shape[-1]]).cast(label.dtype)
        return (1 - epsilon) * label + epsilon * prior.reshape(prior.size)
