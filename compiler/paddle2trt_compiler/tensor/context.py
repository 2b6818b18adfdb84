"""What a converter is given besides its operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from paddle2trt_compiler.ir.graph import Block, Op, Value, reads
from paddle2trt_compiler.options import Options
from paddle2trt_compiler.tensor import control, dim, driving
from paddle2trt_compiler.tensor.derive import derive
from paddle2trt_compiler.tensor.dim import Dim, Size
from paddle2trt_compiler.tensor.emitter import Emitter
from paddle2trt_compiler.tensor.network_builder import NetworkBuilder
from paddle2trt_compiler.tensor.node import FLOAT32, FOREIGN, RangeError
from paddle2trt_compiler.tensor.skipping import may_be_empty, placeholders
from paddle2trt_compiler.tensor.tensor import Tensor
from paddle2trt_compiler.tensor.traits import TargetTraits
from paddle2trt_compiler.tensor.version import TensorRTVersion
from paddle2trt_runtime.dtypes import Array, DType
from paddle2trt_runtime.errors import Unsupported
from paddle2trt_runtime.gpu.tensorrt_plugins import Kernel

Exits = Sequence[tuple[Tensor, Sequence[Tensor]]]


class BlockConverter(Protocol):
    """The pass that calls the converters."""

    def call(self, block: Block, args: Sequence[Any]) -> list[Any]: ...
    def uses(self, value: Value) -> bool: ...
    def get(self, value: Value) -> Any: ...

    tensors: dict[Value, Any]


class Net:
    """What the `build` function of `Context.layer` is given: the public part of the emitter."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter

    @property
    def network(self) -> Any:
        """The raw `INetworkDefinition`."""
        return self._emitter.network

    @property
    def trt(self) -> Any:
        """The TensorRT module in use."""
        return self._emitter.trt

    @property
    def precision(self) -> DType:
        """The float type that this layer computes in."""
        return self._emitter.compute

    def weights(self, data: Array) -> Any:
        """Return `data` as `Weights` in the layer's precision, kept alive until the build ends."""
        return self._emitter.weights(data)

    def raw(self, tensor: Tensor) -> Any:
        """Return `tensor.raw`."""
        return self._emitter.raw(tensor)

    def wrap(self, raw: Any, dtype: DType | None) -> Tensor:
        """Do what `Context.wrap` does."""
        return self._emitter.wrap(raw, dtype)


class Context(NetworkBuilder):
    """The network under construction, with the methods that only converters call."""

    def __init__(
        self,
        target: TargetTraits,
        options: Options,
        blame_ranges: bool,
        several_opts: bool,
        converter: BlockConverter,
    ) -> None:
        super().__init__(target, options, blame_ranges, several_opts)
        self._converter = converter

    @property
    def trt_version(self) -> TensorRTVersion:
        """The TensorRT that the network is meant for."""
        return self.target.version

    @property
    def in_tolerant_gate(self) -> bool:
        """Whether the op works on one pixel, and Paddle has shown that it may be rounded."""
        return self.scope.tolerant

    @property
    def network(self) -> Any:
        """The raw `INetworkDefinition`."""
        return self.live().network

    @property
    def trt(self) -> Any:
        """The TensorRT module in use."""
        return self.live().trt

    def wrap(self, raw: Any, dtype: DTypeLike | None = None) -> Tensor:
        """Return the `Tensor` for an `ITensor`. `dtype` is Paddle's, if it is not TensorRT's."""
        return self.live().wrap(raw, None if dtype is None else np.dtype(dtype))

    def loop(
        self,
        limit: Size | Tensor,
        state: Sequence[Tensor],
        body: Callable[..., Sequence[Tensor]],
        collect: int = 0,
    ) -> list[Tensor]:
        """Run `state = body(*state)` repeatedly, and return the last state, of the same shapes.

        `limit` is the number of iterations, or a bool tensor: then the loop runs while that holds,
        and `body` returns its next value before the state. In a counted loop, `body` may return
        `collect` more tensors after the state, and each comes back stacked along a new first axis.
        """
        return control.loop(self, limit, list(state), body, collect)

    def drive(
        self,
        first: Exits,
        growth: Sequence[Sequence[Size]],
        body: Callable[..., Exits],
        passes: int | None,
    ) -> list[Tensor]:
        """Make a host-driven loop, which calls an engine once per iteration. Return its results.

        `first` and the result of `body` are lists of (condition, tensors) pairs. The first pair
        whose condition holds is taken, or else the last pair. Pair 0 continues the loop with its
        tensors as the state. Any other pair is an exit, and its tensors are the results.

        `body(iterations_so_far, *state)` must lengthen each axis of the state by its `growth`.
        `passes` limits the iterations, and None means `max_size`. The op is refused unless the
        fallback is off.
        """
        return driving.drive(self, first, growth, body, passes)

    def branch(
        self,
        condition: Tensor,
        if_true: Callable[[], Sequence[Tensor]],
        if_false: Callable[[], Sequence[Tensor]],
    ) -> list[Tensor]:
        """Return the results of one of two functions, which must agree in ranks and dtypes."""
        return control.branch(self, condition, if_true, if_false)

    def layer(
        self,
        build: Callable[..., Any],
        *inputs: Tensor,
        shape: Sequence[Size],
        dtype: DTypeLike | None = None,
    ) -> Tensor:
        """Return the first output of the layer that `build(net, *raw_inputs)` adds and returns.

        `build` runs only if an engine is built and needs the result, so planning works without
        TensorRT. Float inputs arrive in the op's precision. `dtype` defaults to the first input's.
        """

        def on_net(emitter: Emitter, *raws: Any) -> Any:
            return build(Net(emitter), *raws)

        dtype = np.dtype(dtype or inputs[0].dtype)
        result = derive(self, on_net, inputs, shape, dtype, kind=FOREIGN)
        for axis, size in enumerate(result.shape):
            dim.read_from(size, result, axis)
        for size in {*result.shape} ^ {size for tensor in inputs for size in tensor.shape}:
            self.require(Dim.bounds(size)[0] > 0, "a layer may get or give an empty axis")
        return result

    def kernel(
        self,
        kernel: Kernel,
        *inputs: Tensor,
        outputs: Sequence[tuple[Sequence[Size], DTypeLike]],
        fields: Mapping[str, Any] | None = None,
    ) -> list[Tensor]:
        """Return the results of a compiled TensorRT plugin, given the shape and dtype of each."""
        if self.target.version.rtx:
            raise Unsupported("TensorRT-RTX lacks the plugin layer, which this op needs")
        blanks = [self.full(shape, 0, dtype) for shape, dtype in outputs]

        def build(net: Emitter, *raws: Any) -> Any:
            return net.add_plugin(kernel, raws[: len(inputs)], raws[len(inputs) :], fields or {})

        node = self.node(build, (*inputs, *blanks), self.scope.compute or FLOAT32, FOREIGN)
        return [self.tensor(one.shape, one.dtype, node, index) for index, one in enumerate(blanks)]

    def call(self, block: Block, args: Sequence[Any] = ()) -> list[Any]:
        """Convert one of the op's blocks on `args`, and return its outputs."""
        return self._converter.call(block, args)

    def call_either(self, condition: Tensor, op: Op) -> list[list[Any]] | None:
        """Convert both blocks of a branch that guards against an empty tensor, by its shape.

        Every run computes both. The first block's outputs count only where `condition` holds, and
        the second's elsewhere. For any other kind of branch, this returns None.
        """
        known, sides = self._converter.tensors, []
        outer = {v: x for v in reads(op) if isinstance(x := self._converter.get(v), Tensor)}
        if self.scope.depth or not (condition.is_shape and any(map(may_be_empty, outer.values()))):
            return None
        for block, when in zip(op.blocks, (condition, ~condition), strict=True):
            with self._under(when):
                with suppress(RangeError, Unsupported), self.nested(False, optional=True):
                    sides.append(self.call(block))
                    continue
                known.update(zip(outer, map(placeholders(when), outer.values()), strict=True))
                try:
                    sides.append(self.call(block))
                finally:
                    known.update(outer)
        return sides

    def needs(self, result: Any) -> bool:
        """Say whether the program uses a result of the op."""
        return self._converter.uses(result)
