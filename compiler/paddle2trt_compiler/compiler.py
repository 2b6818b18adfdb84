"""From a loaded model to its engines: through the cache, the builder and the check."""

from __future__ import annotations

import copy
import logging
from dataclasses import dataclass, replace
from typing import Any

from paddle2trt_compiler.baseline.sample_store import SampleStore
from paddle2trt_compiler.baseline.synthetic import spread_within
from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.builder.cache import Cache
from paddle2trt_compiler.builder.compilation import Compilation
from paddle2trt_compiler.frontend.load import DecodedModel
from paddle2trt_compiler.ir.graph import op_id
from paddle2trt_compiler.memory import giving_memory_back
from paddle2trt_compiler.options import Options
from paddle2trt_compiler.plugins import PluginError, Registry
from paddle2trt_compiler.timing import timed
from paddle2trt_compiler.verify.auto_precision import CHOICES, choose_precision
from paddle2trt_compiler.verify.build_failures import build_repaired
from paddle2trt_compiler.verify.check import Samples, build_checked, start_check
from paddle2trt_compiler.verify.small_samples import plan_for_samples
from paddle2trt_compiler.verify.verify import Verifier
from paddle2trt_runtime.format.model import Model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Compiler(Verifier):
    """All that a model is compiled from. It is checked on `samples`, unless they are None."""

    samples: Samples | None
    cache: Cache | None
    title: str = ""

    @classmethod
    def of(
        cls,
        decoded: DecodedModel,
        backend: Backend,
        options: Options,
        registry: Registry,
        cache: Cache | None,
    ) -> Compiler:
        backend = backend.for_mixed_fleet() if options.hardware_compatible else backend
        compilation = Compilation(decoded.graph, decoded.config, backend.target, options, registry)
        compilation.check_gpu(backend)
        decoded.baseline.check_connections(compilation.ports)
        verifier = Verifier(compilation, backend, decoded.baseline)
        samples, checked = start_check(verifier, options.check)
        kept = samples if checked else None
        return cls(compilation, backend, decoded.baseline, kept, cache, decoded.title)

    def model(self) -> Model:
        """Return the model from the cache, or build it and store it there."""
        build = giving_memory_back()(self.build)
        if self.cache is None:
            return build()
        with timed(logger, "cache key"):
            key = self.compilation.key(self.backend, self.samples)
        return self.cache.fetch(key, build, self.title) if key else build()

    def sealed(self) -> Model:
        """Return the model with engines that apply their guards without the runtime."""
        return self.with_options(sealed=True).model()

    def with_options(self, **changes: Any) -> Compiler:
        """Return a compiler of the same model and ranges."""
        compilation = copy.copy(self.compilation)
        compilation.options = replace(compilation.options, **changes)
        vars(compilation).pop("planner", None)
        return replace(self, compilation=compilation)

    def behind(self, model: Model) -> Compiler:
        """Return the compiler that made `model`: for "auto", that of the precision it took."""
        is_auto = self.compilation.options.precision == "auto"
        return self._in_precision(model.report["precision"]) if is_auto else self

    def _in_precision(self, name: str) -> Compiler:
        if name == "fp16":
            return self.with_options(**CHOICES[name])
        other, ports = self.with_options(**CHOICES[name], calibration=None), self.compilation.ports
        other.compilation.samples = SampleStore(())
        if self.samples is None:
            return other
        return replace(
            other, samples=self.samples or spread_within(self.compilation.samples, ports)
        )

    def build(self) -> Model:
        """Return a new model. Only layer timings are read from the cache, and stored in it."""
        compilation, options = self.compilation, self.compilation.options
        if options.precision == "auto":
            given = list(self.samples or ())
            return choose_precision(self, given, lambda name: self._in_precision(name).build())
        try:
            if self.samples is not None:
                return build_checked(self, self.samples, self.cache)
            plan = plan_for_samples(compilation, self.backend)
            return build_repaired(compilation, plan, self.backend, self.cache)[1]
        except PluginError as crash:  # in a converter that planning does not run
            planner = compilation.planner
            if crash.op is None or op_id(crash.op) in planner.forced:
                raise
            planner.forced[op_id(crash.op)] = crash.as_refusal(options.fallback)
            return self.build()
