"""The passes that run once for a model: folding, and calibration on the user's samples."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paddle2trt_compiler.baseline.sample_store import SampleStore
from paddle2trt_compiler.dumps import dump
from paddle2trt_compiler.ir.graph import Block, Graph, op_id
from paddle2trt_compiler.ir.text import graph_text
from paddle2trt_compiler.options import PRECISIONS, Options
from paddle2trt_compiler.passes import precision
from paddle2trt_compiler.passes.fold import fold
from paddle2trt_compiler.passes.gates import tolerant_gates
from paddle2trt_compiler.passes.int8 import Quantized, quantize
from paddle2trt_compiler.passes.prune import prune
from paddle2trt_compiler.plugins import Int8Layer, Registry
from paddle2trt_compiler.tensor.version import TensorRTVersion
from paddle2trt_compiler.timing import timed
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.format.tensor_specs import TensorSpec

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    given: Block  # as it was loaded
    live: Block  # without dead code
    source: Graph  # without constant ops either
    kept_fp32: Mapping[int, str]  # the ids of the ops that stay in float32, and why
    int8: Quantized
    peaks: dict[str, float]  # each input's largest magnitude in any sample
    troughs: dict[str, float]  # and the least such magnitude of any one row
    calibrated: Mapping[str, float]  # the peaks in the samples that INT8 was calibrated on
    tolerant: frozenset[int]  # the ids of the ops in gates that do not amplify rounding


def prepare(
    graph: Graph,
    ports: list[TensorSpec],
    version: TensorRTVersion,
    options: Options,
    registry: Registry,
    samples: SampleStore,
    infer_sizes: Callable[[Graph], Graph] | None,
) -> Prepared:
    dump(options.dump, "loaded", partial(graph_text, graph))
    with timed(logger, "dead code removal"):
        live = prune(graph.block)
    dump(options.dump, "pruned", partial(graph_text, replace(graph, block=live)))
    with timed(logger, "constant folding"):
        source = replace(graph, block=fold(live, options.unfolded))
    if infer_sizes:
        with timed(logger, "shape inference"):
            source = infer_sizes(source)
    dump(options.dump, "folded", partial(graph_text, source))
    kept_fp32, int8 = precision.by_name(graph.block, options.keep_fp32), Quantized()
    if samples:
        with timed(logger, "fp16 calibration"):
            kept_fp32 = precision.by_calibration(source, samples) | kept_fp32
    if options.precision == "int8":
        layers = [
            layer
            for layer in _int8_layers(source.block, version, registry)
            if not any(op_id(op) in kept_fp32 or op.name in options.disable_ops for op, _ in layer)
        ]
        if samples:
            with timed(logger, "INT8 calibration"):
                int8 = quantize(source, layers, samples, options.int8_tolerance)
    peaks, troughs = precision.peaks(samples), precision.troughs(samples)
    calibrated = dict(peaks) if int8.layers else {}
    compute, tolerant = np.dtype(PRECISIONS[options.precision]), frozenset[int]()
    needed = source.needed_inputs()
    ranged = all(port.shapes is not None for port in ports if port.name in needed)
    # Today's weights say nothing of those that a refit will bring.
    if compute != np.float32 and ranged and not options.refittable:
        with timed(logger, "measuring gates"):
            tolerant = tolerant_gates(source, ports, samples, compute)
    return Prepared(
        graph.block, live, source, kept_fp32, int8, peaks, troughs, calibrated, tolerant
    )


def _int8_layers(block: Block, version: TensorRTVersion, registry: Registry) -> list[Int8Layer]:
    plugins = [plugin for plugin in registry.plugins if plugin.implements("int8_layers")]
    if not plugins:
        raise Error('precision="int8" needs the plugin paddle2trt-quantization. Install it.')
    answers = (plugin.hooks.int8_layers(trt_version=version, block=block) for plugin in plugins)
    return [layer for answer in answers for layer in answer or ()]
