"""Tensor methods that find, read or write elements by index. Indices must not be negative."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from paddle2trt_compiler.tensor import dim
from paddle2trt_compiler.tensor.derive import derive
from paddle2trt_compiler.tensor.dim import Dim, Size
from paddle2trt_compiler.tensor.folding import MAX_FOLDED, Folding
from paddle2trt_compiler.tensor.movement import bools_as_ints, unexpanded
from paddle2trt_compiler.tensor.node import (
    BOOL,
    FLOAT32,
    GATHER,
    INT32,
    SCATTER,
    axis_of,
    hull,
    is_float,
)
from paddle2trt_compiler.tensor.traits import replaceable
from paddle2trt_runtime.errors import Unsupported

if TYPE_CHECKING:
    from paddle2trt_compiler.tensor.network_builder import NetworkBuilder
    from paddle2trt_compiler.tensor.tensor import Tensor

MAX_TOPK, MAX_COUNTED = 3840, 1 << 16
TOPK_AXES = 4  # the layer reaches this many of the last axes
FLOAT32_INTEGERS = 2**24


@bools_as_ints
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """Return `numpy.take(self, indices, axis)`."""
    axis = axis_of(axis, x.ndim)
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    if x.constant is not None and unexpanded(indices) is not indices:
        return gather(x, unexpanded(indices), axis).expand(shape)

    def fold(data: Any, at: Any) -> Any:
        if at.size and not 0 <= at.min() <= at.max() < data.shape[axis]:
            raise Unsupported(f"an index is outside an axis of size {data.shape[axis]}")
        return np.take(data, at.astype("int64"), axis)

    return derive(
        x.builder,
        lambda net, data, at: net.network.add_gather(data, at, axis),
        [x, indices.cast(INT32)],
        shape,
        x.dtype,
        Folding(fold, None if indices.constant is None else fold),
        limits=x.limits,
        kind=GATHER,
    )


def _gather_mode(x: Tensor, indices: Tensor, mode: str, shape: Any, axis: int = 0) -> Tensor:
    def build(net: Any, data: Any, at: Any) -> Any:
        layer = net.network.add_gather_v2(data, at, getattr(net.trt.GatherMode, mode))
        if mode == "ELEMENT":
            layer.axis = axis
        return layer

    inputs = [x, indices.cast(INT32)]
    return derive(x.builder, build, inputs, shape, x.dtype, limits=x.limits, kind=GATHER)


@bools_as_ints
def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Return `numpy.take_along_axis(self, indices, axis)`, without broadcasting."""
    return _gather_mode(x, indices, "ELEMENT", indices.shape, axis_of(axis, x.ndim))


@bools_as_ints
def gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    """Return the parts at the coordinates along the last axis of `indices`."""
    return _gather_mode(x, indices, "ND", indices.shape[:-1] + x.shape[int(indices.shape[-1]) :])


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, mode: str, axis: int = 0) -> Tensor:
    def build(net: Any, data: Any, at: Any, new: Any) -> Any:
        layer = net.network.add_scatter(data, at, new, getattr(net.trt.ScatterMode, mode))
        if mode == "ELEMENT":
            layer.axis = axis
        return layer

    if 0 in updates.shape:
        return x
    x.builder.require(Dim.bounds(x.shape[axis])[0] > 0, "it may write into an empty tensor")
    inputs = [x, indices.cast(INT32), updates.cast(x.dtype)]
    return derive(
        x.builder, build, inputs, x.shape, x.dtype, limits=hull(inputs[::2]), kind=SCATTER
    )


@bools_as_ints
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Return it after `numpy.put_along_axis`. Updates to one element must be equal."""
    return _scatter(x, indices, updates, "ELEMENT", axis_of(axis, x.ndim))


@bools_as_ints
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Return it with `updates` where `gather_nd` reads. Those to one element must be equal."""
    return _scatter(x, indices, updates, "ND")


def topk(x: Tensor, k: Size, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """Return the `k` largest or smallest floats in order, and their int32 indices.

    TensorRT does not define the order of ties, and takes `k` up to 3,840.
    """
    axis = axis_of(axis, x.ndim)
    if not is_float(x.dtype):
        lo, hi = x.limits or (-np.inf, np.inf)
        if max(-lo, hi) > FLOAT32_INTEGERS:
            raise Unsupported("TensorRT's TopK takes floats, which would round these integers")
        values, indices = topk(x.cast(FLOAT32), k, axis, largest)
        return values.cast(x.dtype), indices
    if Dim.bounds(k)[1] > MAX_TOPK:
        raise Unsupported(f"TensorRT's TopK takes k up to {MAX_TOPK}, not {Dim.bounds(k)[1]}")
    x.builder.require(Dim.less(x.shape[axis] if x.ndim else 1, k) == 0, "k may exceed its axis")
    if x.ndim < 2:
        values, indices = topk(x.reshape(1, x.size), k, -1, largest)
        return values.reshape([k] * x.ndim), indices.reshape([k] * x.ndim)
    if axis < x.ndim - TOPK_AXES:
        return topk_of_three_axes(x, k, axis, largest)
    return topk_layer(x.builder, x, k, axis, largest)


def topk_of_three_axes(x: Tensor, k: Size, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    """Return `topk`, with the axes on either side of `axis` merged for it."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    merged = x.reshape(dim.product(before), x.shape[axis], dim.product(after))
    values, indices = topk(merged, k, 1, largest)
    return values.reshape(*before, k, *after), indices.reshape(*before, k, *after)


@replaceable
def topk_layer(
    builder: NetworkBuilder, x: Tensor, k: Size, axis: int, largest: bool
) -> tuple[Tensor, Tensor]:
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])

    def build(net: Any, raw: Any, count: Any = None) -> Any:
        operation = net.trt.TopKOperation.MAX if largest else net.trt.TopKOperation.MIN
        layer = net.network.add_topk(raw, operation, k if count is None else 1, 1 << axis)
        if count is not None:
            layer.set_input(1, count)
        return layer

    inputs = [x, builder.constant(k, INT32)] if isinstance(k, Dim) else [x]
    values = derive(builder, build, inputs, shape, x.dtype)
    if values.node is None:
        return values, values.cast(INT32)
    indices = builder.tensor(shape, INT32, values.node, 1)
    indices.known_limits = (0, Dim.bounds(x.shape[axis])[1] - 1)
    return values, indices


def nonzero(x: Tensor) -> Tensor:
    """Return the int32 coordinates of the non-zero elements, as `numpy.argwhere` does."""
    builder = x.builder
    if x.constant is not None:
        return builder.constant(np.argwhere(x.constant), INT32)
    if x.ndim == 0:
        return nonzero(x.reshape(1))[:, :0]
    found = builder.data_size(x.size, "NonZero")
    longest = max(Dim.bounds(size)[1] for size in x.shape)
    columns = derive(
        builder,
        lambda net, raw: net.network.add_non_zero(raw),
        [x.cast(BOOL)],
        (x.ndim, found),
        INT32,
        limits=(0, longest - 1),
        kind=("nonzero",),
    )
    dim.read_from(found, columns, 1)
    return columns.transpose(1, 0)


def counted(x: Tensor) -> list[Size]:
    """Return the elements of tensor data as sizes, each by counting up to it with NonZero."""
    builder, node = x.builder, x.node
    assert node is not None
    if not builder.fallback and node.kind in (("reshape",), ("concat", 0)):  # some may be known
        parts = cast("tuple[Tensor, ...]", node.inputs)[: 1 if node.kind == ("reshape",) else None]
        return [size for part in parts for size in part.dims()]
    known = x.limits and x.limits[1] - x.limits[0] <= MAX_COUNTED
    if builder.fallback or not (known or builder.max_size):
        raise Unsupported(
            "a size or bound depends on tensor data; if that is an integer input of the model, "
            "give its range in values={...}, or else use fallback=False and bound it with max_size="
        )
    if (key := ("counted", node, x.output)) not in builder.memo:
        lo, hi = x.limits if x.limits and known else (0, builder.max_size or 0)
        flat = x.checked((x >= lo) & (x <= hi), f"a size is outside 0..max_size ({hi})").reshape(-1)
        below = (arange(builder, hi - lo) + lo < flat[index] for index in range(x.size))
        builder.memo[key] = [lo + nonzero(mask).shape[0] for mask in below]
    return builder.memo[key]


def arange(builder: NetworkBuilder, size: Size) -> Tensor:
    """Return the int32 numbers from 0 up to `size`."""
    if not isinstance(size, Dim) and size <= MAX_FOLDED:
        return builder.constant(np.arange(size), INT32)

    def build(net: Any, start: Any, step: Any, shape: Any) -> Any:
        layer = net.adapter.add_int_range(net.network)
        for index, raw in enumerate((shape, start, step)):
            layer.set_input(index, raw)
        return layer

    inputs = [builder.constant(0, INT32), builder.constant([1], INT32)]
    options: dict[str, Any] = {"limits": (0, Dim.bounds(size)[1] - 1), "kind": ("arange",)}
    return derive(builder, build, inputs, [size], INT32, sizes=[[size]], **options)
