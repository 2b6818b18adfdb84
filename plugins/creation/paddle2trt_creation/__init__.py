"""paddle2trt converters: ops that create or assign tensors."""

from .registry import family

__all__ = ["family"]
