"""Keeping a model's weights for later builds, outside the application's memory."""

from __future__ import annotations

import contextlib
from typing import cast

from paddle2trt_compiler.loader import mapped
from paddle2trt_compiler.loader.model import LoadedModel


def spill(source: LoadedModel) -> None:
    """Move large weights that are still in memory to a nameless file. Without room, they stay."""
    for part in source.saved_parts:
        weights = cast("dict[str, mapped.Bytes]", part.files.weights)
        held = {name: data for name, data in weights.items() if isinstance(data, bytes)}
        if sum(map(len, held.values())) < mapped.MIN_BYTES:
            continue
        with contextlib.suppress(OSError):
            rest = mapped.copy_of(held.values())
            for name, data in held.items():
                weights[name], rest = rest[: len(data)], rest[len(data) :]


def release(source: LoadedModel) -> None:
    """Give back the pages of spilled weights that have been read since."""
    for part in source.saved_parts:
        for data in part.files.weights.values():
            mapped.release(data)
