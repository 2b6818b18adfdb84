"""A loaded model. It is a copy, so later changes to the user's files or weights do not reach it."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

from paddle2trt_compiler.loader import legacy, mapped, model_files, pir_file, tracing
from paddle2trt_compiler.loader.connections import MODEL, Connection
from paddle2trt_compiler.loader.interface import Interface, Position, interface_of
from paddle2trt_compiler.loader.model_files import Snapshot
from paddle2trt_compiler.loader.paddlex_config import Config
from paddle2trt_compiler.loader.programs import ProgramCopy
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.fallback.pir import Json


@dataclass(frozen=True)
class SavedPart:
    """A part of a model, as the bytes of Paddle's files. Errors call those `name` and `weights`."""

    files: Snapshot
    name: str
    weights: Path = Path("its weights")
    keys: Sequence[str | None] = ()  # of the dict that a Layer returns
    layer: tracing.Signature | None = None  # the Layer that it was traced from
    role: str = MODEL
    exported: bool = True  # by the user. Otherwise it was traced or saved while loading

    def document(self) -> tuple[Json, list[str]]:
        """Return the program in PIR, and the names of its stored parameters."""
        return (legacy.read if self.files.is_legacy else pir_file.read)(self.files.graph)

    def contents(self) -> tuple[Json, Mapping[str, Array]]:
        """Return the program in PIR, and its weights by name."""
        document, names = self.document()
        weights = model_files.parse_weights(self.weights, self.files.weights, names)
        return document, pir_file.as_declared(document, weights)

    def interface(self) -> Interface:
        with self.reading():
            found = interface_of(self.document()[0])
        names = self.output_names([end.name for end in found.outputs])
        named = zip(found.outputs, names, strict=True)
        return found._replace(outputs=[replace(end, name=name) for end, name in named])

    def output_names(self, fetched: Sequence[str]) -> list[str]:
        return [key or name for key, name in zip_longest(self.keys, fetched)]

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Turn any failure to understand the files into an error that names them."""
        name = self.name if self.role == MODEL else f"{self.role}="
        try:
            yield
        except Error as error:
            if str(self.weights) in str(error) or str(error).startswith(name):
                raise
            raise Error(f"{name}: {error}") from error
        except RecursionError as error:
            raise Error(f"{name} nests deeper than the limit of {pir.MAX_NESTING}") from error
        except Exception as error:
            raise Error(
                f"{name} is truncated, damaged or not a Paddle model "
                f"({type(error).__name__}: {pir.summary(error)}).\nDownload or export it again."
            ) from error


@dataclass(frozen=True)
class ProgramPart:
    """A `Program` in memory. `positions` are the outputs that the user chose, if any."""

    copy: ProgramCopy
    document: Json
    positions: Sequence[Position] | None

    def interface(self) -> Interface:
        return interface_of(self.document, self.positions)


Part = SavedPart | ProgramPart


@dataclass(frozen=True)
class LoadedModel:
    """The parts are in running order: `before`, the model and `after`, as far as they exist."""

    title: str
    parts: Sequence[Part]
    connections: Sequence[Connection] = ()  # between each part and the next
    config: Config | None = None

    @property
    def saved_parts(self) -> list[SavedPart]:
        """The parts of a model that was loaded `as_files`."""
        parts = [part for part in self.parts if isinstance(part, SavedPart)]
        assert len(parts) == len(self.parts)
        return parts

    def without_layers(self) -> LoadedModel:
        """Return the model as plain data, which another process can receive."""
        return replace(self, parts=[replace(part, layer=None) for part in self.saved_parts])

    @cached_property
    def digest(self) -> str:
        """What stands for the model in a cache key."""

        def digests(files: Mapping[str, mapped.Bytes]) -> dict[str, str]:
            return {name: _sha256(data) for name, data in files.items()}

        parts = [
            [digests({part.files.suffix: part.files.graph}), digests(part.files.weights), part.keys]
            for part in self.saved_parts
        ]
        config = self.config and digests({"": self.config.data})
        orders = [connection.order for connection in self.connections]
        return hashlib.sha256(json.dumps([parts, orders, config]).encode()).hexdigest()


def _sha256(data: mapped.Bytes) -> str:
    digest = hashlib.sha256()
    for piece in mapped.pieces(data):
        digest.update(piece)
    return digest.hexdigest()
