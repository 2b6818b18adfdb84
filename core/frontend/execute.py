"""Running ops on Paddle, in a scope of their own and whatever mode the caller is in."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import ml_dtypes
import numpy as np

from ..errors import Error
from ..graph import Array, Block, Op, Value, flatten
from . import bridge
from .bridge import Json
from .encode import YIELD, encode, input_name

CHUNK = 200  # ops per program where many results are wanted; Paddle's setup is quadratic in it


class PaddleError(Error):
    """Paddle could not run an op."""


class Runner:
    """A program that is ready to run: on GPU `gpu` if Paddle can use it, else on the CPU."""

    def __init__(self, program: Json, weights: Mapping[str, Array], gpu: int | None = None) -> None:
        native = bridge.native()
        on_gpu = gpu is not None and native.is_compiled_with_cuda()
        self._place = native.CUDAPlace(gpu) if on_gpu else native.CPUPlace()
        self._scope = native.Scope()
        self._lock = threading.Lock()
        with _reported():
            self._program = bridge.from_json(program)
            _copy_mutated(self._program.global_block())
            for name, data in weights.items():
                self._store(name, data)
            place = native.Place()
            place.set_place(self._place)
            plan = native.Plan([native.Job("default")], {"default": self._program})
            self._executor = native.StandaloneExecutor(place, plan, self._scope)

    @classmethod
    def of(cls, ops: Sequence[Op], inputs: Sequence[Value], outputs: Sequence[Value]) -> Runner:
        return cls(*encode(ops, inputs, outputs))

    def _tensor(self, data: Array) -> Any:
        tensor = bridge.native().DenseTensor()
        data = np.asarray(data, order="C")
        tensor.set(data.view("uint16") if data.dtype == ml_dtypes.bfloat16 else data, self._place)
        return tensor

    def _store(self, name: str, data: Array) -> None:
        self._scope.var(name).get_tensor()._share_data_with(self._tensor(data))

    def __call__(self, feeds: Sequence[Array]) -> list[Array]:
        names = [input_name(index) for index in range(len(feeds))]
        with self._lock, _reported():
            for name, data in zip(names, feeds, strict=True):
                bridge.native().set_feed_variable(self._scope, self._tensor(data), name, 0)
            return [to_numpy(t) for t in self._executor.run(names, False)._move_to_list()]


def to_numpy(tensor: Any) -> Array:
    data = np.array(tensor)
    return data.view(ml_dtypes.bfloat16) if data.dtype == np.uint16 else data


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise PaddleError(f"Paddle failed: {bridge.summary(error)}") from error


def _copy_mutated(block: Any) -> None:
    """Give ops copies of what they overwrite or free, since the original may be read again."""
    pir = bridge.native().pir
    for op in block.ops:
        for inner in op.blocks():
            _copy_mutated(inner)
        for index in _mutated(op):
            source = op.operand_source(index)
            if source.initialized() and source.is_dense_tensor_type():
                callers = pir.get_current_insertion_point()
                pir.set_insertion_point(op)
                try:
                    with bridge.paddle().base.framework._dygraph_guard(None):  # this thread only
                        op.operand(index).set_source(pir.ops.assign(source))
                finally:
                    pir.set_insertion_point(callers)


def _mutated(op: Any) -> Iterable[int]:
    if op.name() == YIELD or list(op.blocks()):  # blocks take over what enters and leaves them
        return range(op.num_operands())
    schema = bridge.schema(op.name()) if op.name().endswith("_") else None
    return set(schema.inplace.values()) if schema else ()


@contextmanager
def private_randomness() -> Iterator[list[bool]]:
    """Undo the body's random draws. The yielded list holds whether there were any, afterwards."""
    generator = bridge.native().default_cpu_generator()
    state, drew = generator.get_state(), list[bool]()
    before = pickle.dumps(state)  # the only view of the state that can be compared
    try:
        yield drew
    finally:
        drew.append(pickle.dumps(generator.get_state()) != before)
        generator.set_state(state)


def with_opaque_sources(ops: Sequence[Op], producers: Mapping[Value, Op]) -> list[Op]:
    """Add the ops that build the tensor arrays `ops` read, since those cannot be passed in."""
    chosen, pending = set(ops), list(ops)
    while pending:
        for value in pending.pop()._reads():
            if value._opaque and producers[value] not in chosen:
                chosen.add(producers[value])
                pending.append(producers[value])
    return sorted(chosen, key=lambda op: op._id)


def free_values(ops: Sequence[Op]) -> list[Value]:
    """Return the values, constants aside, that `ops` read and do not make."""
    made = {value for op in ops for value in flatten(op.results)}
    reads = dict.fromkeys(value for op in ops for value in op._reads())
    return [value for value in reads if value not in made and value.constant is None]


def observe(block: Block, feeds: Mapping[Value, Array]) -> Iterator[tuple[Op, dict[Value, Array]]]:
    """Run a block on the CPU, and yield each op with the data of its used results."""
    producers = {value: op for op in block.ops for value in flatten(op.results)}
    used = {*block.outputs, *(value for op in block.ops for value in op._reads())}
    chunks = [
        with_opaque_sources(block.ops[start : start + CHUNK], producers)
        for start in range(0, len(block.ops), CHUNK)
    ]
    needs = [free_values(chunk) for chunk in chunks]
    last_read = {value: index for index, inputs in enumerate(needs) for value in inputs}
    live = dict(feeds)
    for index, (chunk, inputs) in enumerate(zip(chunks, needs, strict=True)):
        own = block.ops[index * CHUNK : (index + 1) * CHUNK]
        wanted = [v for op in own for v in flatten(op.results) if v in used and not v._opaque]
        arrays = Runner.of(chunk, inputs, wanted)([live[value] for value in inputs])
        live.update(zip(wanted, arrays, strict=True))
        for op in own:
            yield op, {value: live[value] for value in flatten(op.results) if value in live}
        live = {value: data for value, data in live.items() if last_read.get(value, -1) > index}


def evaluate(block: Block, feeds: Mapping[Value, Array]) -> list[Array]:
    """Return the outputs of a block, computed on the CPU."""
    inputs = free_values(block.ops)
    made = {value for op in block.ops for value in flatten(op.results)}
    wanted = [value for value in dict.fromkeys(block.outputs) if value in made]
    arrays = Runner.of(block.ops, inputs, wanted)([feeds[v] for v in inputs]) if wanted else []
    known = {**feeds, **dict(zip(wanted, arrays, strict=True))}
    return [np.asarray(known.get(value, value.constant)) for value in block.outputs]
