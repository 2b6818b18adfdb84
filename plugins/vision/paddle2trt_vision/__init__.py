"""paddle2trt converters: detection and image sampling."""

from . import nms, sampling
from .registry import family

__all__ = ["family", "nms", "sampling"]
