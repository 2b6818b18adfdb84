"""Loading whatever the user has: a saved model, a `Program` or a Layer, and what runs around it."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from paddle2trt_compiler.loader import functions, model_files, pir_file, programs, tracing
from paddle2trt_compiler.loader.connections import (
    AFTER,
    BEFORE,
    MODEL,
    Connection,
    Endpoint,
    after_fails,
)
from paddle2trt_compiler.loader.model import LoadedModel, ProgramPart, SavedPart
from paddle2trt_compiler.loader.model_files import ModelFiles, Snapshot
from paddle2trt_compiler.loader.paddlex_config import Config
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.files import user_path


@dataclass(frozen=True)
class LoadOptions:
    """The arguments of `core.compile` that say what the model is. Its help describes them."""

    outputs: Any = None
    input_spec: Any = None  # of `before`, if there is one
    scope: Any = None
    before: Any = None
    after: Any = None

    @classmethod
    def take(cls, arguments: dict[str, Any]) -> LoadOptions:
        """Remove them from `arguments`."""
        return cls(*(arguments.pop(name, None) for name in LOAD_OPTIONS))


LOAD_OPTIONS = tuple(one.name for one in fields(LoadOptions))


def load_model(model: Any, options: LoadOptions, as_files: bool = False) -> LoadedModel:
    """With `as_files`, a `Program` is saved too, so that every part can go to another process."""
    if options.before is None:
        loaded = _load_alone(model, options, as_files)
    else:
        with _blaming(BEFORE):
            first = _trace_function(options.before, options.input_spec, BEFORE)
        results = first.interface().outputs
        specs = [end.spec(None) for end in results] if functions.is_layer(model) else None
        loaded = _load_alone(model, replace(options, input_spec=specs), as_files)
        inputs = loaded.parts[0].interface().inputs
        connection = Connection(BEFORE, MODEL, results, inputs, by_name=any(first.keys))
        # The model's inference.yml does not describe the inputs of `before`.
        loaded = LoadedModel(loaded.title, [first, *loaded.parts], [connection])
    if options.after is None:
        return loaded
    results = loaded.parts[-1].interface().outputs
    with _blaming(AFTER, results):
        specs = [end.spec(f"result_{index}") for index, end in enumerate(results)]
        last = _trace_function(options.after, specs, AFTER)
    connection = Connection(MODEL, AFTER, results, last.interface().inputs, by_name=False)
    parts, connections = [*loaded.parts, last], [*loaded.connections, connection]
    return replace(loaded, parts=parts, connections=connections)


def load_files(found: ModelFiles, title: str) -> LoadedModel:
    name = title if found.unpacked else str(found.graph)
    config = Config(found.config) if found.config else None
    return LoadedModel(title, [_read(found, name)], config=config)


def _load_alone(model: Any, options: LoadOptions, as_files: bool) -> LoadedModel:
    def refuse(kind: str, *names: str) -> None:
        for name in names:
            if getattr(options, name) is not None:
                raise Error(f"{name}= does not apply to {kind}. Leave it out.")

    if isinstance(model, LoadedModel):  # to which `before` and `after` are being added
        return model
    if isinstance(model, str | os.PathLike):
        refuse("a saved model", "outputs", "input_spec", "scope")
        return load_files(model_files.locate(user_path(model)), str(model))
    title = type(model).__name__
    if functions.is_layer(model):
        refuse("a Layer", "outputs", "scope")
        return LoadedModel(title, [_trace(model, options.input_spec)])
    if isinstance(model, pir.paddle().pir.Program):
        refuse("a Program", "input_spec")
        return LoadedModel(title, [_copy_program(model, options, as_files)])
    raise Error(
        f"cannot compile a {title}. "
        "Give a PIR Program, a paddle.nn.Layer, or the path of a saved model."
    )


def _read(found: ModelFiles, name: str) -> SavedPart:
    if not found.is_legacy:
        pir_file.refuse_too_many_ops(found.graph, name)
    graph = model_files.read(found.graph)
    snapshot = Snapshot(".pdmodel" if found.is_legacy else ".json", graph, {})
    part = SavedPart(snapshot, name, found.weights)
    if found.weights.is_dir():
        with part.reading():
            weights = model_files.read_weight_files(found.weights, part.document()[1])
    else:
        weights = {"": model_files.read_weights(found.weights)} if found.weights.exists() else {}
    return replace(part, files=replace(snapshot, weights=weights))


def _saved(model: Any, save: Callable[[Path], tracing.Signature | None]) -> SavedPart:
    with tempfile.TemporaryDirectory() as folder:
        layer = save(Path(folder))
        part = _read(model_files.locate(Path(folder)), type(model).__name__)
    part = replace(part, exported=False)
    return replace(part, keys=layer.output_names, layer=layer) if layer else part


def _copy_program(program: Any, options: LoadOptions, as_files: bool) -> SavedPart | ProgramPart:
    outputs, scope = options.outputs, options.scope or pir.paddle().static.global_scope()
    outputs = outputs if outputs is None or isinstance(outputs, list | tuple) else [outputs]
    if as_files:
        return _saved(program, lambda path: programs.save_program(program, outputs, scope, path))
    document = programs.document_of(program)
    copy = programs.ProgramCopy.of(program, outputs, scope)
    return ProgramPart(copy, document, None if outputs is None else copy.outputs)


def _trace(layer: Any, input_spec: Any) -> SavedPart:
    return _saved(layer, lambda folder: tracing.save_layer(layer, input_spec, folder))


def _trace_function(function: Any, input_spec: Any, role: str) -> SavedPart:
    return replace(_trace(*functions.as_layer(function, input_spec)), role=role)


@contextlib.contextmanager
def _blaming(role: str, results: Sequence[Endpoint] = ()) -> Iterator[None]:
    """Say which part an error in tracing is in. `results` are what the model passes to `after`."""
    try:
        yield
    except Error as error:
        if role == AFTER and error.__cause__:  # which is Paddle's, as for a wrong shape
            raise after_fails(results, "", error) from error
        raise Error(f"{role}= cannot be compiled: {error}") from error
