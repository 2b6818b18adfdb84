"""The TensorRT library, target version and GPU of a build."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from paddle2trt_compiler.targets import choice
from paddle2trt_compiler.targets.api_adapter import ApiAdapter
from paddle2trt_compiler.targets.target import Target
from paddle2trt_runtime import threads
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.forks import ForkLock
from paddle2trt_runtime.gpu.cuda import Gpu, driver, get_gpu, is_before_ampere, is_turing
from paddle2trt_runtime.gpu.libraries import Library
from paddle2trt_runtime.workers import Job

T = TypeVar("T")
_building = ForkLock("a build had begun")  # a builder serves one network at a time


@dataclass(frozen=True)
class Backend:
    target: Target
    library: Library
    device: str
    gpu: Gpu | None
    hardware_compatible: bool = False

    @classmethod
    def choose(cls, trt_version: str | None, device: str, gpu: int) -> Backend:
        """Return the backend for the user's choices, or say at once what this machine lacks."""
        _building.check()
        if device == "reference":
            version = choice.resolve_target(trt_version)
            library = choice.reference_library(version)
        elif device in ("cuda", "offline"):
            library = choice.require_library(trt_version)
            version = choice.version_of(library)
        else:
            raise Error(
                f'device is {device!r}. Use "cuda" (with gpu=INDEX), "reference" or "offline".'
            )
        needs_gpu = device == "cuda" or not library.rtx or (device == "offline" and is_turing(gpu))
        return cls(choice.target_for(version), library, device, get_gpu(gpu) if needs_gpu else None)

    @classmethod
    def choose_during(
        cls, work: Callable[[], T], trt_version: str | None, device: str, gpu: int
    ) -> tuple[Backend, T]:
        """Like `choose`, and return what `work` does too. Meanwhile, another thread starts CUDA.

        Each takes tenths of a second, and together they are most of a cache hit.
        """
        if device != "cuda":
            return cls.choose(trt_version, device, gpu), work()
        _building.check()
        choice.require_library(trt_version)
        # Imports would fight for the GIL there, and Paddle's sets variables that the driver reads.
        driver()
        pir.paddle()
        starting, working = Job(partial(get_gpu, gpu)), Job(work)
        ended = threads.start(starting.run)
        try:
            working.run()
        finally:
            ended.wait(None)
        starting.result()
        return cls.choose(trt_version, device, gpu), working.result()

    @property
    def reference(self) -> bool:
        return self.device == "reference"

    @property
    def has_tf32(self) -> bool:
        return not self.reference and self._is_ampere_or_later()

    def _is_ampere_or_later(self) -> bool:
        return self.gpu is None or not is_before_ampere(self.gpu)

    def for_mixed_fleet(self) -> Backend:
        """Return the backend that builds engines for Ampere and every later GPU."""
        if self.gpu and not self.reference and is_before_ampere(self.gpu):
            raise Error(
                "hardware_compatible builds for Ampere and later GPUs, and only on one of those. "
                f"This is {self.gpu.name} ({self.gpu.capability}).\nBuild on a newer GPU."
            )
        return replace(self, hardware_compatible=True)

    def describe(self) -> dict[str, Any]:
        """Return what a model says it was built with. A portable one names no GPU."""
        portable = self.hardware_compatible or (self.library.rtx and self._is_ampere_or_later())
        tied = None if self.reference or portable else self.gpu
        return {
            "module": self.library.module,
            "release": self.library.release,
            "title": str(self.library),
            "gpu": tied and tied.name,
            "capability": tied and tied.capability,
        }

    @contextlib.contextmanager
    def builder(self) -> Iterator[tuple[ApiAdapter, Any]]:
        adapter = choice.adapter_for(self.library)
        with _building, self.gpu or contextlib.nullcontext():
            adapter.bindings.log.clear()
            yield adapter, adapter.builder(self.gpu.index if self.gpu else None)
