"""paddle2trt converters: ops that sort, rank and select."""

from . import counting, distinct, extremes, ranks, running, selection, sorting
from .registry import family

__all__ = ["counting", "distinct", "extremes", "family", "ranks", "running", "selection", "sorting"]
