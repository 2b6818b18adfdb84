"""Tensor methods that combine elements along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from paddle2trt_compiler.tensor import dim
from paddle2trt_compiler.tensor.derive import derive
from paddle2trt_compiler.tensor.dim import Dim, Size
from paddle2trt_compiler.tensor.folding import Folding
from paddle2trt_compiler.tensor.integers import checked_int, near
from paddle2trt_compiler.tensor.masks import with_narrow_mask
from paddle2trt_compiler.tensor.movement import unexpanded, with_rank
from paddle2trt_compiler.tensor.node import (
    BOOL,
    DECAYING,
    FLOAT16,
    FLOAT32,
    INT32,
    MATMUL,
    SQUARE,
    Limits,
    agree,
    axis_of,
    is_float,
)
from paddle2trt_compiler.tensor.traits import replaceable
from paddle2trt_runtime.errors import Unsupported

if TYPE_CHECKING:
    from paddle2trt_compiler.tensor.network_builder import NetworkBuilder
    from paddle2trt_compiler.tensor.tensor import Tensor

Axes: TypeAlias = int | Sequence[int] | None
FOLDS: dict[str, Any] = {
    "SUM": np.sum,
    "PROD": np.prod,
    "MAX": np.max,
    "MIN": np.min,
    "AVG": np.mean,
}
ON_SIZES: dict[str, Any] = {"SUM": np.add, "PROD": np.multiply}
ON_SIZES |= {"MAX": np.frompyfunc(Dim.max, 2, 1), "MIN": np.frompyfunc(Dim.min, 2, 1)}
OF_NOTHING = {"SUM": 0, "PROD": 1, "AVG": np.nan}


def _reduce(x: Tensor, name: str, axes: Axes, keepdims: bool) -> Tensor:
    listed = range(x.ndim) if axes is None else axes if isinstance(axes, Sequence) else [axes]
    chosen = tuple(sorted({axis_of(axis, x.ndim) for axis in listed})) if x.ndim else ()
    if x.dtype == BOOL:
        result = _reduce(x.cast(INT32), name, chosen, keepdims)
        return result.cast(BOOL) if name in ("MAX", "MIN") else result
    if name == "AVG" and not is_float(x.dtype):
        raise Unsupported(f"a mean takes floats, not {x.dtype}")
    kept = [1 if axis in chosen else size for axis, size in enumerate(x.shape)]
    shape = kept if keepdims else [size for axis, size in enumerate(kept) if axis not in chosen]
    count = dim.product(x.shape[axis] for axis in chosen)
    if count == 1:
        return x.reshape(shape)
    if count == 0:
        if name not in OF_NOTHING:
            raise Unsupported("an empty axis has no largest or smallest element")
        return x.builder.full(shape, OF_NOTHING[name], x.dtype)
    if x.node and x.node.kind == SQUARE and x.node.compute == FLOAT16 and x.dtype == FLOAT32:
        base = replace(
            cast("Tensor", x.node.inputs[0]), wide=True
        )  # a sum of squares outgrows fp16
        x = base * base
    limits, most = x.limits, Dim.bounds(count)[1]
    if limits is not None and name in OF_NOTHING:
        grown = (min(limits[0] * most, 0), max(limits[1] * most, 0))
        limits = grown if name == "SUM" else (-1, 1) if max(map(abs, limits)) <= 1 else None
    result = reduce_layer(x.builder, x, name, chosen, shape, limits)
    if name not in OF_NOTHING:
        return result
    return checked_int(
        result, lambda: near(result, _reduce(x.cast(FLOAT32), name, chosen, keepdims))
    )


@replaceable
def reduce_layer(
    builder: NetworkBuilder,
    x: Tensor,
    name: str,
    chosen: tuple[int, ...],
    shape: Sequence[Size],
    limits: Limits | None,
) -> Tensor:
    keepdims = len(shape) == x.ndim
    if name not in OF_NOTHING and any(Dim.bounds(x.shape[axis])[0] <= 0 for axis in chosen):
        limits = None  # the extreme of nothing is the dtype's own

    def build(net: Any, raw: Any) -> Any:
        mask = sum(1 << axis for axis in chosen)
        return net.network.add_reduce(raw, getattr(net.trt.ReduceOperation, name), mask, keepdims)

    def symbolic(items: Any) -> Any:
        for axis in chosen:
            items = ON_SIZES[name].reduce(items, axis, keepdims=True)
        return items.reshape(shape)

    return derive(
        builder,
        build,
        [x],
        shape,
        x.dtype,
        Folding(lambda data: FOLDS[name](data, chosen, keepdims=keepdims), symbolic, name != "AVG"),
        limits=limits,
    )


def reduction(name: str) -> Callable[..., Tensor]:
    def method(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return _reduce(x, name, axes, keepdims)

    return method


def cumsum(x: Tensor, axis: int = -1) -> Tensor:
    """Return the running sums along an axis."""
    builder, axis = x.builder, axis_of(axis, x.ndim)
    x = x.cast(INT32) if x.dtype == BOOL else x
    longest = Dim.bounds(x.shape[axis])[1] if x.ndim else 1
    if longest <= 1:
        return x
    if x.constant is not None:
        return builder.constant(np.cumsum(x.constant, axis, x.dtype))
    if (same := unexpanded(x)) is not x and same.shape[axis] == 1 and not is_float(x.dtype):
        counts = (builder.arange(x.shape[axis]) + 1).reshape(
            x.shape[axis], *[1] * (x.ndim - axis - 1)
        )
        return (same * counts.cast(x.dtype)).expand(x.shape)
    with builder.fp32():
        # On TensorRT 10.8 and later, two Cumulative layers on one tensor can give the same result.
        if builder.target.version.rtx:

            def build(net: Any, raw: Any, at: Any) -> Any:
                return net.network.add_cumulative(
                    raw, at, net.trt.CumulativeOperation.SUM, False, False
                )

            result = derive(builder, build, [x, builder.constant(axis, INT32)], x.shape, x.dtype)
            return checked_int(result, lambda: x)
        # Each round adds the sums so far, shifted twice as far as in the last one.
        for shift in (1 << step for step in range((longest - 1).bit_length())):
            x = x + x.pad([(shift, -shift) if i == axis else (0, 0) for i in range(x.ndim)])
    return x


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Return the softmax along an axis."""
    if not is_float(x.dtype):
        raise Unsupported(f"softmax takes floats, not {x.dtype}")
    lifted = with_rank(with_narrow_mask(x, axis_of(axis, x.ndim)) if x.ndim else x, 2)
    axis = axis_of(axis, x.ndim) + lifted.ndim - max(x.ndim, 1)

    def build(net: Any, raw: Any) -> Any:
        layer = net.network.add_softmax(raw)
        layer.axes = 1 << axis
        return layer

    return derive(x.builder, build, [lifted], lifted.shape, x.dtype, kind=DECAYING).reshape(x.shape)


def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """Return `numpy.matmul` of two float tensors, whose last two axes may first be swapped."""
    if not is_float(x.dtype) or x.dtype != y.dtype:
        raise Unsupported(
            f"TensorRT multiplies matrices of one float type, not {x.dtype} and {y.dtype}"
        )
    if y.ndim == 1:
        return matmul(x, y.unsqueeze(1), transpose_x).squeeze(-1)
    if x.ndim == 1:
        return matmul(x.unsqueeze(0), y, False, transpose_y).squeeze(-2)
    y = y.weights_for(x, int(not transpose_y)) if y.ndim == 2 else y
    return matmul_layer(x.builder, x, y, transpose_x, transpose_y)


@replaceable
def matmul_layer(
    builder: NetworkBuilder, x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool
) -> Tensor:
    x, y = with_rank(x, y.ndim), with_rank(y, x.ndim)
    rows, inner = x.shape[:-3:-1] if transpose_x else x.shape[-2:]
    depth, columns = y.shape[:-3:-1] if transpose_y else y.shape[-2:]
    agree(x.builder, [inner, depth], "the inner sizes of a matrix product")
    for batches in zip(x.shape[:-2], y.shape[:-2], strict=True):
        agree(x.builder, batches, "the numbers of matrices in a product", spare=1)
    shape = [*map(dim.broadcast, x.shape[:-2], y.shape[:-2]), rows, columns]
    if inner == 0:
        return x.builder.full(shape, 0, x.dtype)

    def build(net: Any, a: Any, b: Any) -> Any:
        modes = (net.trt.MatrixOperation.NONE, net.trt.MatrixOperation.TRANSPOSE)
        return net.network.add_matrix_multiply(a, modes[transpose_x], b, modes[transpose_y])

    def fold(a: Any, b: Any) -> Any:
        return (a.swapaxes(-1, -2) if transpose_x else a) @ (
            b.swapaxes(-1, -2) if transpose_y else b
        )

    return derive(builder, build, [x, y], shape, x.dtype, Folding(fold, on_host=False), kind=MATMUL)
