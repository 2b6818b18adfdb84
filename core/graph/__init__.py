"""The typed graph that every pass works on. It imports neither Paddle nor TensorRT."""

from .ir import Array, Block, Graph, Op, Operand, Value, flatten, substitute, walk

__all__ = ["Array", "Block", "Graph", "Op", "Operand", "Value", "flatten", "substitute", "walk"]
