"""Which ops of a traced program draw from Paddle's random generator."""

from __future__ import annotations

from typing import Any

ALWAYS = (
    "bernoulli binomial class_center_sample dirichlet exponential gaussian gaussian_inplace "
    "graph_khop_sampler graph_sample_neighbors gumbel_softmax multinomial poisson randint random "
    "randperm shuffle_batch standard_gamma top_p_sampling truncated_gaussian_random uniform "
    "uniform_inplace uniform_random_batch_size_like weighted_sample_neighbors"
)
IN_TRAINING = "dropout fused_bias_dropout_residual_layer_norm fused_dropout_add rrelu"
_always, _in_training = frozenset(ALWAYS.split()), frozenset(IN_TRAINING.split())


def draws(op: Any) -> bool:
    name = op.name().removeprefix("pd_op.").removesuffix("_")
    if name in _in_training:
        return not op.attrs()["is_test"] and _rate(op) != 0
    if name.startswith("fractional_max_pool"):
        return not op.attrs()["random_u"]
    return name in _always


def _rate(op: Any) -> float | None:
    """Return a dropout's probability, if it is a constant."""
    if "p" not in op.get_input_names():
        return op.attrs().get("p")
    source = op.operand_source(op.get_input_names().index("p")).get_defining_op()
    return source.attrs().get("value")
