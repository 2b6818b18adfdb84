"""Turning tensors into the layers of a real `INetworkDefinition`, each when it is first needed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from paddle2trt_compiler.network.plugin_placeholders import add_placeholders
from paddle2trt_compiler.tensor import dim, plugin_layers
from paddle2trt_compiler.tensor.dim import INT32_MAX, Dim, Size
from paddle2trt_compiler.tensor.layer_writer import FLOATS, ApiAdapter, LayerWriter
from paddle2trt_compiler.tensor.node import FLOAT16, FLOAT32, FOREIGN, Shape, check_usable, is_float
from paddle2trt_compiler.tensor.size_emitter import SizeEmitter
from paddle2trt_runtime.dtypes import BFLOAT16, DType
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.gpu.tensorrt_plugins import Kernel

if TYPE_CHECKING:
    from paddle2trt_compiler.tensor.network_builder import NetworkBuilder
    from paddle2trt_compiler.tensor.tensor import Tensor


class Emitter(LayerWriter):
    """Adds the layers that a tensor needs, when the tensor is first read."""

    def __init__(
        self,
        builder: NetworkBuilder,
        adapter: ApiAdapter,
        network: Any,
        refittable: bool,
        plugin_placeholders: bool,
    ) -> None:
        super().__init__(builder, adapter, network, refittable)
        self._plugin_placeholders = plugin_placeholders
        self.sizes = SizeEmitter(self)
        self.statuses: list[Any] = []  # each is 0, or the number of a check that fails
        self.finite: list[Any] = []  # the `ITensor`s that the guards must keep finite
        self.concatenates_ids = False  # with floats that half precision may hold
        self.shapes: dict[Any, Shape] = {}  # of each `ITensor` that was emitted for a `Tensor`
        self.kernels: dict[Any, Any] = {}  # what a saved model records of each TensorRT plugin

    def raw(self, tensor: Tensor) -> Any:
        check_usable(tensor)
        self._finish_raw_layers()
        self._half |= tensor.dtype == FLOAT16
        own = FLOAT32 if self.builder.only_float32 else tensor.dtype
        raw = self.read(tensor, own if is_float(tensor.dtype) else None)
        self.finish_layers(self.builder.scope.label, None)
        return self.cast(raw, FLOAT16) if tensor.dtype == FLOAT16 else raw

    def wrap(self, raw: Any, dtype: DType | None, shape: Sequence[Size] | None = None) -> Tensor:
        if not isinstance(raw, self.trt.ITensor):
            raise self.adapter.failure(f"expected an ITensor, not {raw!r}")
        self._finish_raw_layers()
        held = self.adapter.numpy_dtype(raw)
        shape = shape or [dim.unknown(0, INT32_MAX) if n < 0 else n for n in self.shape_of(raw)]
        tensor = self.builder.source(shape, dtype or (FLOAT32 if held == BFLOAT16 else held))
        self._half |= held == FLOAT16
        kept = held in FLOATS and not self.builder.only_float32
        self.bind(tensor, raw if kept else self.cast(raw, self.held(tensor.dtype, FLOAT32)))
        return tensor

    def _finish_raw_layers(self) -> None:
        """Give the layers that a converter has added by itself the precision of their op."""
        self.finish_layers(
            self.builder.scope.label, self.builder.scope.compute or FLOAT32, foreign=True
        )

    def bind(self, tensor: Tensor, raw: Any) -> None:
        self.emitted[tensor.node, tensor.output] = raw
        self._note_axes(tensor, raw)

    def _note_axes(self, tensor: Tensor, raw: Any) -> None:
        self.shapes.setdefault(raw, tensor.shape)
        if len(self.emitted.maps) == 1:
            self.sizes.note_axes(tensor.shape, raw)

    @contextmanager
    def scope(self) -> Iterator[list[Any]]:
        """Keep what is emitted inside a loop or branch from being used outside it."""
        outer = self.emitted, self.statuses
        self.emitted, self.statuses = self.emitted.new_child(), []
        try:
            yield self.statuses
        finally:
            self.emitted, self.statuses = outer

    def read(self, tensor: Tensor, compute: DType | None) -> Any:
        """Return the `ITensor` of `tensor`: a float one as `compute`, or as it is with None."""
        held = self.held(tensor.dtype, compute or FLOAT32)
        if tensor.constant is not None:
            return self.constant(tensor.constant, held, compute)
        self._emit(tensor)
        raw = self.emitted[tensor.node, tensor.output]
        return self.cast(raw, held) if compute is not None and held in FLOATS else raw

    def _emit(self, root: Tensor | Dim) -> None:
        """Emit `root` after all that it needs, without recursion: graphs can be very deep."""
        stack = [(root, iter(self._needs(root)))] if self._key(root) not in self.emitted else []
        while stack:
            item, needs = stack[-1]
            for need in needs:
                if self._key(need) not in self.emitted and getattr(need, "constant", None) is None:
                    stack.append((need, iter(self._needs(need))))
                    break
            else:
                stack.pop()
                if isinstance(item, Dim):
                    self.emitted[item] = self.sizes.emit(item)
                elif self._key(item) not in self.emitted:
                    self._add(item)

    def _key(self, item: Tensor | Dim) -> Any:
        return item if isinstance(item, Dim) else (item.node, item.output)

    def _needs(self, item: Tensor | Dim) -> Sequence[Tensor | Dim]:
        if not isinstance(item, Dim):
            assert item.node is not None
            return item.node.needs
        return self.sizes.needs(item)

    def _add(self, tensor: Tensor) -> None:
        node = tensor.node
        assert node is not None
        outer = self.label, self.compute
        self.finish_layers(self.label, None)
        self.label, self.compute = node.label, node.compute or FLOAT32
        self._half |= node.compute == FLOAT16
        operands = [one for one in node.inputs if not isinstance(one, Dim)]
        if node.kind[:1] == ("concat",) and any(one.ids for one in operands):
            self.concatenates_ids |= not all(one.exact for one in operands)
        raws = [self.read(one, node.compute) for one in operands]
        try:
            made = node.build(self, *raws)
            if not isinstance(made, list):
                made = [made.get_output(index) for index in range(made.num_outputs)]
        except Error:
            raise
        except Exception as error:  # an `add_*` call that fails logs why, and returns None
            raise self.adapter.failure(f"a layer of {node.label} failed ({error})") from error
        self.finish_layers(node.label, node.compute, foreign=node.kind == FOREIGN)
        self.emitted.update({(node, index): raw for index, raw in enumerate(made)})
        self._note_axes(tensor, made[tensor.output])
        if node.status is not None:
            self.statuses.append(self.read(node.status, None))
        self.label, self.compute = outer

    def add_plugin(
        self,
        kernel: Kernel,
        inputs: Sequence[Any],
        blanks: Sequence[Any],
        fields: Mapping[str, Any],
    ) -> Any:
        """Add a TensorRT plugin's layer. `blanks` have the shapes and types of its outputs."""
        if kernel not in self.kernels:
            self.kernels[kernel] = plugin_layers.need(kernel)
        if self._plugin_placeholders:
            return add_placeholders(self.network, inputs, blanks, self.kernels[kernel], fields)
        bindings = self.adapter.bindings
        return plugin_layers.add_layer(kernel, bindings, self.network, list(inputs), fields)
