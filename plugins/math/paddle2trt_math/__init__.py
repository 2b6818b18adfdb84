"""paddle2trt converters: arithmetic, logic, reductions and matrix products."""

from .registry import family

__all__ = ["family"]
