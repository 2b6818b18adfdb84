"""NumPy evaluation of a TensorRT network, for machines without a GPU.

`describe` reads a network back into bytes, `check` holds those bytes to one TensorRT version's
limits, and `Evaluator` runs them. Only `describe` touches TensorRT.
"""

from core.reference.checker import check
from core.reference.evaluator import Evaluator
from core.reference.reader import describe

__all__ = ["Evaluator", "check", "describe"]
