"""Exporting a `paddle.nn.Layer`, with what `paddle.jit.save` would lose of it."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import pir
from .dtypes import Array
from .errors import Error
from .executor import private_randomness


@dataclass
class Signature:
    """How a layer is called. `output_names` has None for a result that is under no dict's key."""

    spec: Sequence[Any] | None
    input_names: list[str] = field(default_factory=list)
    output_names: list[str | None] = field(default_factory=list)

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
def for_inference(layer: Any) -> Iterator[None]:
    """Have Paddle in its dynamic mode and `layer` in eval mode, and then both as they were."""
    paddle = pir.paddle()
    modes = [(part, part.training) for part in layer.sublayers(include_self=True)]
    with contextlib.nullcontext() if paddle.in_dynamic_mode() else paddle.base.dygraph.guard():
        try:
            for part, _ in modes:
                part.training = False
            yield
        finally:
            for part, training in modes:
                part.training = training


def save_layer(layer: Any, input_spec: Sequence[Any] | None, folder: Path) -> Signature:
    """Write the layer as `model.json` and `model.pdiparams`."""
    paddle = pir.paddle()
    declared = getattr(getattr(layer.forward, "function_spec", None), "input_spec", None)
    signature = Signature(input_spec or declared)

    def after(_layer: Any, _inputs: Any, results: Any) -> Any:
        ops = paddle.static.default_main_program().global_block().ops
        signature.input_names = [op.attrs()["name"] for op in ops if op.name() == "pd_op.data"]
        signature.output_names = list(_names(results, (), False))
        return paddle.utils.map_structure(_kept, results)

    hook = layer.register_forward_post_hook(paddle.jit.not_to_static(after))
    try:
        with for_inference(layer), warnings.catch_warnings(), private_randomness():
            warnings.filterwarnings("ignore", "no variable in your model|Found 'dict' in given")
            with _sound_loops():
                paddle.jit.save(layer, str(folder / "model"), input_spec=input_spec)
    except Exception as error:
        hint = "" if input_spec else "\nGive input_spec=[paddle.static.InputSpec(...), ...]."
        raise Error(f"Paddle cannot trace the layer: {pir.summary(error)}{hint}") from error
    finally:
        hook.remove()
    return signature


@contextlib.contextmanager
def _sound_loops() -> Iterator[None]:
    """Give a loop variable that the body passes on as it is, such as a list, its first value.

    Paddle 3.3 means to, but reads that value from an op that it has freed, and sometimes crashes.
    """
    kind = pir.paddle().base.libpaddle.pir.WhileOp
    finish = vars(kind)["optimize_update"]

    def results(loop: Any) -> list[Any]:
        body, (_, *firsts) = loop.body(), loop.as_operation().operands_source()
        _, *nexts = body.ops[-1].operands_source()
        # Variables that begin in the body come last, and have no first value.
        variables = enumerate(zip(firsts, body.args(), nexts, strict=False))
        kept = {index: first for index, (first, now, later) in variables if later.is_same(now)}
        return [kept.get(index, value) for index, value in enumerate(finish.__get__(loop)())]

    kind.optimize_update = results
    try:
        yield
    finally:
        kind.optimize_update = finish


def _kept(result: Any) -> Any:
    """Saving takes a last op that adds a number for a copy, and drops it. So add a true copy."""
    paddle = pir.paddle()
    if isinstance(result, paddle.pir.Value) and result.get_defining_op().name() == "pd_op.scale":
        factor = result.get_defining_op().operand_source(1).get_defining_op().attrs().get("value")
        if factor == 1:
            return paddle.scale(result, 1.0)
    return result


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
