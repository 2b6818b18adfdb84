"""paddle2trt converters: ops that reshape, slice, join and index tensors."""

from .registry import family

__all__ = ["family"]
