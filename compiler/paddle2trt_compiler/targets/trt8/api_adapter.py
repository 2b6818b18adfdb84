"""TensorRT 8.6's API calls, and the precision constraints that its builder is given."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from paddle2trt_compiler.targets.api_adapter import ApiAdapter
from paddle2trt_compiler.targets.trt8.precisions import constrainable, has_float16, heavy_chains


class WeaklyTypedAdapter(ApiAdapter):
    """The network is float32, and the builder picks each layer's precision."""

    strongly_typed = False

    def add_int_range(self, network: Any) -> Any:
        layer = network.add_fill([0], self.trt.FillOperation.LINSPACE)
        layer.set_output_type(0, self.trt.DataType.INT32)
        return layer

    def add_pair(self, network: Any, raw: Any, scale: Any) -> list[Any]:
        quantize = network.add_quantize(raw, scale)
        return [quantize, network.add_dequantize(quantize.get_output(0), scale)]

    def set_precision(
        self, config: Any, network: Any, half: bool, fp32_layers: Iterable[int]
    ) -> None:
        single, kinds = self.trt.DataType.FLOAT, self.trt.LayerType
        layers = list(map(network.get_layer, range(network.num_layers)))
        if any(layer.type == kinds.QUANTIZE for layer in layers):
            config.set_flag(self.named("int8"))
            config.profiling_verbosity = self.trt.ProfilingVerbosity.DETAILED  # to show its kernels
        if not half:
            return
        config.set_flag(self.named("float16"))
        held = constrainable(self.trt, layers, fp32_layers)
        for layer, computes in held:
            if computes:
                layer.precision = single
            for index in range(layer.num_outputs):
                if layer.get_output(index).dtype == single:
                    layer.set_output_type(index, single)
        if held:
            config.set_flag(self.named("obey precisions"))

    def attempts(
        self, config: Any, network: Any, fault_in_fp16: str | None = None
    ) -> Iterator[None]:
        if fault_in_fp16:
            self._use_float32(config, network, fault_in_fp16)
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
        if self._use_float32(config, network, "cannot build it in fp16"):
            yield

    def _use_float32(self, config: Any, network: Any, reason: str) -> bool:
        possible = config.get_flag(self.named("float16")) and not has_float16(self.trt, network)
        if possible:
            warnings.warn(f"an engine is built in fp32, since TensorRT 8 {reason}", stacklevel=2)
            config.clear_flag(self.named("float16"))
        return bool(possible)
