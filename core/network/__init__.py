"""What converters write with, and how it becomes a TensorRT network."""

from .context import Context
from .dim import Dim, Size
from .emitter import Net
from .tensor import Tensor

__all__ = ["Context", "Dim", "Net", "Size", "Tensor"]
