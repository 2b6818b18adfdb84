"""Activations, and dropout as it acts at inference."""

from __future__ import annotations

import math

from core import Context, Op, Tensor, Unsupported

from .layout import along, channel_axis, require_float
from .registry import family

SOFTPLUS_IS_LINEAR = 17  # from here on, softplus(x) rounds to x in float32
LOWEST_LOGIT = -64  # Paddle raises a logit that lies further below the largest one
NO_DRAWS = "inference draws no numbers"


def _keeping_nan(result: Tensor, x: Tensor) -> Tensor:
    """Return `result` with the NaNs of `x`, which TensorRT's extremes pass over."""
    return ((x < 1) | (x > 0)).where(result, x)


def _is_in_a_delicate_gate(x: Tensor, ctx: Context) -> bool:
    """Say whether `x` is an image of one pixel whose convolutions stay in float32."""
    pixel = x.ndim > 3 and {1} in (set(x.shape[2:]), set(x.shape[1:-1]))
    return pixel and x.dtype == "float32" and not ctx.in_tolerant_gate


def relu(x: Tensor) -> Tensor:
    return x.activation("relu") if x.dtype.kind == "f" else x.maximum(0)


@family.converter("pd_op.relu", "pd_op.relu_")
def rectify(x: Tensor, *, ctx: Context) -> Tensor:
    with ctx.fp32(_is_in_a_delicate_gate(x, ctx)):
        return relu(x)


@family.converter("pd_op.relu6")
def relu6(x: Tensor) -> Tensor:
    return x.activation("clip", 0, 6)


@family.converter("pd_op.hardtanh", "pd_op.hardtanh_")
def hardtanh(x: Tensor, *, t_min: float, t_max: float) -> Tensor:
    require_float(x)
    return _keeping_nan(x.maximum(t_min).minimum(t_max), x)


@family.converter("pd_op.leaky_relu", "pd_op.leaky_relu_")
def leaky_relu(x: Tensor, *, negative_slope: float) -> Tensor:
    """Paddle takes the larger of `x` and its product, so with no slope -inf stays."""
    y = x.activation("leaky_relu", negative_slope)
    return y if negative_slope else (x > -math.inf).where(y, x)


@family.converter("pd_op.thresholded_relu", "pd_op.thresholded_relu_")
def thresholded_relu(x: Tensor, *, threshold: float, value: float = 0) -> Tensor:
    """Paddle multiplies by the comparison, so NaN stays and minus infinity becomes NaN."""
    require_float(x)
    above = x > threshold
    return above.where(x, x * above.cast(x.dtype) + value)


@family.converter("pd_op.prelu")
def prelu(x: Tensor, alpha: Tensor, *, data_format: str, mode: str, ctx: Context) -> Tensor:
    if alpha.constant is not None and alpha.size == 1:
        return x.activation("leaky_relu", alpha.item())
    if mode == "element":
        slopes = alpha.reshape(1, *x.shape[1:])
    else:
        slopes = along(alpha, channel_axis(data_format, x.ndim), x.ndim)
    if x.ndim < 2:
        return (x > 0).where(x, x * slopes)
    return ctx.layer(
        lambda net, *raws: net.network.add_parametric_relu(*raws), x, slopes, shape=x.shape
    )


@family.converter("pd_op.elu", "pd_op.elu_")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return x.activation("elu", alpha)


@family.converter("pd_op.celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    if alpha > 0:
        return (x / alpha).activation("elu", 1) * alpha
    return (x < 0).where(((x / alpha).unary("exp") - 1) * alpha, x)


@family.converter("pd_op.selu")
def selu(x: Tensor, *, scale: float, alpha: float) -> Tensor:
    return x.activation("selu", alpha, scale)


@family.converter("pd_op.gelu")
def gelu(x: Tensor, *, approximate: bool) -> Tensor:
    # TensorRT recognizes these steps in this order, and runs them as one.
    if approximate:
        curve = ((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).activation("tanh")
    else:
        curve = (x / math.sqrt(2)).unary("erf")
    return x * (curve + 1) * 0.5


@family.converter("pd_op.sigmoid", "pd_op.sigmoid_")
def sigmoid(x: Tensor) -> Tensor:
    return x.activation("sigmoid")


@family.converter("pd_op.hardsigmoid")
def hardsigmoid(x: Tensor, *, slope: float, offset: float) -> Tensor:
    return x.activation("hard_sigmoid", slope, offset)


@family.converter("pd_op.hardswish")
def hardswish(x: Tensor) -> Tensor:
    return x * hardsigmoid(x, slope=1 / 6, offset=0.5)


def silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


@family.converter("pd_op.silu", "pd_op.silu_", "pd_op.swish")
def swish(x: Tensor, *, ctx: Context) -> Tensor:
    with ctx.fp32(_is_in_a_delicate_gate(x, ctx)):
        return silu(x)


@family.converter("pd_op.swiglu")
def swiglu(x: Tensor, y: Tensor | None) -> Tensor:
    if y is None:
        half = x.shape[-1] // 2
        x, y = x.narrow(-1, 0, half), x.narrow(-1, half, half)
    return silu(x) * y


def _softplus_excess(x: Tensor) -> Tensor:
    """Return softplus(x) - relu(x), in which no exponential can overflow."""
    return (-abs(x)).activation("softplus", 1, 1)


@family.converter("pd_op.softplus")
def softplus(x: Tensor, *, beta: float, threshold: float) -> Tensor:
    require_float(x)
    scaled = x * beta
    smooth = (x.maximum(0) if beta > 0 else x.minimum(0)) + _softplus_excess(scaled) / beta
    return smooth if threshold >= SOFTPLUS_IS_LINEAR else (scaled > threshold).where(x, smooth)


@family.converter("pd_op.logsigmoid")
def logsigmoid(x: Tensor) -> Tensor:
    low = x.minimum(0)
    return low - (low.unary("exp") + (low - x).unary("exp")).unary("log")


@family.converter("pd_op.mish", ignores={"lambda": "a Python keyword, so it is read from `op`"})
def mish(x: Tensor, *, op: Op) -> Tensor:
    return x * softplus(x, beta=1, threshold=op.attrs["lambda"]).activation("tanh")


@family.converter("pd_op.softsign")
def softsign(x: Tensor) -> Tensor:
    return x.activation("softsign")


@family.converter("pd_op.stanh")
def stanh(x: Tensor, *, scale_a: float, scale_b: float) -> Tensor:
    return x.activation("scaled_tanh", scale_b, scale_a)


@family.converter("pd_op.tanh_shrink")
def tanh_shrink(x: Tensor) -> Tensor:
    return x - x.activation("tanh")


@family.converter("pd_op.hardshrink")
def hardshrink(x: Tensor, *, threshold: float) -> Tensor:
    """Paddle multiplies by the comparison, so a zero has the sign of `x`."""
    return x * (~(abs(x) < threshold)).cast(x.dtype)


@family.converter("pd_op.rrelu")
def rrelu(x: Tensor, *, lower: float, upper: float, is_test: bool) -> tuple[Tensor, None]:
    if not is_test:
        raise Unsupported("it is in training mode, and draws its slopes at random")
    return x.activation("leaky_relu", (lower + upper) / 2), None


@family.converter("pd_op.softshrink")
def softshrink(x: Tensor, *, threshold: float) -> Tensor:
    """Paddle multiplies by both comparisons, so an infinity becomes NaN."""
    above, below = (side.cast(x.dtype) for side in (x > threshold, x < -threshold))
    return above * (x - threshold) + below * (x + threshold)


@family.converter("pd_op.softmax", "pd_op.softmax_")
def softmax(x: Tensor, *, axis: int) -> Tensor:
    return x.softmax(axis)


@family.converter("pd_op.log_softmax")
def log_softmax(x: Tensor, *, axis: int, ctx: Context) -> Tensor:
    with ctx.fp32():
        shifted = x - x.max(axis, keepdims=True)
        logits = _keeping_nan(shifted.maximum(LOWEST_LOGIT), shifted)
        return logits - logits.unary("exp").sum(axis, keepdims=True).unary("log")


def drop_out(x: Tensor, rate: Tensor, is_test: bool, mode: str) -> Tensor:
    if not is_test and (rate.constant is None or rate.item() != 0):
        raise Unsupported(
            "it drops values at random, as in training; export the model in eval mode"
        )
    return x if mode == "upscale_in_train" else x * (1 - rate.reshape()).cast(x.dtype)


@family.converter("pd_op.dropout", ignores=dict.fromkeys(("seed", "fix_seed"), NO_DRAWS))
def dropout(
    x: Tensor, _seed: Tensor | None, p: Tensor, *, is_test: bool, mode: str
) -> tuple[Tensor, None]:
    return drop_out(x, p, is_test, mode), None
