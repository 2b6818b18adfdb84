"""paddle2trt converters: ops that sort, rank and select."""

from . import extremes, selection, sorting
from .registry import family

__all__ = ["extremes", "family", "selection", "sorting"]
