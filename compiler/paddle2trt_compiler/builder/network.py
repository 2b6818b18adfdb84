"""Making the TensorRT network of one partition."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.builder.profiles import fixed_at, tuned_like
from paddle2trt_compiler.dumps import dump
from paddle2trt_compiler.guards.limits import Limits
from paddle2trt_compiler.guards.watches import Exposure, Watches, merged
from paddle2trt_compiler.ir.graph import label
from paddle2trt_compiler.network import reader
from paddle2trt_compiler.network.text import network_text
from paddle2trt_compiler.passes.partition import Partition
from paddle2trt_compiler.passes.partition_tracer import PartitionTracer, RefusedError
from paddle2trt_compiler.passes.plan import Plan
from paddle2trt_compiler.targets.api_adapter import ApiAdapter
from paddle2trt_compiler.targets.trt8.precisions import fault_in_fp16
from paddle2trt_compiler.tensor import Dim
from paddle2trt_compiler.tensor.dim import INT32_MAX
from paddle2trt_compiler.tensor.driving import ITERATION
from paddle2trt_compiler.tensor.emitter import Emitter
from paddle2trt_compiler.tensor.node import FLOAT16, FLOAT32, INT32
from paddle2trt_compiler.tensor.tensor import Tensor
from paddle2trt_compiler.timing import timed
from paddle2trt_runtime.dtypes import DType
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.format.guards import Guard
from paddle2trt_runtime.format.model import STATUS, Blob, EngineStep, Loop
from paddle2trt_runtime.format.tensor_specs import TensorSpec

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Network:
    """A finished network. `profiles` has its inputs, once for each optimization profile."""

    emitter: Emitter
    profiles: list[list[TensorSpec]]
    outputs: list[TensorSpec]
    held: dict[str, str]  # each port's dtype inside the engine
    loop: Loop | None
    fault_in_fp16: str | None  # for which a weakly typed builder must keep to fp32
    guards: list[Guard]  # applied by the runtime, as are the limits found from `exposure`
    exposure: Exposure | None

    def step(self, blob: Blob, inputs: list[TensorSpec]) -> EngineStep:
        checks = self.emitter.builder.checks
        return EngineStep(blob, inputs, self.outputs, self.held, checks, self.loop, self.guards)


@timed(logger, "network construction")
def make_network(
    plan: Plan,
    partition: Partition,
    backend: Backend,
    adapter: ApiAdapter,
    trt_builder: Any,
    guarded: bool = True,
    sealed: Limits | None = None,
) -> Network:
    """Run the converters on a real network, then add its guards and the target's workarounds.

    If `sealed` is given, the network itself applies its guards and those input limits.
    """
    tracer, target = PartitionTracer(plan.placer, partition, plan.names), backend.target
    network, options = adapter.create_network(trt_builder), plan.placer.options
    emitter = Emitter(tracer.builder, adapter, network, options.refittable, backend.reference)
    ports = _Ports(emitter)
    for value, port in tracer.ports.items():
        ports.offer(tracer.tensors[value], replace(port, inner=value not in plan.graph.block.args))
    tracer.builder.attach(
        emitter, lambda name, x: ports.offer(x, replace(tracer.port(name, x), inner=True))
    )
    try:
        tracer.run()
    except RefusedError as error:
        raise Error(
            f"{label(error.op)} was accepted in planning, but refused while building: {error}\n"
            f"Leave it to Paddle with disable_ops=[{error.op.name!r}]."
        ) from error
    outputs, loop = {plan.name(value): tracer.tensors[value] for value in partition.outputs}, None
    if partition.part:
        drive = tracer.builder.driven_loops[label(partition.ops[-1])]
        outputs, loop = (
            drive.outputs[partition.part],
            drive.loop if partition.part == ITERATION else None,
        )
    raws = {name: emitter.read(tensor, None) for name, tensor in outputs.items()}
    guards, exposure, watched = list[Guard](), None, {}
    if guarded:
        emitter.finish_layers("output", None)
        watches = Watches(emitter, raws)
        if sealed is None:
            guards, exposure, watched = merged(watches.guards), watches.exposure, watches.inner
        else:
            raws = watches.seal([*merged([*watches.guards, *sealed.guards]), *sealed.floors], raws)
    for name, raw in raws.items():
        ports.mark(raw, name, outputs[name].dtype)
    for name, raw in watched.items():
        ports.mark(raw, name, FLOAT32)
    emitter.finish_layers("output", None)
    rewriter = target.repair(emitter)
    if emitter.statuses:
        # A vector, since Triton takes no 0-D port.
        ports.mark(emitter.reshape(emitter.worst(emitter.statuses), [1]), STATUS, INT32)
    emitter.finish_layers("output", None)
    dump(options.dump, "network", partial(_text, emitter))
    target.check(emitter)
    profiles: list[list[TensorSpec]] = []
    for tuning in (ports.inputs, *plan.tunings[partition]):
        if (tuned := target.tune(rewriter, tuned_like(ports.inputs, tuning))) not in profiles:
            profiles.append(tuned)
    for tuning in plan.hot[partition]:
        if (fixed := fixed_at(ports.inputs, tuning)) and fixed not in profiles:
            profiles.append(fixed)
    fault = fault_in_fp16(rewriter)
    return Network(emitter, profiles, ports.outputs, ports.held, loop, fault, guards, exposure)


def _text(emitter: Emitter) -> str:
    network, _ = reader.read(emitter.trt, emitter.network)
    return network_text(network, emitter.fp32_layers if emitter.half else ())


class _Ports:
    """The inputs and outputs of a network, as they are added."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self.inputs: list[TensorSpec] = []
        self.outputs: list[TensorSpec] = []
        self.held: dict[str, str] = {}

    def offer(self, tensor: Tensor, port: TensorSpec) -> None:
        """Let `tensor` become an input of the network if a layer turns out to need it."""

        def build(emitter: Emitter) -> list[Any]:
            held = emitter.port(tensor.dtype)
            shape = [-1 if isinstance(size, Dim) else size for size in tensor.shape]
            raw = emitter.network.add_input(port.name, emitter.adapter.dtype(held), shape)
            emitter.shapes[raw] = tensor.shape
            self.inputs.append(port)
            self.held[port.name] = held.name
            widened = held == FLOAT16 and emitter.builder.only_float32
            return [emitter.cast(raw, FLOAT32 if widened else held)]

        if tensor.node is not None:
            tensor.node.build = build

    def mark(self, raw: Any, name: str, dtype: DType) -> None:
        emitter, held = self._emitter, self._emitter.port(dtype)
        weak = not emitter.adapter.strongly_typed
        by_port = held == FLOAT16 and weak and not emitter.half
        # An output needs a tensor of its own, which is no input, constant or other output.
        output = emitter.network.add_identity(
            raw if by_port else emitter.cast(raw, held)
        ).get_output(0)
        shape = emitter.shape_of(output)
        least = tuple(max(size, 0) for size in shape)
        most = tuple(INT32_MAX if size < 0 else size for size in shape)
        output.name = name
        emitter.network.mark_output(output)
        if weak:
            output.dtype = emitter.adapter.dtype(held)
        self.outputs.append(TensorSpec(name, dtype.name, (least, least, most)))
        self.held[name] = held.name
