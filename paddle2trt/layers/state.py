"""All that a Layer's `forward` can read besides its arguments, and whether that has changed."""

from __future__ import annotations

import functools
import itertools
import operator
import os
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from paddle2trt.layers.tensors import TRAINING
from paddle2trt.layers.weights import Weights
from paddle2trt_compiler.loader.functions import is_static
from paddle2trt_runtime.fallback import pir

PLAIN = (type(None), bool, int, float, complex, str, bytes)
# The code of these is taken to depend on its arguments alone.
LIBRARIES = frozenset({"paddle", "paddle2trt", "numpy", *sys.stdlib_module_names})
# Python calls these methods without naming them.
IMPLIED = ("forward", "__call__", "__getattr__", "__getitem__", "__iter__")
HOOKS = ("_forward_pre_hooks", "_forward_post_hooks")
# Paddle's own records in a Layer, which no result depends on.
RECORDS = (
    "_helper _op_recorder _loaddict_holder _original_funcs _state_dict_hooks _customized_attrs "
    "_non_persistable_buffer_names_set _forward_pre_hooks_with_kwargs_flag "
    "_forward_post_hooks_with_kwargs_flag _forward_post_hooks_always_called "
    "_partial_program_layers"
)
SKIPPED = frozenset((*RECORDS.split(), *HOOKS))
ABSENT = object()


class State:
    """A Layer at one time. `obstacle` is why no engine can answer for it then, if none can.

    It covers the attributes of each Layer, and what is in containers. Of other objects, classes,
    modules and globals, it covers the attributes that the reachable code names.
    """

    def __init__(self, layer: Any) -> None:
        walk = _Walk(layer)
        self.weights, self.obstacle = Weights(walk.tensors), _obstacle(layer, walk.layers)
        self.generators = walk.generators  # NumPy's, from which others may draw between calls
        self._containers, self._cells = walk.containers, walk.cells
        self._getters = [space.get for space, _ in walk.named]
        self._names = [name for _, name in walk.named]
        self._arrays = [(array, array.tobytes()) for array in walk.arrays]
        self._lengths, self._items = self._read()

    def is_current(self) -> bool:
        lengths, items = self._read()
        if lengths != self._lengths:
            return False
        before = self._items
        if not (all(map(operator.is_, items, before)) or all(map(_is_same, items, before))):
            return False
        same_arrays = all(array.tobytes() == data for array, data in self._arrays)
        return same_arrays and self.weights.are_unchanged()

    def _read(self) -> tuple[list[int], list[Any]]:
        items = list(itertools.chain.from_iterable(self._containers))
        items += [get(name, ABSENT) for get, name in zip(self._getters, self._names, strict=True)]
        items += map(_content, self._cells)
        return list(map(len, self._containers)), items


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) in PLAIN and repr(one) == repr(other))


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _anticipate_first_call(layer: Any) -> None:
    """Make the changes that Paddle's own Layers make once, and that have no effect on results."""
    nn = pir.paddle().nn
    if type(layer)._build_once is nn.Layer._build_once:
        vars(layer)["_built"] = True
    if isinstance(layer, nn.BatchNorm1D | nn.BatchNorm3D):
        layer._check_data_format(vars(layer)["_data_format"])  # which spells it as in 2D


def _obstacle(root: Any, layers: list[Any]) -> str | None:
    for layer in layers:
        name = type(layer).__name__
        if layer.training:
            return TRAINING if layer is root else f"its {name} is in training mode. Call eval()"
        if vars(layer) is not vars(root) and any(vars(layer)[hooks] for hooks in HOOKS):
            return f"its {name} has a forward hook, which an engine would not run"
    return None


class _Walk:
    """Finds what is reachable from a Layer."""

    def __init__(self, root: Any) -> None:
        self.layers: list[Any] = []
        self.tensors: list[Any] = []
        self.arrays: list[Any] = []
        self.containers: list[Any] = []  # each gives its present items whenever it is iterated
        self.cells: list[Any] = []
        self.generators: list[Any] = []
        self.named: list[tuple[Mapping[str, Any], str]] = []
        self._root, self._paddle = root, pir.paddle()
        self._names = set(IMPLIED)
        self._spaces: list[tuple[Mapping[str, Any], set[str]]] = []  # with the names not yet read
        seen: dict[int, Any] = {}
        waiting = [root]
        while waiting:
            item = waiting.pop()
            if type(item) not in PLAIN and id(item) not in seen:
                seen[id(item)] = item
                waiting += self._parts(item)
            if not waiting:
                waiting += self._newly_named()
        if "random" in self._names:
            self.generators.append(np.random.mtrand._rand)  # noqa: SLF001

    def _newly_named(self) -> Iterator[Any]:
        for space, unread in self._spaces:
            for name in unread & self._names:
                unread.remove(name)
                yield self._read(space, name)

    def _read(self, space: Mapping[str, Any], name: str) -> Any:
        self.named.append((space, name))
        return space.get(name)

    def _parts(self, item: Any) -> Iterator[Any]:
        if isinstance(item, self._paddle.Tensor):
            self.tensors += [item] if item.is_dense() and item._is_initialized() else []
        elif isinstance(item, np.ndarray):
            self.arrays.append(item)
        elif isinstance(item, np.random.Generator | np.random.RandomState):
            self.generators.append(item)
        elif isinstance(item, self._paddle.nn.Layer):
            yield from self._parts_of_layer(item)
        elif isinstance(item, FunctionType):
            yield from self._parts_of_function(item)
        elif isinstance(item, MethodType):
            yield from (item.__func__, item.__self__)
        elif isinstance(item, functools.partial):
            yield from (item.func, item.args, item.keywords)
        elif isinstance(item, property):
            yield item.fget
        elif isinstance(item, staticmethod | classmethod):
            yield item.__func__
        elif is_static(item):
            yield item.dygraph_function
        elif isinstance(item, type | ModuleType):
            if not _is_library(item.__module__ if isinstance(item, type) else item.__name__):
                self._spaces.append((vars(item), set(vars(item))))
                yield from item.__bases__ if isinstance(item, type) else ()
        else:
            yield from self._parts_of_object(item)

    def _parts_of_layer(self, layer: Any) -> Iterator[Any]:
        attributes = vars(layer)
        _anticipate_first_call(layer)
        self.layers.append(layer)
        self.containers.append(attributes.values())
        if attributes is not vars(self._root):  # whose hooks run around the engine
            self.containers += [attributes[hooks] for hooks in HOOKS]
        yield type(layer)
        yield from (value for name, value in attributes.items() if name not in SKIPPED)

    def _parts_of_function(self, function: FunctionType) -> Iterator[Any]:
        yield getattr(function, "__wrapped__", None)
        if _is_library(function.__globals__.get("__name__")):
            return
        names = set(_names_in(function.__code__))
        self._names |= names
        space = function.__globals__
        yield from [self._read(space, name) for name in names if name in space]
        if not names.isdisjoint({"environ", "getenv"}):
            self.named += [(os.environ, name) for name in names if name.isidentifier()]
        self.cells += function.__closure__ or ()
        yield from map(_content, function.__closure__ or ())
        yield from (function.__defaults__, function.__kwdefaults__)

    def _parts_of_object(self, item: Any) -> Iterator[Any]:
        if isinstance(item, dict):
            self.containers += [item.keys(), item.values()] if item else [item]
            yield from list(item.values())
        elif isinstance(item, list | set | deque | tuple):
            self.containers += [] if isinstance(item, tuple) else [item]
            yield from list(item)
        yield type(item)
        if attributes := _attributes(item):
            self._spaces.append((attributes, set(attributes)))


class _Slots(Mapping[str, Any]):
    def __init__(self, owner: Any, names: list[str]) -> None:
        self._owner, self._names = owner, names

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name, ABSENT)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _attributes(item: Any) -> Mapping[str, Any]:
    if type(item).__dictoffset__:
        return object.__getattribute__(item, "__dict__")
    kinds = (kind for kind in type(item).__mro__ if not _is_library(kind.__module__))
    return _Slots(item, [name for kind in kinds for name in vars(kind).get("__slots__", ())])


def _is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the globals and attributes that code names, also in strings, as for `getattr`."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant
