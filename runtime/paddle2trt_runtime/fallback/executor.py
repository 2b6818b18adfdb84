"""Running a program on Paddle, in a scope of its own and whatever mode the caller is in."""

from __future__ import annotations

import ctypes
import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from weakref import WeakSet, finalize

import numpy as np

from paddle2trt_runtime import forks
from paddle2trt_runtime.dtypes import BFLOAT16, Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import cpu_forms, pir, unfused
from paddle2trt_runtime.fallback.corrections import before, copy_mutated, spell_out_dequantization
from paddle2trt_runtime.fallback.pir import Json, input_name


class PaddleError(Error):
    """Paddle could not run an op."""


class OwnedScope:
    """Holds a `scope` until a `with` ends, or it is collected. Paddle's pool would, for ever."""

    def __init__(self) -> None:
        self.scope = pir.native().Scope()
        self._give_back = finalize(self, self.scope._remove_from_pool)
        self._give_back.atexit = False  # Paddle empties the pool then

    def __enter__(self) -> Any:
        return self.scope

    def __exit__(self, *_: object) -> None:
        self._give_back()


class Executor:
    """A program that is ready to run: on GPU `gpu` if Paddle can use it, else on the CPU."""

    def __init__(self, program: Json, weights: Mapping[str, Array], gpu: int | None = None) -> None:
        native = pir.native()
        self.on_gpu: bool = gpu is not None and native.is_compiled_with_cuda()
        self.place = native.CUDAPlace(gpu) if self.on_gpu else native.CPUPlace()
        if not self.on_gpu:
            cpu_forms.require(program.get(pir.CPU_FORMS, {}))
        self._document, self._weights = program, weights
        self._start()
        _executors.add(self)

    def _start(self) -> None:
        native = pir.native()
        self._owned, self._lock, self._forks = OwnedScope(), threading.Lock(), forks.depth
        self._scope = self._owned.scope
        with paddle_errors():
            self._program = pir.from_json(self._document)
            spell_out_dequantization(self._program.global_block())
            if not self.on_gpu:
                unfused.spell_out(self._program.global_block())
            copy_mutated(self._program.global_block())
            for name, data in self._weights.items():
                self._scope.var(name).get_tensor()._share_data_with(to_tensor(data, self.place))
            self._placeholder = to_tensor(np.zeros(1, "uint8"), native.CPUPlace())
            self._any_place = native.Place()
            self._any_place.set_place(self.place)
            self._kept = _keep_results(self._program.global_block())
            plan = native.Plan([native.Job("default")], {"default": self._program})
            self._executor = native.StandaloneExecutor(self._any_place, plan, self._scope)

    def __call__(self, feeds: Sequence[Array]) -> list[Array]:
        with paddle_errors():
            return list(map(as_numpy, self.run([to_tensor(data, self.place) for data in feeds])))

    def run(self, feeds: Sequence[Any]) -> list[Any]:
        """Return finished results for Paddle's tensors, wherever Paddle has computed them."""
        if self._forks != forks.depth:  # Paddle's threads were left behind in the parent
            self._start()
        names = [input_name(index) for index in range(len(feeds))]
        with self._lock, paddle_errors():
            self._feed(names, feeds)
            try:
                self._executor.run(names, False)
            finally:  # the scope would keep them until the next run
                self._feed(names, [self._placeholder] * len(names))
            if self.on_gpu:
                pir.native().wait_device(self._any_place)
            return [_take(self._scope.find_var(name).get_tensor()) for name in self._kept]

    def _feed(self, names: Sequence[str], tensors: Sequence[Any]) -> None:
        for name, tensor in zip(names, tensors, strict=True):
            pir.native().set_feed_variable(self._scope, tensor, name, 0)


def _keep_results(block: Any) -> list[str]:
    """Replace the fetch ops, which copy twice and to the host, with variables. Return their names.

    They are set as a startup program sets parameters, and so outlast the run in the outer scope.
    """
    names = []
    for op in [op for op in block.ops if op.name() == "pd_op.fetch"]:
        names.append(op.attrs()["name"])
        with before(op) as add:  # a copy, since a result may be an input or a weight
            result = add.assign(op.operand_source(0))
            result.persistable = True
            add.set_parameter(result, names[-1])
        block.remove_op(op)
    return names


def _take(variable: Any) -> Any:
    """Return a variable's tensor, and empty it so that the next run writes to other memory."""
    tensor = pir.native().DenseTensor()
    tensor._share_data_with(variable)
    variable._clear()
    return tensor


def _abandon_executors() -> None:
    """Keep a forked child from destroying executors, which would wait for threads that it lacks."""
    for executor in _executors:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(vars(executor))))


_executors: WeakSet[Executor] = WeakSet()
os.register_at_fork(after_in_child=_abandon_executors)


def to_tensor(data: Array, place: Any) -> Any:
    tensor, data = pir.native().DenseTensor(), np.asarray(data, order="C")
    tensor.set(data.view("uint16") if data.dtype == BFLOAT16 else data, place)
    return tensor


def to_numpy(tensor: Any) -> Array:
    return _with_bfloat16(np.array(tensor))


def _with_bfloat16(data: Array) -> Array:
    return data.view(BFLOAT16) if data.dtype == np.uint16 else data


def dtype_name(tensor: Any) -> str:
    return pir.paddle().base.data_feeder.convert_dtype(tensor._dtype())


def as_numpy(tensor: Any) -> Array:
    """Return a result of `Executor.run`. One on the host is not copied, as nobody else holds it."""
    shape = tuple(tensor.shape())
    if 0 in shape or not tensor._place().is_cpu_place():
        return to_numpy(tensor)
    dtype = np.dtype(dtype_name(tensor))
    interface = {"shape": shape, "typestr": dtype.str, "data": (tensor._ptr(), False)}
    return _with_bfloat16(np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor)))


@contextmanager
def paddle_errors() -> Iterator[None]:
    try:
        yield
    except PaddleError:
        raise
    except Exception as error:
        cause = pir.summary(error)
        if re.search(r"kernel .*is not registered", cause):
            cause += (
                "\nAn op that has only a GPU kernel needs a GPU build of Paddle, or a plugin with "
                f"its CPU form. {cpu_forms.BUILT_IN} has those of Paddle's fused ops."
            )
        raise PaddleError(f"Paddle failed: {cause}") from error
