"""The node behind a tensor, which is a layer to emit later, and the checks of dtypes and shapes.

Nothing here touches TensorRT, so a program can be planned without it, and a tensor that no output
needs never becomes a layer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from paddle2trt_compiler.tensor import dim
from paddle2trt_compiler.tensor.dim import POINTS, Dim, Size
from paddle2trt_runtime.dtypes import BFLOAT16, DType
from paddle2trt_runtime.errors import Error, Unsupported
from paddle2trt_runtime.format.tensor_specs import fits_int32

if TYPE_CHECKING:
    from paddle2trt_compiler.tensor.network_builder import NetworkBuilder
    from paddle2trt_compiler.tensor.tensor import Tensor

Shape: TypeAlias = tuple[Size, ...]
Limits: TypeAlias = tuple[int, int]
BOOL, INT32, INT64, FLOAT16, FLOAT32 = map(np.dtype, ("bool", "int32", "int64", "f2", "f4"))
NARROW_INTS = frozenset(map(np.dtype, ("int8", "uint8", "int16")))  # held as int32
DTYPES = NARROW_INTS | {BOOL, INT32, INT64, FLOAT16, FLOAT32}
MAX_RANK = 8
EXTREMES = {"min", "max"}
SELECT, GATHER, SCATTER, SQUARE = ("select",), ("gather",), ("scatter",), ("square",)
JOINS = (("concat",), SELECT, SCATTER)  # the kinds that put several operands' elements together
MATMUL, PAIR = ("matmul",), ("quantize",)
DECAYING = ("decaying",)  # exp, sigmoid and softmax, whose tails come ever closer to 0
MOVES = ("reshape", "transpose", "slice", "expand", "concat")
SWAMPS = 2.0**-19  # beside a number of this size, an underflow is within float16's tolerance
FOREIGN = ("foreign",)  # the kind of a node whose layers a plugin adds


class RangeError(Error):
    """The model cannot run at one of the min, opt and max shapes."""

    def __init__(self, point: str, cause: str) -> None:
        super().__init__(cause)
        self.point = point


@dataclass(eq=False)
class Node:
    """Layers that are yet to be added. `build(net, *raw_inputs)` adds them."""

    build: Callable[..., Any]
    inputs: tuple[Tensor | Dim, ...]
    label: str
    serial: int
    compute: DType | None  # the type of float inputs and results; None leaves them as they are
    kind: tuple[Any, ...] = ()  # what it does, so that a later node can merge with it
    status: Tensor | None = None  # non-zero if a run-time check fails

    @property
    def needs(self) -> tuple[Tensor | Dim, ...]:
        return self.inputs if self.status is None else (*self.inputs, self.status)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def is_static(shape: Sequence[Size]) -> bool:
    return not any(isinstance(size, Dim) for size in shape)


def check_usable(tensor: Tensor) -> None:
    """Refuse a tensor that the target cannot hold."""
    target = tensor.builder.target
    # A program's bfloat16 is widened as it is decoded, so only the casts at its ends have any.
    if tensor.dtype not in DTYPES and not (tensor.dtype == BFLOAT16 and target.has_bfloat16):
        raise Unsupported(f"{target.title} has no {tensor.dtype} tensors")
    if tensor.ndim > MAX_RANK:
        raise Unsupported(f"TensorRT tensors have at most {MAX_RANK} axes, not {tensor.ndim}")
    sizes = [] if tensor.sizes is None else list(tensor.sizes.flat)
    known = (tensor.host_values or ()) if tensor.dtype == INT64 else ()
    if not target.has_int64 and (any(map(dim.is_wide, sizes)) or not all(map(fits_int32, known))):
        raise Unsupported(f"an int64 value does not fit in int32, and {target.title} has no int64")
    fed = target.narrow_profiles and tensor.node is not None and tensor.node.kind == ("source",)
    if any(dim.is_saturated(size) or (fed and dim.is_wide(size)) for size in sizes):
        raise Unsupported(f"an int64 input exceeds int32, to which {target.title} limits `values`")


def agree(
    builder: NetworkBuilder, sizes: Sequence[Size], what: str, spare: int | None = None
) -> None:
    """Report an error if `sizes` differ at min, opt or max. Sizes equal to `spare` are exempt."""
    columns = [column for size in dict.fromkeys(sizes) if (column := dim.samples(size))]
    for point, values in zip(POINTS, zip(*columns, strict=True), strict=False):
        if len(found := [v for v in dict.fromkeys(values) if v != spare]) > 1:
            builder.impossible(point, f"{what} are {found[0]} and {found[1]}", is_static(sizes))
    builder.require(len({*sizes} - {spare}) < 2, f"{what} may differ")


def may_be_negative(size: Size) -> bool:
    """Say no for a sum with a min or a max in it, as in padding: its bounds are too loose."""
    if not isinstance(size, Dim) or Dim.bounds(size)[0] >= 0:
        return False
    return not {part.kind for part in size.parts} & EXTREMES


def axis_of(axis: int, ndim: int) -> int:
    """Return a non-negative axis. A 0-D tensor counts as having one, as in Paddle."""
    if not -max(ndim, 1) <= axis < max(ndim, 1):
        raise Unsupported(f"axis {axis} is out of range for {ndim} axes")
    return int(axis) % max(ndim, 1)


def hull(tensors: Sequence[Tensor]) -> Limits | None:
    """Return limits that hold for all of the integer `tensors`."""
    spans = [tensor.limits for tensor in tensors]
    known = [span for span in spans if span is not None]
    return (min(s[0] for s in known), max(s[1] for s in known)) if known == spans else None
