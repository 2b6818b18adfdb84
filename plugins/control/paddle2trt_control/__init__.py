"""paddle2trt converters: branches, loops and recurrent networks."""

from .registry import family

__all__ = ["family"]
