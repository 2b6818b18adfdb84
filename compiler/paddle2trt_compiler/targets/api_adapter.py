"""The API calls that differ between TensorRT versions, as they are from TensorRT 10 on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

from paddle2trt_compiler.network.description import DTYPES
from paddle2trt_runtime.dtypes import BFLOAT16, Array, DType
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.gpu.libraries import Library, bindings_for
from paddle2trt_runtime.install_hints import DOCTOR

TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_STRONG = "NetworkDefinitionCreationFlag.STRONGLY_TYPED"
_AMPERE = "HardwareCompatibilityLevel.AMPERE_PLUS"

# The names that differ, in TensorRT 8.6, 10, 11 and RTX. None stands where nothing is needed.
NAMES = {
    "network": ("NetworkDefinitionCreationFlag.EXPLICIT_BATCH", _STRONG, _STRONG, _STRONG),
    "float16": ("BuilderFlag.FP16", None, None, None),
    "int8": ("BuilderFlag.INT8", None, None, None),
    "obey precisions": ("BuilderFlag.OBEY_PRECISION_CONSTRAINTS", None, None, None),
    "prefer precisions": ("BuilderFlag.PREFER_PRECISION_CONSTRAINTS", None, None, None),
    "share profiles": ("PreviewFeature.PROFILE_SHARING_0806", None, None, None),
    "large fusions": ("PreviewFeature.FASTER_DYNAMIC_SHAPES_0805", None, None, None),
    "Ampere and later": (_AMPERE, _AMPERE, _AMPERE, None),
    "capability 7.5": (None, None, None, "ComputeCapability.SM75"),
}


class ApiAdapter:
    """An installed library and its builders. Each tensor has the type that the network gives it."""

    strongly_typed = True

    def __init__(self, library: Library) -> None:
        self.library, self.bindings = library, bindings_for(library)
        self.trt = self.bindings.trt
        self._builders: dict[int | None, Any] = {}

    def named(self, role: str) -> Any:
        """Return what this library has in a row of `NAMES`."""
        column = 3 if self.library.rtx else {8: 0, 10: 1}.get(self.library.generation[0], 2)
        return attrgetter(name)(self.trt) if (name := NAMES[role][column]) else None

    def builder(self, gpu: int | None) -> Any:
        """Return the builder for a GPU. It is kept, since making the first takes many seconds."""
        if gpu not in self._builders:
            try:
                self._builders[gpu] = self.trt.Builder(self.bindings.logger)
            except (TypeError, RuntimeError) as error:
                failure = self.failure(f"{self.library} cannot start a builder")
                raise Error(f"{failure}\n{DOCTOR}") from error
        return self._builders[gpu]

    def failure(self, what: str) -> Error:
        return self.bindings.failure(what)

    def create_network(self, builder: Any) -> Any:
        return builder.create_network(1 << int(self.named("network")))

    def dtype(self, dtype: DType) -> Any:
        return getattr(self.trt.DataType, TYPE_NAMES[dtype])

    def numpy_dtype(self, raw: Any) -> DType:
        return DTYPES[raw.dtype.name]

    def weights(self, data: Array) -> Any:
        if not data.size:
            return self.trt.Weights(self.dtype(data.dtype))
        if data.dtype == BFLOAT16:
            return self.trt.Weights(self.dtype(BFLOAT16), data.ctypes.data, data.size)
        return self.trt.Weights(data)

    def add_int_range(self, network: Any) -> Any:
        return network.add_fill([0], self.trt.FillOperation.LINSPACE, self.trt.DataType.INT32)

    def add_pair(self, network: Any, raw: Any, scale: Any) -> list[Any]:
        """Add a Quantize layer, and a Dequantize layer after it."""
        quantize = network.add_quantize(raw, scale, self.trt.DataType.INT8)
        return [quantize, network.add_dequantize(quantize.get_output(0), scale, raw.dtype)]

    def set_precision(
        self, config: Any, network: Any, half: bool, fp32_layers: Iterable[int]
    ) -> None:
        """Let the builder use float16 if `half`, except in `fp32_layers`."""

    def attempts(
        self, config: Any, network: Any, fault_in_fp16: str | None = None
    ) -> Iterator[None]:
        """Set up each way to build `network` in turn, best first, and yield for it to be tried."""
        yield

    def share_profile(self, config: Any) -> None:
        """Let several execution contexts use one optimization profile."""
        if (feature := self.named("share profiles")) is not None:
            config.set_preview_feature(feature, True)

    def aim_at(self, config: Any, capability: str | None) -> None:
        """Build for one compute capability or, for None, for Ampere and every later GPU."""
        if capability is None and (level := self.named("Ampere and later")) is not None:
            config.hardware_compatibility_level = level
        elif capability and self.library.rtx:  # which builds for all of those unless it is told
            config.num_compute_capabilities = 1
            config.set_compute_capability(self.named(f"capability {capability}"), 0)
