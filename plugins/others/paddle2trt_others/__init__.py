"""paddle2trt converters: ops that belong to no other family."""

from .registry import family

__all__ = ["family"]
