"""How TensorRT 8.6 spells its calls, and what its builder is told of each layer's precision."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from core.targets.spelling import Spelling
from paddle2trt_reference.precisions import float32_fusions, heavy_chains


class WeakSpelling(Spelling):
    """The network is float32, and the builder picks each layer's precision."""

    strongly_typed = False

    def add_int_range(self, network: Any) -> Any:
        layer = network.add_fill([0], self.trt.FillOperation.LINSPACE)
        layer.set_output_type(0, self.trt.DataType.INT32)
        return layer

    def add_pair(self, network: Any, raw: Any, scale: Any) -> list[Any]:
        levels = network.add_quantize(raw, scale)
        return [levels, network.add_dequantize(levels.get_output(0), scale)]

    def set_precision(self, config: Any, network: Any, half: bool, pinned: Iterable[int]) -> None:
        single, kinds = self.trt.DataType.FLOAT, self.trt.LayerType
        layers = list(map(network.get_layer, range(network.num_layers)))
        if any(layer.type == kinds.QUANTIZE for layer in layers):
            config.set_flag(self.named("int8"))
            config.profiling_verbosity = self.trt.ProfilingVerbosity.DETAILED  # to show its kernels
        if not half:
            return
        config.set_flag(self.named("float16"))
        # A cast has its type already and a shuffle takes its input's. Both fail if given one.
        named = map(network.get_layer, sorted(pinned))
        held = [layer for layer in named if layer.type not in (kinds.CAST, kinds.SHUFFLE)]
        shuffled = {layer.get_input(0).name for layer in layers if layer.type == kinds.SHUFFLE}
        for layer in held:
            sources = [layer.get_input(index) for index in range(layer.num_inputs)]
            # An output type alone lets a constant be rounded, and then converted back. A constant
            # that is shuffled becomes one layer with the shuffle.
            if layer.type == kinds.CONSTANT and layer.get_output(0).name not in shuffled:
                sources = [layer.get_output(0)]
            if any(raw is not None and raw.dtype == single for raw in sources):
                layer.precision = single
            for index in range(layer.num_outputs):
                if layer.get_output(index).dtype == single:
                    layer.set_output_type(index, single)
        if held:
            config.set_flag(self.named("obey precisions"))

    def attempts(self, config: Any, network: Any) -> Iterator[None]:
        # Left to choose, the builder would spend half of its time on float32 kernels.
        held = heavy_chains(self.trt, network) if config.get_flag(self.named("float16")) else []
        for layer in held:
            layer.precision = self.trt.DataType.HALF
            layer.set_output_type(0, self.trt.DataType.HALF)
        if held and not config.get_flag(self.named("obey precisions")):
            config.set_flag(self.named("prefer precisions"))
        yield
        # The compiler for fused layers fails on some sound graphs. This gives it smaller ones.
        config.set_preview_feature(self.named("large fusions"), False)
        for layer in held:
            layer.reset_precision()
            layer.reset_output_type(0)
        yield

    def guard_pins(self, config: Any) -> None:
        self._selector = config.algorithm_selector = float32_fusions(self.trt)
