"""paddle2trt converters: ops that create or assign tensors."""

from . import filling, matrices, sequences  # noqa: F401
from .registry import family

__all__ = ["family"]
