"""paddle2trt converters: convolution, pooling, normalization, activation and resizing."""

from . import activation, convolution, embedding, normalization, pooling, resize, rewrites
from .registry import family

__all__ = [
    "activation",
    "convolution",
    "embedding",
    "family",
    "normalization",
    "pooling",
    "resize",
    "rewrites",
]
