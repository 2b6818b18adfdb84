"""paddle2trt converters: ops that sort, rank and select."""

from .registry import family

__all__ = ["family"]
