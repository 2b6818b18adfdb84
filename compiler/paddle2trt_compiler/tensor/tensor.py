"""The tensor that converters compute with.

Most methods are functions of the modules beside this one, grouped by what they do to elements.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from paddle2trt_compiler.tensor import dim, elementwise, indexing, movement, quantizing, reductions
from paddle2trt_compiler.tensor.dim import Size
from paddle2trt_compiler.tensor.elementwise import operation
from paddle2trt_compiler.tensor.facts import TensorFacts
from paddle2trt_compiler.tensor.node import INT32, is_float
from paddle2trt_compiler.tensor.reductions import reduction
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Unsupported


class Tensor(TensorFacts):
    """A tensor of the network being built. Get one from an operand or from the `Context`.

    `dtype` is Paddle's, whatever TensorRT holds it as: float32 stays float32 in an fp16 engine, and
    int64 stays int64 on TensorRT 8. `shape` holds an int for each known size and a `Dim` for each
    other. `constant` is the data, if that is known at build time.
    """

    __array_ufunc__ = None  # so that `array * tensor` reaches __rmul__

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        """The number of elements."""
        return dim.product(self.shape)

    @property
    def raw(self) -> Any:
        """The `ITensor`. Floats have Paddle's dtype; integers are int32 where they must be."""
        return self.builder.live().raw(self)

    @property
    def is_shape(self) -> bool:
        """Whether the elements follow from shapes and constants alone, so that `dims` works."""
        return self.constant is not None or self.host_values is not None or self.items is not None

    def item(self) -> Any:
        """Return the one element as a Python number, or refuse the op if it is not a constant."""
        return self._known().item()

    def tolist(self) -> list[Any]:
        """Return the elements as a flat list, or refuse the op if they are not constants."""
        return self._known().ravel().tolist()

    def dims(self) -> list[Size]:
        """Return the elements as sizes, or refuse the op if they depend on tensor data."""
        if self.constant is not None:
            return [int(item) for item in self.constant.flat]
        if self.items is not None:
            return list(self.items.flat)
        if self.sampled is None:
            return indexing.counted(self)
        source = self.cast(INT32) if is_float(self.dtype) else self
        lo, hi = source.limits or (dim.INT32_MIN + 1, dim.INT32_MAX - 1)
        columns = zip(*(data.ravel().tolist() for data in source.sampled or ()), strict=True)
        sizes = [dim.unknown(lo, hi, column) for column in columns]
        for index, size in enumerate(sizes):
            dim.read_from(size, source, None, index)
        return sizes

    def checked(self, condition: Tensor, message: str) -> Tensor:
        """Return this tensor, and fail a run with `message` unless all of `condition` holds."""
        builder = self.builder
        if builder.scope.condition is not None:
            condition = condition | ~builder.scope.condition
        if condition.limits == (1, 1):
            return self
        if condition.constant is not None:
            if not condition.constant.all():
                raise Unsupported(message)
            return self
        status = builder.add_check(f"{builder.scope.label}: {message}")
        node = builder.node(lambda _, raw: [raw], (self,), None)
        # The largest element of a tensor that turns out empty is negative.
        node.status = condition.where(0, 1).max().maximum(0) * status
        return replace(self, node=node, output=0, constant=None, sizes=None, sampled=None)

    def finite(self) -> Tensor:
        """Return this tensor, and have the guards refuse a call that brings it NaN or infinity."""
        if self.node is None or not is_float(self.dtype):
            return self

        def build(emitter: Any, raw: Any) -> list[Any]:
            emitter.finite.append(raw)
            return [raw]

        return replace(self, node=self.builder.node(build, (self,), None), output=0)

    def _known(self) -> Array:
        if self.constant is None:
            raise Unsupported("it needs a constant operand, and this one is computed at run time")
        return self.constant

    reshape = movement.reshape
    transpose = movement.transpose
    moveaxis = movement.moveaxis
    squeeze = movement.squeeze
    unsqueeze = movement.unsqueeze
    expand = movement.expand
    narrow = movement.narrow
    pad = movement.pad
    __getitem__ = movement.getitem
    __iter__ = None

    gather = indexing.gather
    gather_elements = indexing.gather_elements
    gather_nd = indexing.gather_nd
    scatter_elements = indexing.scatter_elements
    scatter_nd = indexing.scatter_nd
    topk = indexing.topk
    nonzero = indexing.nonzero

    quantize = quantizing.quantize
    weights_for = quantizing.weights_for
    cast = elementwise.cast
    unary = elementwise.unary
    activation = elementwise.activation
    where = elementwise.where
    equal = operation("EQUAL")
    minimum = operation("MIN")
    maximum = operation("MAX")
    __add__ = operation("SUM")
    __radd__ = operation("SUM", reflected=True)
    __sub__ = operation("SUB")
    __rsub__ = operation("SUB", reflected=True)
    __mul__ = operation("PROD")
    __rmul__ = operation("PROD", reflected=True)
    __truediv__ = operation("DIV")
    __rtruediv__ = operation("DIV", reflected=True)
    __floordiv__ = operation("FLOOR_DIV")
    __rfloordiv__ = operation("FLOOR_DIV", reflected=True)
    __pow__ = operation("POW")
    __rpow__ = operation("POW", reflected=True)
    __mod__ = elementwise.remainder
    __and__ = operation("AND")
    __or__ = operation("OR")
    __xor__ = operation("XOR")
    __lt__ = operation("LESS")
    __gt__ = operation("LESS", reflected=True)

    def __le__(self, other: Any) -> Tensor:
        greater = self > other
        inexact = is_float(self.dtype) or is_float(getattr(other, "dtype", INT32))
        return (self < other) | self.equal(other) if inexact else ~greater  # NaN is neither

    def __ge__(self, other: Any) -> Tensor:
        less = self < other
        inexact = is_float(self.dtype) or is_float(getattr(other, "dtype", INT32))
        return (self > other) | self.equal(other) if inexact else ~less

    def __bool__(self) -> bool:
        raise TypeError("a Tensor has no truth value: use `is None`, `.item()` or `.where`")

    def __neg__(self) -> Tensor:
        return self.unary("neg")

    def __abs__(self) -> Tensor:
        return self.unary("abs")

    def __invert__(self) -> Tensor:
        return self.unary("not")

    sum = reduction("SUM")
    prod = reduction("PROD")
    mean = reduction("AVG")
    max = reduction("MAX")
    min = reduction("MIN")
    cumsum = reductions.cumsum
    softmax = reductions.softmax
    matmul = reductions.matmul
    __matmul__ = reductions.matmul
