"""One compilation: a graph with its ranges, options and plugins, on its way to a model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from paddle2trt_compiler.baseline.sample_store import SampleStore
from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.builder.fingerprint import fingerprint
from paddle2trt_compiler.builder.keys import cache_key
from paddle2trt_compiler.ir.graph import Graph
from paddle2trt_compiler.loader.paddlex_config import Config
from paddle2trt_compiler.options import Options
from paddle2trt_compiler.passes.planner import Planner
from paddle2trt_compiler.plugins import Registry
from paddle2trt_compiler.ranges import hot_profiles, input_profiles
from paddle2trt_compiler.tensor.traits import TargetTraits
from paddle2trt_runtime.dtypes import BFLOAT16, Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.execution.feeds import read_feeds
from paddle2trt_runtime.gpu.cuda import AMPERE, is_before_ampere


class Compilation:
    def __init__(
        self,
        graph: Graph,
        config: Config | None,
        target: TargetTraits,
        options: Options,
        registry: Registry,
        ranged: bool = True,
    ) -> None:
        self.graph, self.config, self.target, self.options = graph, config, target, options
        self.profiles = input_profiles(graph, options.shapes, options.values, config, ranged)
        self.ports = self.profiles[0]
        self.hot = hot_profiles(graph, self.ports, options.hot_shapes)
        self.registry = registry
        self.samples = self.read_samples("calibration", options.calibration)

    def read_samples(self, option: str, feeds: Any) -> SampleStore:
        several = isinstance(feeds, Iterable) and not isinstance(feeds, Mapping)
        samples = SampleStore(
            map(self.host_feeds, feeds if several else [feeds][: feeds is not None])
        )
        if several and not samples:
            raise Error(f"{option} is empty. Give a dict of inputs by name, or a list of them.")
        return samples

    def host_feeds(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """Return feeds for Paddle, which takes shapes outside the compiled ranges too."""
        ports = [replace(port, shapes=None, values=None) for port in self.ports]
        return read_feeds(feeds, ports, self.graph.needed_inputs())

    def check_gpu(self, backend: Backend) -> None:
        """Refuse bfloat16 on a GPU that lacks it, where the builder's error would blame an op."""
        gpu, ends = backend.gpu, (*self.graph.block.args, *self.graph.block.outputs)
        if gpu is None or backend.reference or not is_before_ampere(gpu):
            return
        cause = f"needs compute capability {AMPERE}, and {gpu.name} has {gpu.capability}."
        if self.options.precision == "bf16":
            raise Error(f'precision="bf16" {cause}\nUse precision="fp16", or a newer GPU.')
        if self.target.has_bfloat16 and any(value.dtype == BFLOAT16 for value in ends):
            raise Error(
                f"a bfloat16 input or output {cause}\n"
                "Export the model with float32 inputs and outputs, or use a newer GPU."
            )

    @cached_property
    def planner(self) -> Planner:
        settings = self.target, self.options, self.registry
        return Planner(self.graph, self.profiles, self.hot, *settings, self.samples)

    def key(self, backend: Backend, checked_on: list[dict[str, Array]] | None) -> str | None:
        """Return what the model goes by in the cache, or None if it cannot be cached."""
        if self.options.dump is not None:  # the passes must run for there to be anything to dump
            return None
        plugins = [(one.name, one.version, one.code) for one in self.registry.plugins]
        if any(code is None for _, _, code in plugins):  # one that is not installed has no files
            return None
        # These options enter the key in their resolved forms.
        ranges, inputs = ("shapes", "values", "hot_shapes"), ("calibration", "check")
        plain = self.options.for_key(*ranges, *inputs, "plugins", "trt_version", "device")
        built_for = (
            self.target.version,
            self.target.version.patch,
            backend.describe(),
            backend.reference,
            checked_on is None,
        )
        settings = plain, self.profiles, self.hot, built_for, self.registry.errors
        samples = self.samples.digest, SampleStore(checked_on or ()).digest
        return cache_key(fingerprint(self.graph), (settings, samples), plugins)
