"""Merging the layers that compute an output a second time, on which the builder can crash."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from paddle2trt_compiler.network.description import NetworkTensor
from paddle2trt_compiler.targets.network_rewriter import NetworkRewriter

PURE = ("ACTIVATION", "CAST", "ELEMENTWISE", "REDUCE", "SELECT", "SHUFFLE", "SLICE", "UNARY")


def merge_duplicates(rewriter: NetworkRewriter) -> None:
    """Let the readers of an output's duplicates read the output's own tensor."""
    for equals in _equal_tensors(rewriter):
        if kept := next(filter(rewriter.is_returned, equals), None):
            for tensor in (tensor for tensor in equals if tensor is not kept):
                rewriter.redirect(tensor, rewriter.raws[kept])


def _equal_tensors(rewriter: NetworkRewriter) -> list[list[NetworkTensor]]:
    """Return the groups of tensors that the same layers compute from the same tensors."""
    groups: defaultdict[Hashable, list[NetworkTensor]] = defaultdict(list)
    firsts: dict[NetworkTensor | None, NetworkTensor] = {}
    for layer in rewriter.of_type(*PURE):
        # A plugin's own layer may have settings that the description lacks.
        apart = rewriter.is_foreign(layer) or rewriter.regions.innermost(layer) is not None
        if not apart and layer.outputs[0] not in rewriter.on_host:
            inputs = tuple(firsts.get(tensor, tensor) for tensor in layer.inputs)
            how = layer.type, repr(layer.attrs), layer.outputs[0].dtype
            group = groups[how, inputs, layer in rewriter.fp32_layers]
            group.append(layer.outputs[0])
            firsts[layer.outputs[0]] = group[0]
    return [group for group in groups.values() if len(group) > 1]
