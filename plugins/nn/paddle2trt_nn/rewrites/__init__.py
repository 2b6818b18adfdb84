"""Graph rewrites that leave fewer layers to build and run. They apply to float32 programs."""

from . import (
    channel_shuffle,
    exact_zeros,
    fold_affine,
    fusion_barriers,
    max_pool_masks,
    patch_embedding,
    pointwise_conv,
    qkv_projections,
    recompose,
)

__all__ = [
    "channel_shuffle",
    "exact_zeros",
    "fold_affine",
    "fusion_barriers",
    "max_pool_masks",
    "patch_embedding",
    "pointwise_conv",
    "qkv_projections",
    "recompose",
]
