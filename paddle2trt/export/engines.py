"""A model as a plain engine, and what that leaves to whoever runs it."""

from __future__ import annotations

import os

from paddle2trt_runtime.compiled import ENGINE, Compiled
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.files import output_path, write_atomically
from paddle2trt_runtime.format import artifact
from paddle2trt_runtime.format.model import STATUS, EngineStep, Model


def sole_engine(model: Model) -> EngineStep:
    """Return the model's engine, if that alone computes every output."""
    if model.device == "reference":
        raise Error("the reference device builds no engine. Compile the model for a GPU.")
    step = model.steps[0] if len(model.steps) == 1 else None
    if not isinstance(step, EngineStep):
        raise Error(
            "only a model that is one engine can be written for another runtime, and this one runs "
            f"as: {', '.join(model.report['steps']) or 'constants'}.\n"
            "`paddle2trt inspect` says why. A .p2trt file can hold any model."
        )
    made = {port.name for port in step.outputs}
    for name, source in zip(model.output_names, model.outputs, strict=True):
        if source not in made:
            raise Error(
                f'output "{name}" is a constant or an input, which the engine does not return.\n'
                "Remove it from the model, or write a .p2trt file."
            )
    return step


def needs_runtime(model: Model) -> bool:
    """Say whether the engine leaves guards to the runtime, whose failure no output would show."""
    step = sole_engine(model)
    guarded = {guard.port for guard in step.guards} | {floor.port for floor in step.floors}
    return not guarded <= {port.name for port in step.results}


def standalone(compiled: Compiled) -> Model:
    """Return the model as one engine that guards its calls by itself, which may take a build."""
    if not needs_runtime(compiled.model):
        return compiled.model
    if compiled.source is None:
        raise Error(
            "the engine of a loaded file needs paddle2trt's runtime for its guards.\n"
            "Export the result of core.compile, or run `paddle2trt compile MODEL -o FILE.engine`."
        )
    return compiled.source.sealed()


def export_engine(model: Compiled, path: str | os.PathLike[str]) -> None:
    """Write a model that is one engine as a plain TensorRT engine, over no other kind of file."""
    file = output_path(path, ENGINE)
    write_atomically(file, [sole_engine(standalone(model)).blob])


def notes(model: Model) -> list[str]:
    """Return what a program that runs the engine itself must do, which `Compiled` does unasked."""
    step = sole_engine(model)
    found = [f"the engine loads only with {artifact.needs(model)}"]
    found += [
        f'"{port.name}" is {step.held[port.name]} in the engine, and {port.dtype} in Paddle'
        for port in (*step.inputs, *step.results)
        if step.held[port.name] != port.dtype
    ]
    if any(port.name == STATUS for port in step.outputs):
        found.append(f'the results are only right if the extra output "{STATUS}" is 0')
    return found
