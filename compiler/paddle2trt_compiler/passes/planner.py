"""From a graph to a plan: the passes in order."""

from __future__ import annotations

import copy
import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from paddle2trt_compiler.baseline.sample_store import SampleStore
from paddle2trt_compiler.dumps import dump
from paddle2trt_compiler.ir.graph import Graph, Op, declaration, inside, is_emitted, label, op_id
from paddle2trt_compiler.ir.text import Comment, graph_text
from paddle2trt_compiler.options import PRECISIONS, Options
from paddle2trt_compiler.passes import precision, resize
from paddle2trt_compiler.passes.boundaries import check_boundaries
from paddle2trt_compiler.passes.expose import exposed
from paddle2trt_compiler.passes.lods import check_lods
from paddle2trt_compiler.passes.partition import Partition, describe_steps, partition_block
from paddle2trt_compiler.passes.partition_tracer import PartitionTracer, RefusedError
from paddle2trt_compiler.passes.place import Placer, bad_range, place
from paddle2trt_compiler.passes.plan import Names, Plan, name_values
from paddle2trt_compiler.passes.prepare import Prepared, prepare
from paddle2trt_compiler.passes.prune import prune
from paddle2trt_compiler.passes.reporting import make_report
from paddle2trt_compiler.passes.rewrite import RewritePass
from paddle2trt_compiler.plugins import Registry
from paddle2trt_compiler.tensor.traits import TargetTraits
from paddle2trt_compiler.timing import timed
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.format.report import left_to_paddle
from paddle2trt_runtime.format.tensor_specs import TensorSpec
from paddle2trt_runtime.install_hints import NEWEST_PADDLE, release_numbers

logger = logging.getLogger(__name__)


class Planner:
    """Plans one graph. It folds and calibrates once, and places the ops as often as it takes."""

    def __init__(
        self,
        graph: Graph,
        profiles: list[list[TensorSpec]],
        hot: list[list[TensorSpec]],
        target: TargetTraits,
        options: Options,
        registry: Registry,
        samples: SampleStore,
    ) -> None:
        if options.precision == "bf16" and not target.has_bfloat16:
            raise Error(f'{target.title} has no bf16. Use precision="fp16", or TensorRT 10.')
        (self.ports, *self.further_ports), self.hot = profiles, hot
        self.target, self.options, self.registry = target, options, registry
        _warn_of_unknown_ops(options.disable_ops, registry)
        infer_sizes = None
        if resize.resized_inputs(graph, self.ports):
            graph = resize.without_stale_sizes(graph, self.ports)
            infer_sizes = partial(_with_traced_sizes, self.ports, target, options, registry)
        # Copies of this planner share the result.
        settings = self.ports, target.version, options, registry
        self._prepare = cache(partial(prepare, graph, *settings, samples, infer_sizes))
        self.forced_fp32: Mapping[int, str] = {}  # op ids that a mitigation keeps in float32
        self.barriers: frozenset[int] = frozenset()  # op ids whose results are kept from fusing
        self.forced: dict[int, str] = {}  # op ids that must stay on Paddle
        self.undone: set[int] = set()  # op ids that must not be rewritten

    @property
    def source(self) -> Graph:
        """The graph without dead code and constant ops."""
        return self._prepare().source

    @property
    def kept_fp32(self) -> dict[int, str]:
        """The ids of the ops that stay in float32, and why."""
        return {**self.forced_fp32, **self._prepare().kept_fp32}

    def allow(self, samples: Sequence[Mapping[str, Array]]) -> None:
        """Have the fp16 guards admit inputs as large and as small as these of the check."""
        peaks, troughs = self._prepare().peaks, self._prepare().troughs
        for name, peak in precision.peaks(samples).items():
            peaks[name] = max(peak, peaks.get(name, 0))
        for name, trough in precision.troughs(samples).items():
            troughs[name] = min(trough, troughs.get(name, trough))

    def with_mitigations(
        self,
        barriers: Iterable[int],
        kept_fp32: Mapping[int, str],
        forced: Mapping[int, str],
        *,
        allow_fallback: bool = False,
    ) -> Planner:
        """Return a planner that applies three mitigations, each to the ops of the given ids.

        `barriers` get a fusion barrier after them, `kept_fp32` stay in float32, and `forced` are
        left to Paddle.
        """
        other = copy.copy(self)
        other.barriers, other.forced_fp32 = frozenset(barriers), {**kept_fp32, **self.forced_fp32}
        other.forced, other.undone = self.forced | dict(forced), set(self.undone)
        other.options = replace(self.options, fallback=self.options.fallback or allow_fallback)
        return other

    def _may_rewrite(self, op: Op) -> bool:
        spared = op_id(op) in self.undone or op_id(op) in self.forced
        return not spared and op.name not in self.options.disable_ops

    def plan(self, expose: bool = False) -> Plan:
        """Return the plan. With `expose`, each source value that survives is an output too."""
        plan = None
        while plan is None:
            plan = self._attempt(expose)
        if self.options.guards:  # without them, a converter's tests see why it refuses such an op
            check_lods(plan.partitions)
        if not self.options.fallback and (lines := left_to_paddle(plan.report.to_dict()["ops"])):
            raise Error(
                "\n".join(["fallback is off, but these ops need Paddle:", *lines])
                + "\nAllow the fallback, or install a plugin for them."
            )
        calibrated = self._prepare().int8.error is not None
        int8_ops = plan.report.to_dict()["int8_ops"]
        if self.options.precision == "int8" and not (
            calibrated or int8_ops or self.barriers or self.forced
        ):
            raise Error(
                'precision="int8" needs samples, since the model is not quantized already.\n'
                "Give some real inputs, as in calibration=[feeds, ...] or --calibration FILE.npz."
            )
        return plan

    def _attempt(self, expose: bool) -> Plan | None:
        """Return a plan, or else note in `undone` or `forced` what stands in the way of one."""
        prepared = self._prepare()
        rewrites, graph = self._rewrite(prepared)
        with timed(logger, "placement"):
            placer, graph = self._place(graph, self.ports)
        refused = [op for op, decision in placer.decisions.items() if decision.plugin is None]
        if undo := {op_id(op) for top in refused for op in (top, *inside(top)) if is_emitted(op)}:
            logger.info("planning again without the rewrites of ops %s", sorted(undo))
            self.undone |= undo
            return None
        graph = replace(graph, block=prune(graph.block, placer.folded))
        self._dump("placed", graph, placer.describe)
        replaced = {declaration(old): declaration(new) for old, new in rewrites.replaced.items()}
        if expose:
            graph = exposed(prepared.source, graph, replaced, placer)
        if (partitioned := self._partition(graph, placer)) is None:
            return None
        partitions, names = partitioned
        return Plan(
            source=prepared.source,
            graph=graph,
            ports=self.ports,
            partitions=partitions,
            names=names,
            replaced=replaced,
            placer=placer,
            tunings=self._at(self.further_ports, graph, partitions, names),
            hot=self._at(self.hot, graph, partitions, names),
            report=make_report(prepared, graph.block, partitions, placer, rewrites.authors),
            recipe=self._recipe(prepared),
            peaks=prepared.peaks,
            troughs=prepared.troughs,
            calibrated=prepared.calibrated,
        )

    def _dump(self, name: str, graph: Graph, comment: Comment | None = None) -> None:
        dump(self.options.dump, name, partial(graph_text, graph, comment))

    def _rewrite(self, prepared: Prepared) -> tuple[RewritePass, Graph]:
        """Insert the rounding ops of INT8, and apply the plugins' rewrites."""
        graph, kept_fp32 = prepared.source, self.kept_fp32
        spared = {*kept_fp32, *self.forced, *self.undone}
        graph = replace(graph, block=prepared.int8.applied(graph.block, spared))
        if prepared.int8.layers:
            self._dump("quantized", graph)
        plugins, version = self.registry.plugins, self.target.version
        compute = np.dtype(PRECISIONS[self.options.precision])
        rewrites = RewritePass(plugins, version, self._may_rewrite, kept_fp32, compute)
        with timed(logger, "rewrites"):
            graph = replace(graph, block=rewrites.run(graph.block))
        self._dump("rewritten", graph)
        return rewrites, graph

    def _partition(self, graph: Graph, placer: Placer) -> tuple[list[Partition], Names] | None:
        with timed(logger, "partitioning"):
            partitions = partition_block(graph.block, placer.converts, placer.is_driven_loop)
            names = name_values(graph, partitions)
            try:
                check_boundaries(placer, partitions, names, self.forced)
            except RefusedError as refusal:
                logger.info("planning again, since %s is refused: %s", label(refusal.op), refusal)
                if is_emitted(refusal.op):
                    self.undone.add(op_id(refusal.op))
                else:
                    self.forced[op_id(refusal.op)] = str(refusal)
                return None
        self._dump("partitioned", graph, partial(describe_steps, partitions))
        return partitions, names

    def _recipe(self, prepared: Prepared) -> dict[str, Any]:
        """Return what refit needs to plan in the same way. The keys are part of the file format."""
        return self.options.recipe([self.ports, *self.further_ports]) | {
            "declared": [value.shape for value in prepared.given.args],
            "fenced": [*self.barriers],
            "pins": self.kept_fp32,
            "forced": dict(self.forced),
        }

    def _at(
        self,
        profiles: list[list[TensorSpec]],
        graph: Graph,
        partitions: list[Partition],
        names: Names,
    ) -> dict[Partition, list[list[TensorSpec]]]:
        """Return each engine's inputs at the opt of each profile."""
        tunings: dict[Partition, list[list[TensorSpec]]] = {
            partition: [] for partition in partitions if partition.engine
        }
        for ports in profiles:
            placer, _ = self._place(graph, ports)
            for partition, found in tunings.items():
                there = replace(
                    partition, inputs=[placer.copies[value] for value in partition.inputs]
                )
                found.append(list(PartitionTracer(placer, there, names).ports.values()))
        return tunings

    def _place(self, graph: Graph, ports: list[TensorSpec]) -> tuple[Placer, Graph]:
        tuning = bool(self.further_ports), self.kept_fp32, self.barriers, self.forced
        tolerant = self._prepare().tolerant
        return place(graph, ports, self.target, self.options, self.registry, *tuning, tolerant)


def _with_traced_sizes(
    ports: list[TensorSpec],
    target: TargetTraits,
    options: Options,
    registry: Registry,
    graph: Graph,
) -> Graph:
    """Return a resized graph with the sizes that the converters find, for the rewrites to use."""
    placer, _ = place(graph, ports, target, options, registry, False, {}, (), {})
    # The converters have checked their own operands. Learned ranges come from calls that ran.
    unchecked = not options.widened and not all(map(placer.converts, placer.decisions))
    if unchecked and (failure := resize.failure_on_paddle(graph, ports)):
        raise bad_range(graph, ports, *failure)
    return resize.with_sizes(graph, placer.copies)


def _warn_of_unknown_ops(disabled: Iterable[str], registry: Registry) -> None:
    """A misspelt name would otherwise do nothing, in silence."""
    named = {"disable_ops": disabled}
    # On an older Paddle, plugins rightly name ops that came later.
    if release_numbers(pir.paddle().__version__) >= NEWEST_PADDLE:
        named |= {f'plugin "{p.name}"': p.patterns for p in registry.plugins}
    for owner, names in named.items():
        for name in filter(pir.is_misspelt, names):
            warnings.warn(f"{owner} names {name}, which is no op of this Paddle", stacklevel=2)
