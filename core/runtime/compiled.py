"""The compiled model that users call."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import Error
from ..network.adapters import adapter_for
from ..registry.versions import RTX_GENERATION, Library, installed
from ..report import Report
from . import artifact
from .arrays import DeviceArray
from .cuda import Gpu, get_gpu
from .engine import Engine
from .feeds import fit, read_feeds
from .model import STATUS, EngineStep, Model, PaddleStep

if TYPE_CHECKING:
    from ..compilation import Compilation
    from ..verification import Verification


class Compiled:
    """A model that is ready to run. `core.compile` and `core.load` make one."""

    def __init__(self, model: Model, gpu: int | None, origin: str = "the model") -> None:
        self._model = model
        self._compilation: Compilation | None = None
        self._gpu: Gpu | None = None
        self._stream: Any = None
        self._runners: list[Any] | None = None
        read = (p if isinstance(p, str) else p.name for step in model.steps for p in step.inputs)
        self._required = {*read, *model.outputs}
        self._direct = False
        if gpu is None:
            return
        if model.device == "cuda":
            library = _library(model.built_with, origin)
            self._gpu = device = get_gpu(gpu)
            _check_gpu(model.built_with, device, origin)
            with device:
                self._stream = device.new_stream()
            device.when_dropped(self, device.cu.cuStreamDestroy, self._stream)
        self._runners = [
            _OnPaddle(step, self._gpu)
            if isinstance(step, PaddleStep)
            else Engine(step, adapter_for(library), self._gpu)
            if self._gpu
            else _OnReference(step, model.report["trt_version"])
            for step in model.steps
        ]
        # One engine that gives each output once, in the memory that is asked for, needs no relay.
        if len(self._runners) == 1 and isinstance(engine := self._runners[0], Engine):
            made = [b.name for b in engine.outputs if b.name != STATUS and not b.on_host]
            self._direct = sorted(made) == sorted(model.outputs)

    @property
    def report(self) -> Report:
        """Where each op went, as from `core.plan`."""
        return Report._from_dict(self._model.report)

    @property
    def input_names(self) -> list[str]:
        return [port.name for port in self._model.inputs]

    @property
    def output_names(self) -> list[str]:
        return list(self._model.output_names)

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Run on inputs given by position or by keyword."""
        names = self.input_names
        feeds = dict(zip(names, args, strict=False))
        if len(args) > len(names):
            raise Error(f"got {len(args)} inputs, but the model takes {len(names)}: {names}")
        for name in feeds.keys() & kwargs.keys():
            raise Error(f'input "{name}" is given by position and by keyword. Give it once.')
        return self.run(feeds | kwargs)

    def run(
        self, feeds: Mapping[str, Any] | None = None, *, stream: Any = None, on_device: bool = False
    ) -> list[Any]:
        """Return the outputs in fetch order, as NumPy arrays or, with `on_device`, in GPU memory.

        `stream` is a CUDA stream or its handle. With both it and `on_device`, the call may return
        before the GPU has finished, and work that is queued on that stream later sees the results.
        """
        model, gpu = self._model, self._gpu
        if self._runners is None:
            raise Error('a model built with device="offline" does not run. Save it, then load it.')
        if gpu is None and (on_device or stream is not None):
            raise Error(
                'stream= and on_device= need device="cuda", and this is the reference device'
            )
        handle = self._stream if stream is None else _stream_handle(stream)
        arrays = read_feeds(
            {} if feeds is None else feeds, model.inputs, self._required, gpu, handle
        )
        if self._direct:
            results = self._runners[0].run(arrays, handle, on_device, stream is None)
            return [results[name] for name in model.outputs]
        made: dict[str, Any] = {}
        for step, runner in zip(model.steps, self._runners, strict=True):
            for port in step.inputs if isinstance(step, EngineStep) else ():
                if port.inner:
                    port.check(arrays[port.name].dtype, arrays[port.name].shape)
                    port.check_values(arrays[port.name])
            results = runner.run(
                arrays, handle, on_device and len(model.steps) == 1, stream is None
            )
            arrays.update(results)
            made.update(results)
        outputs = []
        for name in model.outputs:
            fresh = name in made  # anything else is an input, a constant, or fetched twice
            data = made.pop(name) if fresh else arrays.get(name, model.constants.get(name))
            outputs.append(self._deliver(data, fresh, on_device, handle))
        return outputs

    def _deliver(self, data: Any, fresh: bool, on_device: bool, stream: Any) -> Any:
        if not isinstance(data, DeviceArray):
            if on_device and self._gpu:
                return DeviceArray._from_host(self._gpu, data)
            return data if fresh else np.array(data)
        if not on_device:
            return data._download(stream)
        if fresh:
            return data
        with data._gpu:
            return DeviceArray._copy_of(data, data.dtype, stream)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `core.load` reads."""
        artifact.write(self._model, Path(path).expanduser())

    def verify(
        self, feeds: Mapping[str, Any] | None = None, *, tolerance: float | None = None
    ) -> Verification:
        """Compare the outputs with Paddle's, and on a mismatch find the first op that diverges."""
        if self._compilation is None:
            raise Error(
                "a loaded file does not hold the Paddle model to compare with.\n"
                "Call verify on the result of core.compile, or run `paddle2trt verify MODEL`."
            )
        from ..verification import verify

        return verify(self._compilation, self, feeds, tolerance)


def _stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    base = getattr(stream, "stream_base", stream)  # Paddle's wrapper
    try:
        return int(getattr(base, "cuda_stream", getattr(base, "ptr", base)))
    except (TypeError, ValueError) as error:
        raise Error(
            f"stream is {stream!r}. Give a CUDA stream, or its handle as an int."
        ) from error


def _library(built_with: dict[str, Any], origin: str) -> Library:
    libraries = installed()
    for library in libraries:
        if (library.module, library.release) == (built_with["module"], built_with["release"]):
            return library
    raise Error(
        f"{origin} was built with another TensorRT: {built_with['title']}, where "
        f"{' and '.join(map(str, libraries)) or 'none'} is installed.\n"
        "Install that version, or compile the model again here."
    )


def _check_gpu(built_with: dict[str, Any], gpu: Gpu, origin: str) -> None:
    if built_with["capability"] not in (None, gpu.capability):
        raise Error(
            f"{origin} was built for another GPU: {built_with['gpu']} (compute capability "
            f"{built_with['capability']}), where this is {gpu.name} ({gpu.capability}).\n"
            "Compile the model again on this GPU."
        )


class _OnPaddle:
    def __init__(self, step: PaddleStep, gpu: Gpu | None) -> None:
        from ..frontend import decode, execute

        decode.check(step.program)
        self.step = step
        self.runner = execute.Runner(step.program, step.weights, gpu.index if gpu else None)

    def run(self, arrays: Mapping[str, Any], stream: Any, *_: bool) -> dict[str, Any]:
        feeds = (arrays[name] for name in self.step.inputs)
        results = self.runner(
            [d._download(stream) if isinstance(d, DeviceArray) else d for d in feeds]
        )
        return dict(zip(self.step.outputs, results, strict=True))


class _OnReference:
    def __init__(self, step: EngineStep, trt_version: str) -> None:
        from ..reference import Evaluator

        major, _, minor = trt_version.partition(".")
        version = RTX_GENERATION if trt_version == "rtx" else (int(major), int(minor))
        self.step, self.evaluator = step, Evaluator(bytes(step.blob), version)

    def run(self, arrays: Mapping[str, Any], *_: Any) -> dict[str, Any]:
        step, held = self.step, {name: np.dtype(kind) for name, kind in self.step.held.items()}
        results = self.evaluator.run(
            {p.name: fit(p, arrays[p.name], held[p.name]).astype(held[p.name]) for p in step.inputs}
        )
        step.raise_for(int(results.get(STATUS, 0)))
        return {p.name: results[p.name].astype(p.dtype) for p in step.outputs if p.name != STATUS}
