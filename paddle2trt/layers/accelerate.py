"""`paddle2trt.accelerate`, and the Layer that it returns."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable
from types import MethodType
from typing import Any

from paddle2trt.tiering.launch import set_worker_python, with_flags
from paddle2trt.tiering.options import jit_options
from paddle2trt_runtime.errors import Error


def accelerate(
    layer: Any, *, worker_python: str | os.PathLike[str] | None = None, **options: Any
) -> Any:
    """Return a Layer that answers as `layer` does, on engines once workers have built them.

    The two share their parameters, attributes and hooks. The result also has `wait` and `stats`.
    The options are `jit`'s, less `input_spec`, `before` and `after`.
    """
    from paddle2trt.layers.eager import EagerDispatcher
    from paddle2trt_compiler.loader.functions import is_layer

    if not is_layer(layer):
        raise Error(f"cannot accelerate a {type(layer).__name__}. Give a paddle.nn.Layer.")
    set_worker_python(worker_python)
    layer = layer._dispatcher.layer if isinstance(layer, Accelerated) else layer  # noqa: SLF001
    chosen = jit_options(with_flags(options))
    kind: type = type(layer)
    made: Any = object.__new__(_subclass(kind))
    object.__setattr__(made, "__dict__", vars(layer))
    object.__setattr__(made, "_dispatcher", EagerDispatcher(layer, chosen))
    object.__setattr__(made, "_accelerate", functools.partial(accelerate, **options))
    return made


class _Forward:
    """A method would be hidden by a `forward` among the attributes, as `to_static` leaves one."""

    def __get__(self, layer: Any, kind: type) -> Any:
        from paddle import in_dynamic_mode

        if layer is None:
            return kind.__bases__[1].forward  # type: ignore[attr-defined]
        dispatcher = getattr(layer, "_dispatcher", None)  # a copy that is being traced has none
        if dispatcher is None or not in_dynamic_mode():
            return vars(layer).get("forward") or super(Accelerated, layer).forward  # type: ignore[misc]
        eager = dispatcher.layer.forward

        @functools.wraps(type(layer).forward, updated=())
        def forward(_: Any, /, *args: Any, **kwargs: Any) -> Any:
            return dispatcher.call(eager, args, kwargs)

        return MethodType(forward, layer)

    def __set__(self, layer: Any, function: Any) -> None:
        vars(layer)["forward"] = function

    def __delete__(self, layer: Any) -> None:
        del vars(layer)["forward"]


class Accelerated:
    """Mixed into a subclass of the Layer's class. An instance has the Layer's own `__dict__`."""

    __slots__ = ()
    _dispatcher: Any
    _accelerate: Callable[[Any], Any]
    forward = _Forward()

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """A Layer that makes another of its class, as a slice of a Sequential, gets a plain one."""
        return cls.__bases__[1](*args, **kwargs)

    @property
    def stats(self) -> dict[str, Any]:
        """Who has answered, the engines and their ranges, and why anything is on Paddle."""
        return self._dispatcher.stats.to_dict()

    def wait(self, timeout: float | None = None) -> bool:
        """Return once no build is pending, or False after `timeout` seconds."""
        return self._dispatcher.wait(timeout)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._accelerate, (self._dispatcher.layer,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._accelerate(copy.deepcopy(self._dispatcher.layer, memo))


@functools.cache
def _subclass(kind: type) -> type:
    members = {"__slots__": ("_dispatcher", "_accelerate"), "__module__": __name__}
    return type(kind)(kind.__name__, (Accelerated, kind), members)
