"""paddle2trt converters: detection and sampling ops."""

from .registry import family

__all__ = ["family"]
