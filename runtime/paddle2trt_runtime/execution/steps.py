"""Running a model of several steps: engines, host-driven loops, and ops that are left to Paddle."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.execution.engine import Engine
from paddle2trt_runtime.execution.engine_runner import EngineRunner
from paddle2trt_runtime.execution.slots import Step
from paddle2trt_runtime.format.model import EngineStep, Model
from paddle2trt_runtime.format.tensor_specs import TensorSpec
from paddle2trt_runtime.gpu.arrays import DeviceArray
from paddle2trt_runtime.gpu.cuda import Gpu


def device_tensors(steps: Sequence[Step]) -> frozenset[str]:
    """Return the tensors that some step reads from GPU memory, which therefore stay there."""
    names = {name for step in steps for name in getattr(step, "device_inputs", ())}
    for engine in (step for step in steps if isinstance(step, Engine)):
        names.update(p.name for p in engine.step.inputs if not _read_on_host(engine, p))
        if loop := engine.step.loop:
            names.update(name for tensors in loop.first.tensors for name in tensors)
    return frozenset(names)


def _read_on_host(engine: Engine, port: TensorSpec) -> bool:
    return port.name in engine.on_host or port.values is not None or port.saturates


def run_steps(
    model: Model,
    runners: Sequence[Any],
    arrays: dict[str, Any],
    stream: Any,
    on_device: Container[str],
    wait: bool,
) -> set[str]:
    """Add each step's results to `arrays`, and return the names of those that share no memory.

    Unless `wait`, results `on_device` may not be done yet.
    """
    fresh: set[str] = set()
    for step, runner in zip(model.steps, runners, strict=True):
        if isinstance(step, EngineStep):
            _guard_on_host(step, arrays, stream)
            if step.loop:  # whose results may be its inputs
                arrays.update(_run_loop(step, runner, arrays, stream))
                continue
            results = _run_engine(step, runner, arrays, stream, on_device, wait)
        else:
            results = runner.run(arrays, stream)
        arrays.update(results)
        fresh.update(results)
    return fresh


def deliver(data: Any, fresh: bool, gpu: Gpu | None, stream: Any) -> Any:
    """Return an output in memory of its own: on `gpu` if one is given, or else on the host."""
    if not isinstance(data, DeviceArray):
        if gpu is not None:
            return DeviceArray.upload(gpu, data)
        return data if fresh else np.array(data)
    if gpu is None:
        return data.download(stream)
    if fresh:
        return data
    with gpu:
        return data.copy(data.dtype, stream)


def to_host(data: Any, stream: Any) -> Any:
    return data.download(stream) if isinstance(data, DeviceArray) else data


def _run_engine(
    step: EngineStep,
    runner: Any,
    arrays: Mapping[str, Any],
    stream: Any,
    on_device: Container[str],
    wait: bool = True,
) -> dict[str, Any]:
    if not isinstance(runner, EngineRunner):
        step.check_inner(arrays)
        return runner.run(arrays)
    engine, feeds = runner.engine, {}
    for port in step.inputs:
        data = arrays[port.name]
        feeds[port.name] = to_host(data, stream) if _read_on_host(engine, port) else data
    step.check_inner(feeds)
    with runner.gpu:
        return runner.launch(feeds, engine.key(feeds), stream, on_device, not wait).results(wait)


def _run_loop(
    step: EngineStep, runner: Any, given: Mapping[str, Any], stream: Any
) -> dict[str, Any]:
    """Call the engine once for each iteration. Only the choice of an exit leaves the GPU.

    TensorRT cannot hold a loop whose shapes grow. An iteration copies its state straight from the
    last one's output buffers, and waits for the GPU once.
    """
    assert step.loop is not None
    if not isinstance(runner, EngineRunner):
        return _iterate(step, runner, given, stream)
    with runner.iterating({port.name for port in step.inputs}.difference(step.loop.state)):
        return _iterate(step, runner, given, stream)


def _iterate(
    step: EngineStep, runner: Any, given: Mapping[str, Any], stream: Any
) -> dict[str, Any]:
    assert step.loop is not None
    loop, arrays = step.loop, dict(given)
    on_device = {port.name for port in step.results} - {loop.later.choice}
    exits, results = loop.first, given
    for iteration in range(loop.limit + 1):
        choice = to_host(results[exits.choice], stream).item()
        tensors = [results[name] for name in exits.tensors[choice]]
        if choice:
            kept = (_kept(data, stream) if iteration else data for data in tensors)
            return dict(zip(loop.results, kept, strict=True))
        if iteration < loop.limit:
            arrays |= zip(loop.state, [np.array(iteration, "int32"), *tensors], strict=True)
            exits, results = loop.later, _run_engine(step, runner, arrays, stream, on_device)
    raise Error(loop.overrun)


def _kept(data: Any, stream: Any) -> Any:
    return data.finished_copy(stream) if isinstance(data, DeviceArray) else data


def _guard_on_host(step: EngineStep, arrays: Mapping[str, Any], stream: Any) -> None:
    """Apply the guards on inputs of the model that reach the engine only through earlier steps."""
    for guard in step.guards:
        if guard.is_input and all(port.name != guard.port for port in step.inputs):
            guard.check(to_host(arrays[guard.port], stream))
