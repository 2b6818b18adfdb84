"""The installed TensorRT libraries: finding them, and running engines with one."""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import re
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from paddle2trt_runtime import install_hints
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.gpu import graphs
from paddle2trt_runtime.gpu.cuda import NO_MEMORY, DeviceMemory, Gpu
from paddle2trt_runtime.gpu.runtime_cache import RuntimeCache
from paddle2trt_runtime.logs import keep_quiet

RTX_GENERATION = (11, 0)  # TensorRT-RTX numbers itself 1.x, and has TensorRT 11's API
LOG_LINES = 20
NO_WORKSPACE = (
    "A layer needs more scratch memory than it may have. Raise workspace_mb if you set it, or "
    "compile with a smaller max in shapes."
)
TF32_OVERRIDE = "NVIDIA_TF32_OVERRIDE"
TF32_MISMATCH = rf"{TF32_OVERRIDE} env var at build (-?\d+)"  # -1 if it was not set
# What TensorRT logs, and the way out.
REMEDIES = {
    r"out ?of ?memory|could not be allocated|insufficient memory": (
        f"{NO_MEMORY} TensorRT says the same of a workspace_mb that is too low."
    ),
    r"insufficient workspace|within workspace limit": NO_WORKSPACE,
    TF32_MISMATCH: (
        f"Start Python with {TF32_OVERRIDE} as it was for the build, where -1 means unset, or "
        "compile the model again here. Importing Paddle 3.3.0 sets it to 0, and 3.3.1 does not."
    ),
}

# Errors reach the user in exceptions, and many are expected, such as those of a failed capture. So
# errors and warnings are logged at INFO, and the rest at DEBUG.
logger = logging.getLogger("paddle2trt_runtime.tensorrt")
keep_quiet("paddle2trt_runtime")


@dataclass(frozen=True)
class Library:
    """An installed TensorRT."""

    module: str
    release: str

    @property
    def rtx(self) -> bool:
        return self.module == "tensorrt_rtx"

    @property
    def generation(self) -> tuple[int, int]:
        """The major and minor version of the TensorRT whose API it has."""
        major, minor = self.release.split(".")[:2]
        return RTX_GENERATION if self.rtx else (int(major), int(minor))

    @property
    def default_level(self) -> int:
        """The optimization level. On 8.6, level 3 builds more slowly and has gained at most 2%."""
        return 2 if self.generation < (10, 0) else 3

    def loads(self, module: str, release: str) -> bool:
        """Say whether it runs that library's engines. A ".post" release only repackages one."""
        ours, theirs = (text.partition(".post")[0] for text in (self.release, release))
        return (self.module, ours) == (module, theirs)

    def __str__(self) -> str:
        return f"{'TensorRT-RTX' if self.rtx else 'TensorRT'} {self.release}"


def installed() -> list[Library]:
    """Return the installed libraries without importing them, TensorRT before TensorRT-RTX."""
    found = []
    for module in ("tensorrt", "tensorrt_rtx"):
        # The metapackage comes last, as some of its releases install any release of the real one.
        releases = (
            install_hints.version_of(module + cuda) for cuda in ("_cu13", "_cu12", "_cu11", "")
        )
        if release := next(filter(None, releases), None):
            found.append(Library(module, release))
    return found


class Bindings:
    """A library's Python module, `trt`, with the logger that all of its objects share."""

    def __init__(self, library: Library) -> None:
        self.library = library
        try:
            self.trt = trt = importlib.import_module(library.module)
        except (ImportError, OSError) as error:
            raise Error(
                f"{library} is installed but does not load: {error}\n"
                + install_hints.advice(library.rtx, library.generation[0])
            ) from error
        self.log: list[str] = []
        self.plugins: list[Any] = []  # which must outlive the networks that they are in
        # TensorRT-RTX swaps in faster kernels as it runs, so only it knows when to capture a graph.
        self.captures_itself = library.rtx
        # From TensorRT 10, sizes that the data decides are allocated in the device's memory pool.
        self.uses_default_pool = library.generation >= (10, 0)
        self._runtime_caches: dict[int, RuntimeCache] = {}
        self._configs: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._runtimes: dict[int, Any] = {}
        severities = trt.ILogger.Severity
        log, errors, warnings = self.log, int(severities.ERROR), int(severities.WARNING)

        class Logger(trt.ILogger):  # type: ignore[misc, name-defined]
            def log(self, severity: Any, message: str) -> None:
                # When no kernel fits a layer, the reason was logged as each was skipped.
                if int(severity) <= errors or message.startswith("Skipping tactic"):
                    log.append(message)
                    del log[:-LOG_LINES]
                level = logging.INFO if int(severity) <= warnings else logging.DEBUG
                if logger.isEnabledFor(level):
                    logger.log(level, "%s: %s", severity.name.lower(), message)

        self.logger = Logger()

    def failure(self, what: str) -> Error:
        """Return an error that carries what TensorRT has logged since the last one."""
        lines = list(dict.fromkeys(self.log))
        self.log.clear()
        text = "\n  ".join([f"{what}. TensorRT's log:" if lines else what, *lines])
        remedies = [fix for sign, fix in REMEDIES.items() if re.search(sign, text, re.IGNORECASE)]
        return Error("\n".join([text, *remedies[:1]]))

    def deserialize(self, blob: bytes | memoryview, gpu: int) -> Any:
        if gpu not in self._runtimes:
            self._runtimes[gpu] = self.trt.Runtime(self.logger)
        engine = self._runtimes[gpu].deserialize_cuda_engine(blob)
        if engine is None:
            raise self.failure(f"{self.library} cannot load the engine on this GPU")
        return engine

    def activation_bytes(self, engine: Any) -> int:
        return getattr(engine, "device_memory_size_v2", None) or getattr(
            engine, "device_memory_size", 0
        )

    def create_context(self, engine: Any, memory: DeviceMemory, profile: int, stream: Any) -> Any:
        """Return a context that computes in the caller's `memory`, once `stream` has finished."""
        try:
            return self._create_context(engine, memory, profile, stream)
        except Error as error:
            # Fused kernels are loaded only while this variable is as it was for their build.
            if not (mismatch := re.search(TF32_MISMATCH, str(error))):
                raise
        with _variable(TF32_OVERRIDE, None if mismatch[1] == "-1" else mismatch[1]):
            return self._create_context(engine, memory, profile, stream)

    def _create_context(self, engine: Any, memory: DeviceMemory, profile: int, stream: Any) -> Any:
        if self.library.generation < (10, 0):
            context = engine.create_execution_context_without_device_memory()
        elif self.library.rtx:
            context = self._rtx_context(engine, memory.gpu)
        else:
            strategy = self.trt.ExecutionContextAllocationStrategy.USER_MANAGED
            context = engine.create_execution_context(strategy)
        if context is None or (
            profile and not context.set_optimization_profile_async(profile, int(stream))
        ):
            raise self.failure(f"{self.library} cannot run the engine on this GPU")
        if hasattr(context, "set_device_memory"):  # from 10.1
            context.set_device_memory(memory.address, memory.size)
        else:
            context.device_memory = memory.address
        return context

    def _rtx_context(self, engine: Any, gpu: Gpu) -> Any:
        config = engine.create_runtime_config()
        if not graphs.needs_sole_thread():  # since it captures whenever it likes
            config.cuda_graph_strategy = self.trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
        config.set_execution_context_allocation_strategy(
            self.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        )
        caches = self._runtime_caches
        if gpu.index not in caches and (raw := config.create_runtime_cache()) is not None:
            caches[gpu.index] = RuntimeCache(raw, self.library.release, gpu)
        if gpu.index in caches:
            config.set_runtime_cache(caches[gpu.index].raw)
        if (context := engine.create_execution_context(config)) is not None:
            self._configs[context] = config  # which must outlive it
        return context


@contextlib.contextmanager
def _variable(name: str, value: str | None) -> Iterator[None]:
    """Set an environment variable inside the block, or unset it for None."""

    def assign(value: str | None) -> None:
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value

    before = os.environ.get(name)
    assign(value)
    try:
        yield
    finally:
        assign(before)


@cache
def bindings_for(library: Library) -> Bindings:
    return Bindings(library)
