"""What is remembered of a model's calls: how often each shape came, and a few calls in full."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from paddle2trt_compiler.baseline.synthetic import is_blank, peak
from paddle2trt_runtime import threads
from paddle2trt_runtime.dtypes import Array, DType
from paddle2trt_runtime.format.tensor_specs import TensorSpec, Triple

MAX_VALUES = 16  # elements of an integer input that may hold sizes
MAX_SIGNATURES = 256
MEMORY = 1024  # calls after which the counts are halved, so that old calls fade
MAX_SAMPLES, MAX_BYTES = 6, 128 << 20
MAX_LONE_BYTES = 1 << 30  # for a call that is recorded only because there is no other


class Feed(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    values: tuple[int, ...] | None


Signature: TypeAlias = tuple[Feed, ...]


def signature_of(feeds: Mapping[str, Array]) -> Signature:
    return tuple(Feed(name, data.dtype, data.shape, _values(data)) for name, data in feeds.items())


def _values(data: Array) -> tuple[int, ...] | None:
    sizes = data.size <= MAX_VALUES and data.dtype.kind == "i" and data.itemsize >= 4
    return tuple(data.ravel().tolist()) if sizes else None


def accepts(ports: Mapping[str, TensorSpec], signature: Signature) -> bool:
    for name, dtype, shape, values in signature:
        port = ports.get(name)
        if port is None or dtype != port.dtype or not _within(shape, port.shapes):
            return False
        if values is not None and not _within(values, port.values):
            return False
    return True


def _within(numbers: Sequence[int], triple: Triple | None) -> bool:
    if triple is None:
        return True
    if len(numbers) != len(triple[0]):
        return False
    return all(lo <= n <= hi for lo, n, hi in zip(triple[0], numbers, triple[2], strict=True))


@dataclass(frozen=True, eq=False)
class Sample:
    signature: Signature
    feeds: dict[str, Array]
    nbytes: int
    peak: float  # the largest magnitude in it, if that matters
    blank: bool  # as from a warm-up, so that it shows nothing of real inputs
    refused: bool  # by an engine's guards, for its large or small numbers
    outputs: list[Array] | None = None  # the application's own, if the workers have another Paddle

    @property
    def shows_outputs(self) -> bool:
        return self.outputs is not None and not self.blank


class ShapeHistory:
    """With `calibrates`, the call that has the largest numbers is among those kept."""

    def __init__(self, calibrates: bool) -> None:
        self.samples: tuple[Sample, ...] = ()  # the oldest first
        self._calibrates, self._calls = calibrates, 0
        self._counts: Counter[Signature] = Counter()
        self._lock = threads.Lock()

    def counts(self) -> dict[Signature, int]:
        with self._lock:
            return dict(self._counts)

    def count(self, signature: Signature) -> None:
        with self._lock:
            self._calls += 1
            if self._calls % MEMORY == 0:
                self._counts = Counter({s: n // 2 for s, n in self._counts.items() if n > 1})
            if len(self._counts) >= MAX_SIGNATURES and signature not in self._counts:
                self._counts = Counter(dict(self._counts.most_common(MAX_SIGNATURES * 3 // 4)))
            self._counts[signature] += 1

    def record(
        self,
        signature: Signature,
        feeds: Mapping[str, Array],
        refused: bool = False,
        outputs: Sequence[Array] | None = None,
    ) -> None:
        nbytes = sum(data.nbytes for data in (*feeds.values(), *(outputs or ())))
        useful = [one for one in self.samples if outputs is None or one.shows_outputs]
        if nbytes > (MAX_BYTES if useful else MAX_LONE_BYTES):
            return
        copies = {name: np.array(data, order="C") for name, data in feeds.items()}
        floats = (data for data in copies.values() if self._calibrates and data.dtype.kind == "f")
        largest = max(map(peak, floats), default=0)
        blank = not refused and is_blank(copies)
        results = None if outputs is None else [np.array(data, order="C") for data in outputs]
        sample = Sample(signature, copies, nbytes, largest, blank, refused, results)
        with self._lock:
            kept = [*self.samples, sample]
            while kept[1:] and (kept[MAX_SAMPLES:] or sum(s.nbytes for s in kept) > MAX_BYTES):
                kept.remove(_least_useful(kept))
            self.samples = tuple(kept)


def _least_useful(samples: list[Sample]) -> Sample:
    """Keep real calls before blank ones.

    Of those, keep the latest that has outputs, the smallest, the one with the largest values, the
    latest that were refused, and the last of each shape.
    """
    smallest = min(reversed(samples), key=lambda sample: (sample.blank, sample.nbytes))
    peak_sample = max(samples, key=lambda sample: (not sample.blank, sample.peak))
    latest = {sample.signature: sample for sample in samples}
    answered = [sample for sample in samples if sample.shows_outputs][-1:]
    refused = [sample for sample in samples if sample.refused][-MAX_SAMPLES // 2 :]

    def worth(sample: Sample) -> tuple[bool, ...]:
        return (
            not sample.blank,
            sample in answered,
            sample is smallest,
            sample is peak_sample and sample.peak > 0,
            sample in refused,
            sample is latest[sample.signature],
        )

    return min(samples, key=worth)
