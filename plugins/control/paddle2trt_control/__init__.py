"""paddle2trt converters: branches, loops and recurrent networks."""

from . import arrays, flow, recurrent, viterbi
from .registry import family

__all__ = ["arrays", "family", "flow", "recurrent", "viterbi"]
