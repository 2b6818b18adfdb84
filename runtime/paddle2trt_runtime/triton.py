"""Serving a saved model from Triton's Python backend. An exported model.py imports this."""

from __future__ import annotations

import importlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddle2trt_runtime.compiled import load
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error

FILE = "model.p2trt"
Feeds = dict[str, Array]


class TritonPythonModel:
    """Triton has no 0-D ports, so a scalar, or that of each row, travels as a vector of one."""

    def initialize(self, args: Mapping[str, str]) -> None:
        self._triton = importlib.import_module("triton_python_backend_utils")
        config = json.loads(args["model_config"])
        gpu = int(args["model_instance_device_id"]) if args["model_instance_kind"] == "GPU" else 0
        self._model = load(Path(args["model_repository"], args["model_version"], FILE), gpu=gpu)
        self._batches = config["max_batch_size"] > 0
        self._ranks = {port["name"]: len(port["shape"]) for port in self._model.inputs}

    def finalize(self) -> None:
        self._model.close()

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        several = list(map(self._feeds, requests))
        joined = self._together(several) if self._batches and len(several) > 1 else None
        return list(map(self._response, joined or map(self._alone, several)))

    def _feeds(self, request: Any) -> Feeds:
        arrays = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        return {n: d[..., 0] if d.ndim > self._ranks[n] else d for n, d in arrays.items()}

    def _together(self, several: list[Feeds]) -> list[Sequence[Array]] | None:
        """Return None if one run will not do, so that a bad request fails no other."""
        rows = [len(next(iter(feeds.values()))) for feeds in several]
        try:
            batch = {
                name: self._joined(name, [one[name] for one in several]) for name in several[0]
            }
            outputs = self._model.run(batch)
        except (Error, TypeError, ValueError):
            return None
        if any(len(data) != sum(rows) for data in outputs):
            return None
        return list(zip(*(np.split(data, np.cumsum(rows)[:-1]) for data in outputs), strict=True))

    def _joined(self, name: str, parts: list[Array]) -> Array:
        """Join them in pinned memory, from which the GPU reads them without another copy."""
        assert self._model.pipeline is not None
        batch = self._model.pipeline.input_array(name, (sum(map(len, parts)), *parts[0].shape[1:]))
        return np.concatenate(parts, out=batch, casting="no")

    def _alone(self, feeds: Feeds) -> Sequence[Array] | Error:
        try:
            return self._model.run(feeds)
        except Error as error:
            return error

    def _response(self, outputs: Sequence[Array] | Error) -> Any:
        triton = self._triton
        if isinstance(outputs, Error):
            return triton.InferenceResponse([], triton.TritonError(str(outputs)))
        shaped = (data[..., None] if data.ndim <= self._batches else data for data in outputs)
        named = zip(self._model.output_names, shaped, strict=True)
        return triton.InferenceResponse([triton.Tensor(name, data) for name, data in named])
