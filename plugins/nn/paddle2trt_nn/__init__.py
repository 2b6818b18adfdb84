"""paddle2trt converters: convolution, pooling, normalization, activation and resizing."""

from .registry import family

__all__ = ["family"]
