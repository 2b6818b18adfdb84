"""The fused ops of transformers, compared with their unfused forms in Paddle."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from gpu_ops import append
from paddle.base import libpaddle
from paddle.incubate import softmax_mask_fuse, softmax_mask_fuse_upper_triangle

from core.testing import Case, Input

SIZES = (1, 1), (2, 5), (3, 7)  # of the batch, and tokens
LEVELS = {
    "quant_scale": -1.0,
    "quant_round_type": 0,
    "quant_max_bound": 0.0,
    "quant_min_bound": 0.0,
}
DOWNSCALE = "downgrade_in_infer"


def tokens(*rest, more=0, **options):
    return Input(*[(n, t + more, *rest) for n, t in SIZES], **{"low": -2, "high": 2} | options)


def squares(heads, **options):
    return Input(*[(n, heads, t, t) for n, t in SIZES], **options)


def weight(*shape):
    return Input(shape, low=-1, high=1, constant=True)


def like(x, last):
    return libpaddle.pir.create_shaped_type(x.type(), [*x.shape[:-1], last])


def flash(q, k, v, mask=None, causal=False, test=True):
    options = {"dropout": 0.1, "return_softmax": False, "is_test": test, "rng_name": ""}
    types = [q.type(), None, None, None]
    return append("flash_attn", [q, k, v, None, mask], types, causal=causal, **options)[0]


def efficient(q, k, v, bias=None, causal=False, scale=-1.0, p=0.0, starts=None):
    longest = paddle.full([1], -1, "int64")
    operands = [q, k, v, bias, starts, starts, None, None, longest, longest]
    options = {"causal": causal, "dropout_p": p, "scale": scale, "is_test": True}
    return append("memory_efficient_attention", operands, [q.type(), None, None], **options)[0]


def blind_rows(rng, shape):
    mask = np.where(rng.random(shape) < 0.3, -np.inf, rng.normal(size=shape))
    mask[..., 0], mask[:, :, 1::2] = 0, -np.inf
    return mask


def rotary(q, k=None, sin=None, cos=None, places=None, neox=True, time_major=False):
    options = {"use_neox_rotary_style": neox, "time_major": time_major, "rotary_emb_base": 50.0}
    types = [q.type(), None if k is None else k.type(), None]
    operands = [q, k, None, sin, cos, places]
    return append("fused_rotary_position_embedding", operands, types, **options)[: 2 - (k is None)]


def bias_act(x, bias, name, **changed):
    result = like(x, x.shape[-1] // 2 if name.endswith("glu") else x.shape[-1])
    options = LEVELS | {"act_method": name, "compute_dtype": "default"} | changed
    return append("fused_bias_act", [x, bias, None, None, None], [result], **options)[0]


def gemm(x, w, bias, name, trans_y):
    options = {"trans_x": False, "trans_y": trans_y, "activation": name}
    return append("fused_gemm_epilogue", [x, w, bias], [x.type(), None], **options)[0]


def dropout_add(x, y, mode):
    options = {"p": 0.25, "is_test": True, "mode": mode, "seed": 0, "fix_seed": False}
    return append("fused_dropout_add", [x, y, None], [x.type(), None], **options)[0]


def residual_norm(x, *operands, axis=2):
    options = LEVELS | {"epsilon": 1e-3, "residual_alpha": 0.5, "begin_norm_axis": axis}
    types = [x.type(), x.type(), None, None]
    return append("fused_bias_residual_layernorm", [x, *operands], types, **options)[:2]


def residual_rms(x, *operands):
    options = LEVELS | {"epsilon": 1e-3, "begin_norm_axis": 2}
    return append("fused_rms_norm_quant", [x, *operands], [x.type(), x.type(), None], **options)[:2]


def rms(x):
    return x * paddle.rsqrt(x.square().mean(-1, True) + 1e-3)


def fused_block(x, cache, mask, qkv, qkv_bias, out, bias, gain, shift, first):
    """With the norm `first`, the weights come in their other layout."""
    if first:
        qkv, qkv_bias = qkv.reshape([24, 8]).T, qkv_bias.flatten()
    norms = ([gain, shift], [None, None]) if first else ([None, None], [gain, shift])
    results = append(
        "fused_attention",
        [x, *norms[0], qkv, qkv_bias, cache, mask, out, bias, *norms[1]],
        [*[None] * 18, None if cache is None else cache.type(), x.type()],
        num_heads=2 if first else -1,
        transpose_qkv_wb=first,
        pre_layer_norm=first,
        epsilon=1e-3,
        ln_epsilon=1e-6,
        is_test=True,
        attn_dropout_rate=0.5,
        attn_dropout_implementation=DOWNSCALE,
        dropout_rate=0.25,
        dropout_implementation=DOWNSCALE,
        add_residual=True,
        ring_id=-1,
        **{"attn_dropout_fix_seed": False, "attn_dropout_seed": 0},
        **{"dropout_fix_seed": False, "dropout_seed": 0},
    )
    return results[19:] if cache is None else results[18:]


def feed_forward(x, up, up_bias, down, gain, first, name, ring=-1):
    norms = [gain, None, None, None] if first else [None, None, gain, None]
    return append(
        "fused_feedforward",
        [x, None, None, up, up_bias, down, None, *norms],
        [x.type(), *[None] * 10],
        pre_layer_norm=first,
        ln1_epsilon=1e-3,
        ln2_epsilon=1e-6,
        act_method=name,
        dropout1_prob=0.5,
        dropout2_prob=0.25,
        dropout1_implementation="upscale_in_train",
        dropout2_implementation=DOWNSCALE,
        is_test=True,
        add_residual=not first,
        ring_id=ring,
        **{"dropout1_fix_seed": False, "dropout2_fix_seed": False},
        **{"dropout1_seed_val": 0, "dropout2_seed_val": 0},
    )[0]


Q, SHARED, LONGER, X = tokens(4, 4), tokens(2, 4), tokens(4, 4, more=2), tokens(8)
TABLE, PLACES = Input((1, 9, 1, 4), low=-1, high=1), tokens(dtype="int64", low=0, high=8)
FEED = X, weight(8, 6), weight(6), weight(6, 8), weight(8)
FLASH, EFFICIENT = "pd_op.flash_attn", "pd_op.memory_efficient_attention"
ROTARY = "pd_op.fused_rotary_position_embedding"

CASES = [
    Case(
        FLASH,
        flash,
        Q,
        LONGER,
        LONGER,
    ),
    Case(
        FLASH,
        lambda *qkv: flash(*qkv, causal=True),
        *(Q, SHARED, SHARED),
        name="causal-shared-heads",
    ),
    Case(
        FLASH,
        flash,
        *(Q, Q, Q, squares(1, data=blind_rows)),
        name="masked",
    ),
    Case(
        FLASH,
        lambda q, k: flash(q, k, k, causal=True),
        *(Q, LONGER),
        raises="as many queries as keys",
        name="oblong",
    ),
    Case(
        FLASH,
        lambda q, k: flash(q, k, k, causal=True),
        *(Input((2, 5, 4, 4)), Input((2, 5, 2, 4))),
        expected=lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True),
        name="as-on-a-cpu",
    ),
    Case(FLASH, lambda q: flash(q, q, q, test=False), Q, refuses="training", name="training"),
    Case(
        EFFICIENT,
        lambda q, k, bias: [efficient(q, k, k, causal=True), efficient(q, q, q, bias, scale=0.3)],
        *(Q, LONGER, squares(4)),
    ),
    Case(EFFICIENT, lambda q: efficient(q, q, q, p=0.1), Q, refuses="at random", name="dropout"),
    Case(
        EFFICIENT,
        lambda q, starts: efficient(q, q, q, starts=starts),
        *(Q, np.int32([0, 1])),
        refuses="packed",
        name="packed",
    ),
    Case("pd_op.fused_softmax_mask", softmax_mask_fuse, squares(2), squares(1)),
    Case(
        "pd_op.fused_softmax_mask_upper_triangle",
        softmax_mask_fuse_upper_triangle,
        squares(2),
    ),
    Case(
        ROTARY,
        lambda q, k, *rest: [rotary(q, k, *rest), rotary(q, None, *rest, neox=False)],
        *(Q, SHARED, TABLE, TABLE, PLACES),
    ),
    Case(
        ROTARY,
        lambda q: [rotary(q), rotary(q.transpose([1, 0, 2, 3]), time_major=True)],
        Q,
        name="no-tables",
    ),
    Case(
        ROTARY,
        lambda q, table, places: rotary(q, None, table, table, places),
        *(Input((1, 2, 2, 4)), Input((9, 4)), np.int64([[0, 9]])),
        raises="outside the table",
        name="short-table",
    ),
    Case(
        "pd_op.fused_bias_act",
        lambda x, b: [bias_act(x, b, name) for name in ("gelu", "relu", "geglu", "swiglu")],
        *(X, weight(8)),
    ),
    Case(
        "pd_op.fused_bias_act",
        lambda x: bias_act(x, None, "gelu", quant_scale=0.5),
        X,
        refuses="quantized",
        name="quantized",
    ),
    Case(
        "pd_op.fused_gemm_epilogue",
        lambda *xwb: [gemm(*xwb, name, name == "relu") for name in ("none", "relu", "gelu")],
        *(X, weight(8, 8), weight(8)),
    ),
    Case(
        "pd_op.fused_dropout_add",
        lambda x, y: [dropout_add(x, y, mode) for mode in ("upscale_in_train", DOWNSCALE)],
        *(X, X),
    ),
    Case(
        "pd_op.fused_bias_residual_layernorm",
        lambda x, r, b, gain, shift: [
            residual_norm(x, b, r, gain, shift),
            residual_norm(x, None, None, gain, None)[0],
            residual_norm(x, b, r, None, None)[0],
        ],
        *(X, X, *[weight(8)] * 3),
        expected=lambda x, r, b, gain, shift: [
            F.layer_norm(x + r / 2 + b, [8], gain, shift, 1e-3),
            x + r / 2 + b,
            F.layer_norm(x, [8], gain, epsilon=1e-3),
            x + r / 2 + b,
        ],
    ),
    Case(
        "pd_op.fused_rms_norm_quant",
        lambda x, r, b, gain, shift: [
            residual_rms(x, b, r, gain, shift),
            residual_rms(x, None, None, gain, None)[0],
        ],
        *(X, X, *[weight(8)] * 3),
        expected=lambda x, r, b, gain, shift: [
            rms(x + r + b) * gain + shift,
            x + r + b,
            rms(x) * gain,
        ],
    ),
    Case(
        "pd_op.fused_rms_norm_quant",
        lambda x, b: residual_rms(x, b, None, b, None)[0],
        *(X, weight(8)),
        refuses="without a residual",
        name="lone-bias",
    ),
    Case(
        "pd_op.fused_attention",
        lambda x, cache, mask, *weights: [
            fused_block(x, cache, None, *weights, True),
            fused_block(x, None, mask, *weights, False),
        ],
        *(X, Input(*[(2, n, 2, 2 * t, 4) for n, t in SIZES]), squares(1)),
        *(weight(3, 2, 4, 8), weight(3, 2, 4), weight(8, 8), *[weight(8)] * 3),
    ),
    Case(
        "pd_op.fused_feedforward",
        lambda *given: [feed_forward(*given, True, "gelu"), feed_forward(*given, False, "relu")],
        *FEED,
    ),
    Case(
        "pd_op.fused_feedforward",
        lambda *given: feed_forward(*given, True, "relu", ring=0),
        *FEED,
        refuses="several GPUs",
        name="split",
    ),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_transformers(prove, case):
    prove(case)
