"""The network that converters are writing, which becomes layers only once an engine is built."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from paddle2trt_compiler.options import PRECISIONS, Options
from paddle2trt_compiler.tensor import dim, indexing, movement
from paddle2trt_compiler.tensor.dim import INT32_MAX, Dim, Size
from paddle2trt_compiler.tensor.integers import converted
from paddle2trt_compiler.tensor.node import FLOAT32, INT32, INT64, Node, RangeError, is_static
from paddle2trt_compiler.tensor.tensor import Tensor
from paddle2trt_compiler.tensor.traits import TargetTraits
from paddle2trt_runtime.dtypes import Array, DType
from paddle2trt_runtime.errors import Unsupported

if TYPE_CHECKING:
    from paddle2trt_compiler.tensor.driving import DrivenLoop
    from paddle2trt_compiler.tensor.emitter import Emitter


class NeedsNetwork(BaseException):
    """A converter used the raw network during planning. `except Exception` does not catch it."""


@dataclass(frozen=True)
class Scope:
    """Where in the program the builder is at the moment."""

    label: str = "network"  # of the op that is being converted
    compute: DType | None = FLOAT32  # that op's precision; None inside `fp32()`
    tolerant: bool = False  # that op is in a gate which does not amplify rounding
    depth: int = 0  # how many TensorRT loops and branches are open
    blocks: int = 0  # how many of the program's blocks are open, including unrolled ones
    optional: bool = False  # inside a branch, or a loop that some runs skip
    condition: Tensor | None = None  # run-time checks count only where this is true


class NetworkBuilder:
    """Creates the tensors of one network. `precision` is the float type that it computes in.

    With `blame_ranges`, an invalid shape is reported as an error in the user's shape ranges.
    `several_opts` says that the engine is also tuned at shapes that `Dim`s have no samples of.
    """

    precision: DType

    def __init__(
        self, target: TargetTraits, options: Options, blame_ranges: bool, several_opts: bool
    ) -> None:
        self.target, self.blame_ranges, self.several_opts = target, blame_ranges, several_opts
        self.precision = np.dtype(PRECISIONS[options.precision])
        self.only_float32 = self.precision == FLOAT32 and not target.mixes_floats
        self.fallback, self.max_size = options.fallback, options.max_size
        self.refittable = options.refittable
        self.scope, self.serials = Scope(), count()
        self.emitter: Emitter | None = None  # None while planning
        self._add_input: Callable[[str, Tensor], None] = lambda *_: None
        self.copies_small_numbers = False  # which float16 would lose, on their way to a logarithm
        self.checks: list[str] = []  # the message of each run-time check
        self.notes: dict[str, str] = {}  # what the report says of an op, by its label
        self.driven_loops: dict[str, DrivenLoop] = {}  # by the label of their op
        self.memo: dict[Hashable, Any] = {}  # results that several ops share

    def attach(self, emitter: Emitter, add_input: Callable[[str, Tensor], None]) -> None:
        """Build a real network. `add_input` makes a tensor an input of the engine, by name."""
        self.emitter, self._add_input = emitter, add_input

    def add_check(self, message: str) -> int:
        """Return the status with which a run fails with `message`."""
        self.checks.append(message)
        return len(self.checks)

    def add_driven_loop(self, drive: DrivenLoop) -> None:
        self.driven_loops[self.scope.label] = drive

    def note(self, text: str) -> None:
        """Have the report say `text` of the op that is being converted."""
        self.notes[self.scope.label] = text

    def constant(self, data: Any, dtype: DTypeLike | None = None) -> Tensor:
        """Return a tensor of an array, a number or a nested list, which may hold `Dim`s."""
        if not isinstance(data, np.ndarray) or data.dtype == object:
            items = np.array(data, object)
            if not is_static(list(items.flat)):
                return self.symbolic(items, INT64).cast(dtype or INT64)
            data = np.array(items.tolist()).reshape(items.shape)
            dtype = dtype or (FLOAT32 if data.dtype.kind == "f" else data.dtype)
        data = converted(data, np.dtype(dtype or data.dtype))
        return Tensor(self, data.shape, data.dtype, data)

    def full(self, shape: Sequence[Size], value: Any, dtype: DTypeLike) -> Tensor:
        """Return a tensor filled with a number, a `Dim` or a one-element tensor."""
        return self.operand(value, np.dtype(dtype)).cast(dtype).reshape().expand(shape)

    arange = indexing.arange
    concat = staticmethod(movement.concat)
    stack = staticmethod(movement.stack)

    def data_size(self, limit: Size, layer_name: str) -> Size:
        """Return a size up to `limit` that the data decides, for one `layer` call's `shape`."""
        if self.target.version.rtx:
            raise Unsupported(f"TensorRT-RTX lacks the {layer_name} layer, which this op needs")
        if self.scope.depth:
            raise Unsupported(f"TensorRT has no {layer_name} layer inside a loop or a branch")
        size = dim.unknown(0, Dim.bounds(limit)[1])
        if isinstance(size, Dim):
            size.data_dependent = True
        return size

    @contextmanager
    def _entering(self, **changes: Any) -> Iterator[None]:
        outer, self.scope = self.scope, replace(self.scope, **changes)
        try:
            yield
        finally:
            self.scope = outer

    def converting(
        self, label: str, compute: DType | None, tolerant: bool = False
    ) -> AbstractContextManager[None]:
        """Give what is made in the `with` block the label and the precision of an op."""
        return self._entering(label=label, compute=compute, tolerant=tolerant)

    def in_block(self) -> AbstractContextManager[None]:
        """Treat what is made in the `with` block as part of one of an op's blocks."""
        return self._entering(blocks=self.scope.blocks + 1)

    def nested(self, enabled: bool = True, optional: bool = False) -> AbstractContextManager[None]:
        """Treat what is made in the `with` block as inside a loop or branch, maybe `optional`."""
        scope = self.scope
        return self._entering(depth=scope.depth + enabled, optional=scope.optional or optional)

    @contextmanager
    def only_if(self, condition: Tensor, valid: bool = False) -> Iterator[None]:
        """Compute the `with` block in every run, and count its checks only under `condition`.

        `valid` says that its shapes are valid in the other runs too. This refuses unless the
        fallback is off.
        """
        if self.fallback or self.scope.depth:
            raise Unsupported("with fallback=False, it may be unrolled into the engine")
        with self._under(condition), self.nested(False, optional=not valid):
            yield

    def _under(self, condition: Tensor) -> AbstractContextManager[None]:
        outer = self.scope.condition
        return self._entering(condition=condition if outer is None else outer & condition)

    def fp32(self, enabled: bool = True) -> AbstractContextManager[None]:
        """Compute in float32 inside the `with` block, whatever the engine's precision."""
        return self._entering(**{"compute": None} if enabled else {})

    def live(self) -> Emitter:
        if self.scope.depth:
            raise Unsupported(
                "it uses the raw network, which is not possible in a loop or a branch"
            )
        if self.emitter is None:
            raise NeedsNetwork
        return self.emitter

    def node(
        self,
        build: Callable[..., Any],
        inputs: tuple[Tensor | Dim, ...],
        compute: DType | None,
        kind: tuple[Any, ...] = (),
    ) -> Node:
        return Node(build, inputs, self.scope.label, next(self.serials), compute, kind)

    def tensor(self, shape: Sequence[Size], dtype: DType, node: Node, output: int = 0) -> Tensor:
        return Tensor(self, tuple(shape), dtype, None, node, output)

    def source(
        self, shape: Sequence[Size], dtype: DType, items: Sequence[Size] | None = None
    ) -> Tensor:
        """Return a tensor from outside. `items` are its elements, if they decide shapes."""
        if items is not None and is_static(items):
            return self.constant(np.array(items, INT64).reshape(shape), dtype)
        tensor = self.tensor(shape, dtype, self.node(lambda _: None, (), None, ("source",)))
        for axis, size in enumerate(shape):
            dim.read_from(size, tensor, axis)
        if items is not None:
            tensor.sizes = np.array(items, object).reshape(shape)
            for index, item in enumerate(items):
                dim.read_from(item, tensor, None, index)
        return tensor

    def admit(self, name: str, *form: Any) -> Tensor:
        """Return a `source` that the runtime provides under `name`."""
        self._add_input(name, tensor := self.source(*form))
        return tensor

    def symbolic(self, items: Array, dtype: DType) -> Tensor:
        sizes = [item if isinstance(item, Dim) else int(item) for item in items.flat]
        if is_static(sizes):
            return self.constant(np.array(sizes, "int64").reshape(items.shape), dtype)
        dims = tuple(dict.fromkeys(size for size in sizes if isinstance(size, Dim)))
        if dtype == INT32 and any(abs(n) > INT32_MAX for d in dims for n in dim.samples(d) or ()):
            raise Unsupported("a size overflows int32, and sizes do not wrap")
        node = self.node(
            lambda net, *_: [net.sizes.assemble(sizes, items.shape, dtype)], dims, None
        )
        tensor = self.tensor(items.shape, dtype, node)
        tensor.sizes = np.array(sizes, object).reshape(items.shape)
        return tensor

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        return self.symbolic(np.array(list(sizes), object), INT64)

    def operand(self, item: Any, dtype: DType) -> Tensor:
        return item if isinstance(item, Tensor) else self.constant(item, dtype)

    def impossible(self, point: str, cause: str, always: bool) -> None:
        """Report that the op cannot run at `point`. Inside a loop, that may be harmless."""
        if self.blame_ranges and not self.scope.depth:
            raise RangeError(point, cause)
        if always:
            raise Unsupported(cause)
        self.require(False, cause)

    def require(self, proved: bool, doubt: str) -> None:
        """In a block that may be skipped, refuse the op unless its shapes are proved valid."""
        if self.scope.optional and not proved:
            raise Unsupported(f"{doubt}, and TensorRT needs valid shapes even in a skipped block")
