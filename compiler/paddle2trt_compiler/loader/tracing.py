"""Tracing a `paddle.nn.Layer` to a saved model, with what `paddle.jit.save` would lose of it."""

from __future__ import annotations

import contextlib
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paddle2trt_compiler.loader.dy2static import Amendments
from paddle2trt_compiler.loader.functions import is_static
from paddle2trt_compiler.loader.pruning import prune
from paddle2trt_compiler.loader.random_ops import draws
from paddle2trt_compiler.loader.static_mode import in_static_mode, mode_kept_to_thread
from paddle2trt_compiler.loader.writes import Analysis
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.fallback.corrections import ops_within
from paddle2trt_runtime.fallback.executor import to_numpy, to_tensor
from paddle2trt_runtime.fallback.pir import Json

FRAME = re.compile(r'File "(.*)", line (\d+)')


@dataclass
class Signature:
    """How a layer is called. `output_names` has None for a result that is under no dict's key."""

    spec: Sequence[Any] | None
    input_names: list[str] = field(default_factory=list)
    output_names: list[str | None] = field(default_factory=list)
    layers: list[Any] = field(default_factory=list)  # it, and those it runs but does not hold
    random: bool = False  # whether it uses the random generator, if only for results that it drops
    seeds: bool = False  # whether it seeds that, which its trace does not

    def arguments(self, feeds: Mapping[str, Array]) -> list[Any]:
        paddle = pir.paddle()
        tensors = (paddle.to_tensor(feeds[name]) for name in self.input_names or feeds)
        if self.spec is None:
            return list(tensors)
        kinds = (paddle.static.InputSpec, paddle.Tensor)
        return paddle.utils.map_structure(
            lambda item: next(tensors) if isinstance(item, kinds) else item, list(self.spec)
        )


@contextlib.contextmanager
def for_inference(*layers: Any) -> Iterator[None]:
    """Have Paddle in its dynamic mode and `layers` in eval mode, and then both as they were."""
    paddle = pir.paddle()
    with contextlib.ExitStack() as stack:
        if not paddle.in_dynamic_mode():
            stack.enter_context(paddle.base.dygraph.guard())
        for layer in layers:
            stack.enter_context(_in_eval_mode(layer))
        yield


@contextlib.contextmanager
def _in_eval_mode(layer: Any) -> Iterator[None]:
    """Also put aside a `to_static` of `forward`, whose programs have the globals of their time."""
    parts = [(p, p.training, vars(p).get("forward")) for p in layer.sublayers(include_self=True)]
    try:
        for part, _, _ in parts:
            part.training = False
            if is_static(part.forward):
                vars(part)["forward"] = part.forward.dygraph_function
        yield
    finally:
        for part, training, forward in parts:
            part.training = training
            vars(part).pop("forward", None)
            vars(part).update({"forward": forward} if forward else {})


@mode_kept_to_thread()
def save_layer(layer: Any, input_spec: Sequence[Any] | None, folder: Path) -> Signature:
    """Write the layer as `model.json` and `model.pdiparams`."""
    try:
        try:
            traced, signature, roles = _trace(layer, input_spec, inner_functions=True)
        except Exception as error:  # Paddle cannot convert all the Python that it can run
            try:
                traced, signature, roles = _trace(layer, input_spec, inner_functions=False)
            except Exception:
                raise error from None
        document, ops = _document(traced, roles)
    except Error:
        raise
    except Exception as error:
        hint = "" if input_spec else "\nGive input_spec=[paddle.static.InputSpec(...), ...]."
        raise Error(f"Paddle cannot trace the layer: {pir.summary(error)}{hint}") from error
    analysis = Analysis(document)
    if analysis.lost is not None:
        op = next(op for op, saved in ops if saved is analysis.lost)
        raise Error(
            "Paddle's traced program differs from the Layer in eager mode: it loses the write"
            f"{_line_of(op)} to a tensor that shares memory with another, such as a view, which is "
            "read later.\nWrite to the tensor that is read, or clone() one of the two first."
        )
    prune(document, analysis)
    by_id = {op.id(): saved for op, saved in ops}
    _save_weights(traced, by_id, dict(_loaded_weights(signature.layers)), document, folder)
    (folder / "model.json").write_text(json.dumps(document))
    return signature


def _trace(
    layer: Any, input_spec: Sequence[Any] | None, inner_functions: bool
) -> tuple[Any, Signature, dict[int, str]]:
    """Return Paddle's `ConcreteProgram`, how it is called, and the roles of its marked copies."""
    paddle = pir.paddle()
    layer = layer._layers if isinstance(layer, paddle.DataParallel) else layer
    if not isinstance(input_spec, list | tuple | None):
        raise Error("input_spec is no list. Give input_spec=[paddle.static.InputSpec(...), ...].")
    declared, called = _specs_of(layer.forward)
    signature = Signature(declared or input_spec or called, layers=[layer])
    known = set(map(id, layer.sublayers(include_self=True)))

    def meet(other: Any) -> None:
        if id(other) not in known:
            known.update(map(id, other.sublayers(include_self=True)))
            signature.layers.append(other)
            stack.enter_context(_in_eval_mode(other))

    def as_specs(items: Any) -> Any:
        tensor, spec = pir.native().eager.Tensor, paddle.static.InputSpec.from_tensor
        return paddle.utils.map_structure(lambda x: spec(x) if isinstance(x, tensor) else x, items)

    amendments = Amendments(meet, inner_functions)
    with (
        amendments.applied(),
        for_inference(layer),
        contextlib.ExitStack() as stack,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "In static graph mode, .* does not perform inplace")
        spec = as_specs(signature.spec)
        function = paddle.jit.to_static(layer.forward, spec, full_graph=True, backend=None)
        also = as_specs(input_spec) if declared else None  # which Paddle compares with it
        traced = function.concrete_program_specify_input_spec(also, with_hook=True)
    ops = traced.main_program.global_block().ops
    signature.input_names = [op.attrs()["name"] for op in ops if op.name() == "pd_op.data"]
    every_op = ops_within(traced.main_program.global_block())
    signature.seeds = amendments.seeds
    signature.random = amendments.seeds or any(map(draws, every_op))
    signature.output_names = list(_names(traced.outputs, (), False))
    if not signature.output_names:
        raise Error("it returns no tensor. Return one, or a list or dict of them.")
    return traced, signature, amendments.roles


def _specs_of(forward: Any) -> tuple[Any, Any]:
    """Return the inputs that `to_static` was given for a function, and those of its last call."""
    if not is_static(forward):
        return None, None
    last = forward._program_cache._recent_cache_key
    called = last.input_args_with_spec if last else getattr(forward, "last_call_input_spec", None)
    return forward._function_spec.input_spec, called


def _document(traced: Any, roles: Mapping[int, str]) -> tuple[Json, list[tuple[Any, Json]]]:
    """Return the program with a fetch for each output, and its ops in both forms."""
    paddle, program = pir.paddle(), traced.main_program
    values = [x for x in paddle.utils.flatten(traced.outputs) if isinstance(x, paddle.pir.Value)]
    with in_static_mode(), paddle.static.program_guard(program, paddle.static.Program()):
        for column, value in enumerate(values):
            is_input = value.get_defining_op().name() == "pd_op.data"
            named = is_input and not any(map(value.is_same, values[:column]))
            name = value.name if named else f"fetch_name_{column}"
            paddle._C_ops.fetch(value, name, column).persistable = True
    native = list(ops_within(program.global_block()))
    for op in native:
        if op.has_attr("is_test"):
            op.set_bool_attr("is_test", True)
    document = pir.to_json(program)
    ops = list(zip(native, pir.all_ops(pir.top_ops(document)), strict=True))
    for op, saved in ops:
        saved["#"] = roles.get(op.id(), saved["#"])
    return document, ops


def _line_of(op: Any) -> str:
    """Return where the user's code made an op."""
    paddles = str(Path(pir.paddle().__file__).parent) + "/", str(Path(__file__).parent)
    frames = FRAME.findall("\n".join(op.callstack))
    # Paddle 3.0 wraps its functions with the `decorator` package.
    frames = [frame for frame in frames if not re.search(r"-packages/decorator[/.]", frame[0])]
    own = [f" at {file}:{line}" for file, line in frames if not file.startswith(paddles)]
    return own[-1] if own else ""


def _loaded_weights(layers: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the weights of Layers from `paddle.jit.load`, by the names in their programs.

    Tracing copies such a program as it is, and records no tensors for its parameters.
    """
    for part in (part for layer in layers for part in layer.sublayers(include_self=True)):
        state = vars(part)
        for holder in state.get("_program_holder_dict", {}).values():
            for name, saved in vars(holder)["_suffix_varname_dict"].items():
                if attribute := state["_persistable_var_name_dict"].get(saved):
                    yield name, getattr(part, attribute)


def _save_weights(
    traced: Any, ops: Mapping[int, Json], loaded: Mapping[str, Any], document: Json, folder: Path
) -> None:
    """Write each eager tensor that the program reads, whether or not a Layer holds it."""
    paddle, weights = pir.paddle(), dict[str, Any]()
    pairs = zip(*traced.parameters, strict=True)
    tensors = {id(ops[v.get_defining_op().id()]): tensor for tensor, v in pairs if v.persistable}
    for saved in pir.top_ops(document):
        tensor = tensors.get(id(saved))
        if tensor is None and saved["#"] == "p":  # a parameter
            tensor = loaded.get(saved["A"][3])
        if tensor is not None:
            # The name of any other says how many were made before it, and need not be its alone.
            named = isinstance(tensor, paddle.base.framework.EagerParamBase)
            own = tensor.name if named and tensor.name not in weights else f"tensor_{len(weights)}"
            saved["A"][3], weights[own] = own, tensor
    save_weights(weights, folder)


def save_weights(weights: Mapping[str, Any], folder: Path) -> Path:
    """Write eager tensors or those of a scope as `model.pdiparams`, unless there are none."""
    path, host = folder / "model.pdiparams", pir.paddle().CPUPlace()
    if names := sorted(weights):
        tensors = [to_tensor(to_numpy(weights[name]), host) for name in names]
        pir.native().save_combine_func(tensors, names, str(path), True, False, False)
    return path


def _names(results: Any, path: tuple[str, ...], keyed: bool) -> Iterator[str | None]:
    """Yield a name for each tensor, in the order of `paddle.utils.flatten`."""
    if isinstance(results, dict):
        for key in sorted(results):
            yield from _names(results[key], (*path, str(key)), True)
    elif isinstance(results, list | tuple):
        for index, item in enumerate(results):
            yield from _names(item, (*path, str(index)) if keyed else path, keyed)
    elif isinstance(results, pir.paddle().pir.Value):
        yield ".".join(path) if keyed else None
