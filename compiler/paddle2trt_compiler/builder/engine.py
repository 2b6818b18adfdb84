"""Building the steps of a model."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.builder.cache import Cache, timings
from paddle2trt_compiler.builder.limit_search import LimitSearch
from paddle2trt_compiler.builder.network import Network, make_network
from paddle2trt_compiler.builder.network_signature import network_signature
from paddle2trt_compiler.builder.profiles import as_built, make_profile
from paddle2trt_compiler.frontend.encode import encode
from paddle2trt_compiler.guards.limits import Limits, input_limits
from paddle2trt_compiler.guards.watches import Exposure
from paddle2trt_compiler.ir.graph import Op, inside, label
from paddle2trt_compiler.network import reader
from paddle2trt_compiler.options import Options
from paddle2trt_compiler.passes.partition import Partition
from paddle2trt_compiler.passes.plan import Plan
from paddle2trt_compiler.progress import Callback, run_with_progress
from paddle2trt_compiler.targets.api_adapter import ApiAdapter
from paddle2trt_compiler.tensor import plugin_layers
from paddle2trt_compiler.timing import timed
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.format.model import Blob, EngineStep, Model, PaddleStep
from paddle2trt_runtime.gpu.libraries import REMEDIES

logger = logging.getLogger(__name__)


class BuildError(Error):
    """TensorRT has no engine for a network. `ops` are those whose layers it blames."""

    def __init__(self, message: str, ops: Sequence[Op] = ()) -> None:
        super().__init__(message)
        self.ops = ops


def build_model(
    plan: Plan,
    backend: Backend,
    options: Options,
    cache: Cache | None = None,
    callback: Callback = None,
) -> Model:
    if options.refittable and not (backend.gpu or backend.reference):
        raise Error("TensorRT-RTX builds a refittable engine only on a GPU. Use one.")
    signatures, kernels, numbers = list[Any](), dict[Any, Any](), count(1)

    def engine(partition: Partition, sealed: Limits | None, search: LimitSearch) -> EngineStep:
        with backend.builder() as (adapter, trt_builder):
            made = make_network(
                plan, partition, backend, adapter, trt_builder, options.guards, sealed
            )
            search.add(made)
            network, inputs = made.emitter.network, made.profiles[0]
            kernels.update(made.emitter.kernels)
            if options.refittable and made.profiles[1:] and backend.target.version.major < 10:
                raise Error("TensorRT 8 refits only one profile. Give one opt, and no hot_shapes.")
            if options.refittable:
                described, _ = reader.read(adapter.trt, network, copies=True)
                signatures.append(network_signature(described, made.emitter.fp32_layers))
            if backend.reference:
                return made.step(reader.describe(adapter.trt, network), inputs)
            config = _configure(made, adapter, trt_builder, options)
            adapter.aim_at(config, backend.describe()["capability"])
            with timed(logger, "engine build"), timings(config, backend.describe(), cache):
                blob = _serialize(made, partition, adapter, trt_builder, config)
            return made.step(blob, as_built(network, inputs))

    def with_progress(partition: Partition) -> EngineStep:
        title = (
            f"Building engine {next(numbers)} of {plan.report.engines} ({len(partition.ops)} ops)"
        )
        title += ": minutes at the default level" if options.optimization_level is None else ""
        sealed = None
        if options.sealed:
            sealed = input_limits(plan, exposure_of(plan, partition, backend))
        search = LimitSearch(plan, 1, callback)
        work = partial(engine, partition, sealed, search)
        return search.limited(run_with_progress(title, work, search.meanwhile))

    model = assemble(plan, backend, with_progress)
    if kernels:
        model.built_with["kernels"] = list(kernels.values())
    if options.refittable:
        model.built_with["refit"] = plan.recipe | {"outlines": signatures, "guarded": True}
    return model


def exposure_of(plan: Plan, partition: Partition, backend: Backend) -> Exposure:
    """Make a partition's network, and do not build it."""
    with backend.builder() as (adapter, trt_builder):
        exposure = make_network(plan, partition, backend, adapter, trt_builder).exposure
    assert exposure is not None
    return exposure


def assemble(plan: Plan, backend: Backend, engine: Callable[[Partition], EngineStep]) -> Model:
    def on_paddle(partition: Partition) -> PaddleStep:
        names = (
            [plan.name(value) for value in side] for side in (partition.inputs, partition.outputs)
        )
        return PaddleStep(*encode(partition.ops, partition.inputs, partition.outputs), *names)

    outputs = plan.graph.block.outputs
    return Model(
        "reference" if backend.reference else "cuda",
        backend.describe(),
        plan.ports,
        [plan.name(value) for value in outputs],
        list(plan.graph.output_names),
        {plan.name(value): value.constant for value in outputs if value.constant is not None},
        [
            engine(partition) if partition.engine else on_paddle(partition)
            for partition in plan.partitions
        ],
        plan.report.to_dict(),
    )


def _configure(made: Network, adapter: ApiAdapter, trt_builder: Any, options: Options) -> Any:
    emitter, config = made.emitter, trt_builder.create_builder_config()
    level = options.optimization_level
    config.builder_optimization_level = adapter.library.default_level if level is None else level
    if megabytes := options.workspace_mb:
        config.set_memory_pool_limit(adapter.trt.MemoryPoolType.WORKSPACE, megabytes << 20)
    if options.refittable:
        config.set_flag(adapter.trt.BuilderFlag.REFIT)
    if not options.tf32:
        config.clear_flag(adapter.trt.BuilderFlag.TF32)
    adapter.set_precision(config, emitter.network, emitter.half, emitter.fp32_layers)
    adapter.share_profile(config)
    plugin_layers.configure(config, adapter.bindings, emitter.kernels)
    for inputs in made.profiles:
        config.add_optimization_profile(make_profile(trt_builder, emitter.network, inputs))
    return config


def _serialize(
    made: Network, partition: Partition, adapter: ApiAdapter, trt_builder: Any, config: Any
) -> Blob:
    for _ in adapter.attempts(config, made.emitter.network, made.fault_in_fp16):
        if (
            engine := trt_builder.build_serialized_network(made.emitter.network, config)
        ) is not None:
            adapter.bindings.log.clear()
            return bytes(engine)
        logger.info("a build attempt failed: %s", "; ".join(adapter.bindings.log))
    failure = str(adapter.failure("TensorRT cannot build the engine"))
    everything = [op for top in partition.ops for op in (top, *inside(top))]
    blamed = [op for op in everything if f"{label(op)}:" in failure]
    ops = blamed or partition.ops
    # The ops are not at fault for a lack of memory, and the message has the way out.
    starved = any(re.search(sign, failure, re.IGNORECASE) for sign in REMEDIES)
    raise BuildError(
        f"{failure}\nThe Paddle op{' is' if len(ops) == 1 else ' is among'}: "
        f"{', '.join(map(label, ops[:8]))}{', ...' * (len(ops) > 8)}. "
        "disable_ops=[name] leaves an op to Paddle.",
        () if starved else blamed,
    )
