"""Telling, on every call and without reading all of them, whether weights have changed."""

from __future__ import annotations

import ctypes
import hashlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from paddle2trt.layers import allocations, write_log
from paddle2trt_runtime.fallback import pir

WHOLE_BYTES = 1 << 20  # weights that add up to no more are compared in full on every call
HEAD_BYTES = 256  # of each of larger weights

_version = operator.attrgetter("inplace_version")


class Weights:
    """It watches eager tensors, or the `DenseTensor`s of a scope.

    A tensor is suspect if its address or `inplace_version` has moved, or if the write log has it.
    After `seal`, a suspect whose contents are the same counts as unchanged. A tensor that has an
    alias, such as a NumPy array, is compared in full on every call.
    """

    def __init__(self, tensors: Sequence[Any]) -> None:
        write_log.start()
        self.tensors, self._digests = list(tensors), list[bytes]()
        self._address: Callable[[Any], int]
        if any(isinstance(one, pir.native().DenseTensor) for one in tensors):
            self._address, self._counters = _dense_address, list(map(_counter_of, tensors))
        else:
            reader = write_log.address_reader(pir.native().eager.Tensor)
            self._address, self._counters = reader, self.tensors
        self._marks = _Marks(self)

    def seal(self) -> None:
        self._digests = self._digests or list(map(_digest, self.tensors))

    def are(self, tensors: Sequence[Any]) -> bool:
        """Say whether these are the watched tensors, unchanged. A scope may have freed others."""
        same = len(tensors) == len(self.tensors) and all(map(operator.is_, tensors, self.tensors))
        return same and self.are_unchanged()

    def are_unchanged(self) -> bool:
        try:
            return self._are_unchanged()
        except RuntimeError:  # a tensor has given up its memory
            return False

    def _are_unchanged(self) -> bool:
        marks = self._marks
        if marks.entry is write_log.latest() and marks.numbers == self.numbers():
            if marks.has_lost_an_alias():
                fresh = _Marks(self)
                if marks.memory_is_unchanged() and marks.entry is write_log.latest():
                    self._marks = fresh
            return marks.memory_is_unchanged()
        entry, numbers = write_log.latest(), self.numbers()
        suspects = marks.overlap(write_log.since(marks.entry))
        for then, now in zip(marks.numbers, numbers, strict=True):
            suspects |= np.array(list(map(operator.ne, then, now)), bool)
        if not suspects.any():
            marks.entry = entry
            return marks.memory_is_unchanged()
        if not self._digests:
            return False
        fresh = _Marks(self)
        suspects |= np.array(list(map(operator.ne, marks.heads, fresh.heads)), bool)
        suspects |= marks.aliased
        if any(_digest(self.tensors[i]) != self._digests[i] for i in np.flatnonzero(suspects)):
            return False
        self._marks = fresh
        return True

    def numbers(self) -> list[list[int]]:
        """Return the addresses of the tensors, and their versions."""
        return [list(map(self._address, self.tensors)), list(map(_version, self._counters))]


class _Marks:
    """What is cheap to read of the weights at one time."""

    def __init__(self, weights: Weights) -> None:
        self.entry, self.numbers = write_log.latest(), weights.numbers()
        spans = list(map(write_log.span_of, weights.tensors))
        self._starts, self._ends = np.array(spans, np.int64).reshape(-1, 2).T
        limit = WHOLE_BYTES if (self._ends - self._starts).sum() <= WHOLE_BYTES else HEAD_BYTES
        self._views = [
            (ctypes.c_char * min(end - start, limit)).from_address(start)
            if end > start and is_on_host(tensor)
            else b""
            for tensor, (start, end) in zip(weights.tensors, spans, strict=True)
        ]
        self.heads = list(map(bytes, self._views))
        self._joined = b"".join(self.heads)
        self.aliased = self.overlap(write_log.pointed_to())
        self.aliased |= np.array(allocations.are_shared(weights.tensors), bool)
        self._aliased = [weights.tensors[index] for index in np.flatnonzero(self.aliased)]
        self._use_counts = list(map(allocations.use_count, self._aliased))
        self._copies = [bytearray(_contents(one)) for one in self._aliased]

    def has_lost_an_alias(self) -> bool:
        return any(map(operator.lt, map(allocations.use_count, self._aliased), self._use_counts))

    def memory_is_unchanged(self) -> bool:
        """The tensors must still have their addresses."""
        same_copies = all(map(operator.eq, self._copies, map(_contents, self._aliased)))
        return same_copies and b"".join(self._views) == self._joined

    def overlap(self, spans: list[write_log.Span]) -> Any:
        """Return, for each tensor, whether one of the spans reaches into it."""
        if not spans or write_log.EVERYWHERE in spans:
            return np.full(len(self._starts), bool(spans))
        starts, ends = np.array(sorted(spans), np.int64).T
        before = np.searchsorted(starts, self._ends)  # how many spans begin before each one ends
        return (before > 0) & (np.maximum.accumulate(ends)[before - 1] > self._starts)


def _dense_address(tensor: Any) -> int:
    return write_log.address_reader(tensor.__class__)(tensor) if tensor._is_initialized() else 0


def _counter_of(dense: Any) -> Any:
    """Return an eager tensor without memory, whose version counts writes through others of it."""
    native, tracer = pir.native(), pir.paddle().base.framework._dygraph_tracer()
    native._switch_tracer(tracer or native.Tracer())  # for this thread. Static mode has none
    try:
        counter = native.eager.Tensor(dense, dense._place())
    finally:
        native._switch_tracer(tracer)
    counter.get_tensor()._clear()
    return counter


def _contents(tensor: Any) -> Any:
    """Return a buffer of the tensor's bytes, which is a copy only for a tensor on a GPU."""
    start, end = write_log.span_of(tensor)
    if end > start and is_on_host(tensor):
        return memoryview((ctypes.c_char * (end - start)).from_address(start)).cast("B")
    return np.array(tensor).tobytes() if end > start else b""


def is_on_host(tensor: Any) -> bool:
    is_dense = isinstance(tensor, pir.native().DenseTensor)
    return (tensor._place() if is_dense else tensor.place).is_cpu_place()


def _digest(tensor: Any) -> bytes:
    if not tensor._is_initialized():
        return b""
    if isinstance(tensor, pir.native().DenseTensor):  # an Executor moves those as it likes
        layout = f"{tensor._dtype()}{tensor.shape()}"
    else:
        layout = f"{tensor.dtype}{tensor.shape}{tensor.strides}{tensor.place}"
    digest = hashlib.sha256(layout.encode())
    digest.update(_contents(tensor))
    return digest.digest()
