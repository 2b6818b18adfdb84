"""TensorRT 8.6: its limits, and a workaround for each of its bugs. All were seen on 8.6.0.

A workaround that replaces a function behind `Tensor` can use what planning knows, and can refuse an
op. A pass works on the finished network, so it also covers the layers that plugins add themselves.
docs/tensorrt-bugs.md describes each bug.
"""

from __future__ import annotations

from typing import ClassVar

from paddle2trt_compiler.targets.network_rewriter import NetworkRewriter
from paddle2trt_compiler.targets.target import Target
from paddle2trt_compiler.targets.trt8 import (
    attention,
    averages,
    batched_matmul,
    batches,
    duplicates,
    float16,
    fusion_barriers,
    infinities,
    int8,
    integers,
    loops,
    padding,
    searches,
    selects,
    sigmoids,
)
from paddle2trt_compiler.tensor import control, elementwise, indexing, movement, reductions
from paddle2trt_compiler.tensor.dim import Dim
from paddle2trt_compiler.tensor.emitter import Emitter
from paddle2trt_runtime.format.tensor_specs import TensorSpec


class TensorRT8(Target):
    has_int64 = has_bfloat16 = mixes_floats = False
    lacks_kernel = "guessBestTactic cannot find a tactic"
    workarounds: ClassVar = {
        control.admit_to_loop: [loops.refuse_sizes_from_data],
        control.loop: [loops.spread_lone_integers],
        elementwise.binary_layer: [
            integers.floor_divide,
            infinities.binary,
            batched_matmul.add_bias,
        ],
        elementwise.cast_layer: [float16.cast],
        elementwise.select_layer: [infinities.select],
        indexing.topk_layer: [searches.topk],
        movement.concat_layer: [padding.concat, infinities.concat],
        movement.pad_layer: [padding.pad, infinities.pad],
        reductions.matmul_layer: [batched_matmul.matmul],
        reductions.reduce_layer: [integers.reduce, averages.pool_first],
    }
    passes: ClassVar = [
        batches.pad_batches,
        batches.recount_batches,
        float16.widen_raw_layers,
        integers.redo_raw_layers,
        infinities.redo_raw_layers,
        padding.redo_raw_slices,
        searches.redo_raw_topk,
        selects.broadcast_equal_sides,
        int8.keep_roundings,
        *Target.passes,
        searches.use_coordinates,
        duplicates.merge_duplicates,
        attention.fold_scales,
        fusion_barriers.copy_aliases,
        sigmoids.decompose_sigmoids,
        float16.decompose_constants,
        fusion_barriers.place_barriers,
        int8.separate_activations,
        int8.separate_requantizations,
    ]

    def check(self, emitter: Emitter) -> None:
        """Also apply the one rule that needs the converters' knowledge of sizes."""
        super().check(emitter)
        if any(Dim.from_data(size) for shape in emitter.shapes.values() for size in shape):
            for layer in batches.broadcast_batches(NetworkRewriter(emitter)):
                reason = "finds no kernel where a computed batch is broadcast with another count."
                raise layer.error(f"{self.title} {reason}")

    def tune(self, rewriter: NetworkRewriter, inputs: list[TensorSpec]) -> list[TensorSpec]:
        return batched_matmul.tune(rewriter, inputs)
