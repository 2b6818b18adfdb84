"""Choosing the ops that stay in float32 inside a half-precision engine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from paddle2trt_compiler.baseline.sample_store import SampleStore
from paddle2trt_compiler.baseline.synthetic import peak
from paddle2trt_compiler.frontend.execute import Observer
from paddle2trt_compiler.ir.graph import (
    Block,
    Graph,
    Value,
    flatten,
    inside,
    label,
    op_id,
    reads,
    walk,
)
from paddle2trt_compiler.progress import tracked
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback.executor import PaddleError
from paddle2trt_runtime.fallback.randomness import private_randomness
from paddle2trt_runtime.format.guards import FP16_MAX

HEADROOM = 2  # real inputs may go further than the calibration samples


def by_name(source: Block, names: Sequence[str]) -> dict[int, str]:
    """Return the ids of the ops named as "pd_op.conv2d" (all of them) or "pd_op.conv2d#12"."""
    kept_fp32 = {}
    for name in names:
        found = [op_id(op) for op in walk(source) if name in (op.name, label(op))]
        if not found:
            raise Error(
                f'keep_fp32 names "{name}", which is not in the model.\n'
                "`paddle2trt inspect` lists its ops, and with --json their ids."
            )
        kept_fp32.update(dict.fromkeys(found, "named in keep_fp32"))
    return kept_fp32


def peaks(samples: Iterable[Mapping[str, Array]]) -> dict[str, float]:
    """Return each input's largest finite magnitude."""
    found: dict[str, float] = {}
    for feeds in samples:
        found |= {name: max(peak(data), found.get(name, 0)) for name, data in feeds.items()}
    return found


def troughs(samples: Iterable[Mapping[str, Array]]) -> dict[str, float]:
    """Return each input's least peak of any vector along its last axis, zeros aside."""
    found: dict[str, float] = {}
    for name, data in (item for feeds in samples for item in feeds.items()):
        if data.dtype == np.float32:
            rows = np.abs(np.atleast_1d(data)).max(-1, initial=0)
            found[name] = float(np.min(rows, initial=found.get(name, np.inf), where=rows > 0))
    return found


def by_calibration(graph: Graph, samples: SampleStore | list[dict[str, Array]]) -> dict[int, str]:
    """Return the ids of the ops that write or read a tensor too large for fp16 on some sample."""
    block, large = graph.block, set[Value]()
    observer = cache(lambda: Observer(block))

    def measure(arrays: Mapping[Value, Array]) -> None:
        singles = (item for item in arrays.items() if item[1].dtype == np.float32)
        large.update(value for value, data in singles if peak(data) * HEADROOM > FP16_MAX)

    with private_randomness():
        for index in tracked("Looking for overflows", range(len(samples))) if samples else ():
            feeds = {graph.inputs[name]: data for name, data in samples[index].items()}
            measure(feeds)
            try:
                for _, results in observer().run(feeds):
                    measure(results)
            except PaddleError as error:
                raise PaddleError(f"calibration cannot run the model. {error}") from error
    kept_fp32 = {}
    for op in block.ops:
        for role, values in (("an operand", reads(op)), ("its result", flatten(op.results))):
            if not large.isdisjoint(values):
                kept_fp32.update(
                    {op_id(o): f"{role} reaches beyond fp16" for o in (op, *inside(op))}
                )
    return kept_fp32
