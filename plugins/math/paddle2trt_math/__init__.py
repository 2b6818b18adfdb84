"""paddle2trt converters: arithmetic, logic, reductions and matrix products."""

from . import arithmetic, division, functions, logic, powers, products, reductions
from .registry import family

__all__ = [
    "arithmetic",
    "division",
    "family",
    "functions",
    "logic",
    "powers",
    "products",
    "reductions",
]
