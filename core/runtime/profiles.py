"""Choosing among an engine's optimization profiles."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .ports import Port


class Profiles:
    """The shapes that an engine is tuned at. Each profile takes the whole range of every input."""

    def __init__(self, engine: Any, ports: Sequence[Port]) -> None:
        count = engine.num_optimization_profiles
        dynamic = [p.name for p in ports if count > 1 and p.shapes and p.shapes[0] != p.shapes[2]]
        self._opts = [
            {name: tuple(engine.get_tensor_profile_shape(name, index)[1]) for name in dynamic}
            for index in range(count)
        ]

    def __len__(self) -> int:
        return len(self._opts)

    def nearest(self, shapes: Mapping[str, Sequence[int]]) -> int:
        """Return the profile whose opt differs from `shapes` by the least factor, over all axes."""
        distances = [
            sum(
                abs(math.log(max(size, 1) / max(tuned, 1)))
                for name, opt in opts.items()
                for size, tuned in zip(shapes[name], opt, strict=True)
            )
            for opts in self._opts
        ]
        return distances.index(min(distances))
