"""A PIR program, run by Paddle's executor."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from paddle2trt_compiler.baseline.models import BaselineModel
from paddle2trt_compiler.baseline.perturbation import Perturbation
from paddle2trt_compiler.loader.interface import INPUTS
from paddle2trt_compiler.loader.model_files import Snapshot
from paddle2trt_compiler.loader.narrow_floats import narrowed, widened_array, widened_program
from paddle2trt_compiler.loader.programs import ProgramCopy, values_at
from paddle2trt_compiler.loader.static_mode import in_static_mode, loading_into
from paddle2trt_compiler.memory import release_freed_memory
from paddle2trt_runtime.dtypes import DTYPE_NAMES, Array
from paddle2trt_runtime.fallback import pir, unfused
from paddle2trt_runtime.fallback.corrections import ops_within, spell_out_dequantization
from paddle2trt_runtime.fallback.executor import OwnedScope, PaddleError, to_numpy, to_tensor

MAX_ITERATIONS = 20_000  # of all loops together, on synthetic inputs


class StaticProgram(BaselineModel):
    def __init__(self, load: Callable[[], ProgramCopy], limit: int | None = None) -> None:
        self._load, self._limit = load, limit

    @classmethod
    def of(cls, program: Any, outputs: Sequence[Any] | None, scope: Any) -> StaticProgram:
        """Take a copy of a `Program`. Without `outputs`, its results are what it fetches."""
        copy = ProgramCopy.of(program, outputs, scope)
        return cls(lambda: copy)

    @classmethod
    def saved(cls, files: Snapshot) -> StaticProgram:
        unread = [files]  # until the copy replaces them

        def load() -> ProgramCopy:
            copy = _load(unread[0])
            unread.clear()
            release_freed_memory()
            return copy

        return cls(cache(load))

    def bounded(self) -> BaselineModel:
        return StaticProgram(self._load, MAX_ITERATIONS)

    def _run(self, feeds: dict[str, Array], perturbation: Perturbation | None) -> list[Array]:
        with in_static_mode(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The fed Variable .* should have dimensions")
            copy = self._load()
            try:
                return self._execute(copy, copy.program.clone(), feeds, perturbation)
            except Exception:
                document = pir.to_json(copy.program)
                if (wide := widened_program(document)) is document:
                    raise
            # Paddle's CPU lacks most kernels for float16 and bfloat16.
            widened = replace(copy, weights=in_float32(copy.weights))
            results = self._execute(widened, pir.from_json(wide), in_float32(feeds), perturbation)
            outputs = values_at(copy.program, copy.outputs)
            return narrowed(results, [DTYPE_NAMES.get(v.dtype.name.lower()) for v in outputs])

    def _execute(
        self,
        copy: ProgramCopy,
        program: Any,
        feeds: dict[str, Array],
        perturbation: Perturbation | None,
    ) -> list[Array]:
        paddle = pir.paddle()
        place = paddle.CPUPlace()
        with paddle.static.program_guard(program, paddle.static.Program()):
            outputs = values_at(program, copy.outputs)
            # Copies, since the executor returns a value once, however often it is asked for.
            fetched = [paddle.assign(value) for value in outputs]
            _prune(program.global_block(), fetched)
            spell_out_dequantization(program.global_block())
            unfused.spell_out(program.global_block())
            iterations = _limit_loops(program.global_block(), self._limit) if self._limit else []
        wanted = {op.attrs()["name"] for op in program.global_block().ops if op.name() in INPUTS}
        tensors = {name: to_tensor(data, place) for name, data in feeds.items() if name in wanted}
        with OwnedScope() as scope, _executor() as executor:
            unset = dict.fromkeys(copy.unset, np.zeros(0, "uint8"))
            for name, data in chain(unset.items(), copy.weights.items()):
                tensor = to_tensor(perturbation(data) if perturbation else data, place)
                scope.var(name).get_tensor()._share_data_with(tensor)
            results = executor.run(
                program, tensors, [*fetched, *iterations], scope=scope, return_numpy=False
            )
            arrays = [to_numpy(tensor) for tensor in results]
        if self._limit and iterations and arrays.pop() >= self._limit:
            raise PaddleError(f"its loops make over {self._limit:,} iterations")
        return arrays


def _load(files: Snapshot) -> ProgramCopy:
    paddle = pir.paddle()
    with OwnedScope() as scope, loading_into(scope):
        with tempfile.TemporaryDirectory() as folder, _executor() as executor:
            prefix = str(files.write(Path(folder))[0].with_suffix(""))
            program = paddle.static.load_inference_model(prefix, executor)[0]
        return ProgramCopy.of(program, None, scope)


@contextmanager
def _executor() -> Iterator[Any]:
    executor = pir.paddle().static.Executor(pir.paddle().CPUPlace())
    try:
        yield executor
    finally:  # or its threads and memory would wait for the collector, even in a forked child
        executor._executor_cache._get_cached_program_and_executor_pir_mode.cache_clear()


def in_float32(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: widened_array(data) for name, data in arrays.items()}


def _prune(block: Any, outputs: Sequence[Any]) -> None:
    """Remove the ops that nothing reads, unless they may write to another op's result."""
    kept = {value.get_defining_op().id() for value in outputs}
    for op in reversed(block.ops):
        writes = op.name().endswith("_") or list(op.blocks())
        if op.id() not in kept and not writes and all(value.use_empty() for value in op.results()):
            block.remove_op(op)


def _limit_loops(block: Any, limit: int) -> list[Any]:
    """End the loops after `limit` iterations in all. Return their count, if there is a loop."""
    paddle = pir.paddle()
    loops = [op for op in ops_within(block) if op.name() == "pd_op.while"]
    if not loops:
        return []
    paddle.pir.set_insertion_point(block.ops[0])
    iterations = paddle.full([1], 0, "int64")
    for loop in loops:
        end = loop.as_while_op().body().ops[-1]
        paddle.pir.set_insertion_point(end)
        again = end.operand_source(0)
        within = (paddle.increment(iterations) < limit).reshape(again.shape)
        end.operand(0).set_source(paddle.logical_and(again, within))
    paddle.pir.set_insertion_point_to_block_end(block)
    return [paddle.assign(iterations)]
