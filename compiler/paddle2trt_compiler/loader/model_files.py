"""Finding the files of a model that Paddle has exported, and reading its weights."""

from __future__ import annotations

import contextlib
import io
import math
import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pickle import PickleBuffer
from tempfile import TemporaryDirectory
from typing import Any, SupportsIndex

import numpy as np

from paddle2trt_compiler.loader import archives, mapped
from paddle2trt_compiler.loader.mapped import Bytes
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.format.artifact import is_artifact

GRAPHS = (".json", ".pdmodel")
WEIGHTS = ".pdiparams"
CHECKPOINTS = (".pdparams", ".pdopt", ".pdema", ".pdstates")
BARE, BARE_WEIGHTS = ("__model__", "model"), ("__params__", "params")  # Paddle 1's file names
HIDDEN = (".", "__MACOSX")
USUAL_STEMS = ("inference", "model")
VAR_TYPES = {0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32"}
VAR_TYPES |= {6: "float64", 20: "uint8", 21: "int8", 22: "bfloat16"}
VAR_TYPES |= {23: "complex64", 24: "complex128"}
ALIGNMENT = 64  # of each tensor in memory


@dataclass(frozen=True)
class ModelFiles:
    graph: Path
    weights: Path  # one file, or a folder with a file for each; absent if there are no parameters
    config: Path | None
    unpacked: TemporaryDirectory[str] | None = (
        None  # holds the files of an archive while it is kept
    )

    @property
    def is_legacy(self) -> bool:
        return self.graph.suffix != ".json"


@dataclass(frozen=True)
class Snapshot:
    """The bytes of a model's files. `weights` are by file name, or under "" if in one file."""

    suffix: str
    graph: bytes
    weights: Mapping[str, Bytes]

    @property
    def is_legacy(self) -> bool:
        return self.suffix != ".json"

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Let the weights travel to another process without a copy."""
        wrap: Any = PickleBuffer if int(protocol) >= 5 else bytes
        return Snapshot, (self.suffix, self.graph, {k: wrap(v) for k, v in self.weights.items()})

    def write(self, folder: Path) -> tuple[Path, Path | None]:
        """Return the new graph's file, and the weights' if they are one."""
        combined = "" in self.weights
        graph = folder / (f"model{self.suffix}" if combined or self.suffix == ".json" else BARE[0])
        graph.write_bytes(self.graph)
        for name, data in self.weights.items():
            with (folder / (name or f"model{WEIGHTS}")).open("wb") as file:
                file.writelines(mapped.pieces(data))
        return graph, folder / f"model{WEIGHTS}" if combined else None


def locate(path: Path) -> ModelFiles:
    """Return the files of the model that a folder, an archive, a prefix or a file stands for."""
    try:
        if archives.is_archive(path):
            return _unpack(path)
        graph = _graph_for(path)
        if graph is None:
            raise _absent(path)
        weights = graph.with_suffix(WEIGHTS)
        if graph.name in BARE:
            beside = (graph.with_name(name) for name in BARE_WEIGHTS)
            weights = next(filter(Path.is_file, beside), graph.parent)
        configs = (graph.with_suffix(".yml"), graph.with_name("inference.yml"))
        return ModelFiles(graph, weights, next(filter(Path.is_file, configs), None))
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error


def _unpack(archive: Path) -> ModelFiles:
    folder = TemporaryDirectory()
    try:
        archives.unpack(archive, folder.name)
    except Error:
        folder.cleanup()
        read(archive)  # which tells of a file that only stands in for it
        raise
    try:
        return replace(locate(Path(folder.name)), unpacked=folder)
    except Error as error:
        raise Error(str(error).replace(folder.name, str(archive))) from error


def _graph_for(path: Path) -> Path | None:
    if path.is_dir():
        return _graph_in(path)
    if (path.suffix in GRAPHS or path.name in BARE) and path.is_file():
        return path
    if path.name in BARE_WEIGHTS and path.is_file():
        return _graph_in(path.parent)
    return _graph_at(path.with_suffix("") if path.suffix == WEIGHTS else path)


def _absent(path: Path) -> Error:
    if path.is_file() and is_artifact(path):
        return Error(
            f"{path} is compiled already, and is no Paddle model.\n"
            "paddle2trt.load runs it. To compile, give the Paddle model that it was made from."
        )
    nearby = path.iterdir() if path.is_dir() else [path, Path(f"{path}{CHECKPOINTS[0]}")]
    for file in sorted(nearby):
        if file.suffix in CHECKPOINTS and file.exists():
            return _checkpoint(file)
    return Error(
        f"there is no Paddle model at {path}.\n"
        "Give the folder, the archive, the prefix, or the .json or .pdmodel file of an exported "
        "model."
    )


def _graph_at(prefix: Path) -> Path | None:
    return next(filter(Path.is_file, (Path(f"{prefix}{suffix}") for suffix in GRAPHS)), None)


def _graph_in(folder: Path) -> Path | None:
    for stem in USUAL_STEMS:
        if graph := _graph_at(folder / stem):
            return graph
    files = sorted(file for file in folder.iterdir() if not file.name.startswith(HIDDEN))
    stems = {file.stem for file in files if file.suffix in (WEIGHTS, ".pdmodel")}
    stems = stems or {f.stem for f in files if f.suffix == ".json" and _looks_like_program(f)}
    if len(stems) > 1:
        raise Error(f"{folder} holds several models ({', '.join(sorted(stems))}). Name one's file.")
    if stems:
        return _graph_at(folder / stems.pop())
    if bare := [file for file in files if file.name in BARE and file.is_file()]:
        return bare[0]
    inside = [file for file in files if file.is_dir() and not file.is_symlink()]
    return _graph_in(inside[0]) if len(inside) == 1 else None


def _looks_like_program(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"base_code"' in file.read(256)


def _checkpoint(path: Path) -> Error:
    return Error(
        f"{path} is a training checkpoint, not an exported model.\n"
        "Export it first, with paddle.jit.save or the export script of its toolkit."
    )


def read(path: Path) -> bytes:
    """Return a model file's bytes, unless it only stands in for the real file."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    _refuse_stand_in(path, data)
    return data


def read_weights(path: Path) -> Bytes:
    """Like `read`. A large file is copied to the temporary folder instead, if that has room."""
    with contextlib.suppress(OSError):
        if path.stat().st_size >= mapped.MIN_BYTES:
            with path.open("rb") as file:
                _refuse_stand_in(path, file.peek())
                return mapped.copy_of(iter(partial(file.read, 1 << 20), b""))
    return read(path)


def _refuse_stand_in(path: Path, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise Error(f"{path} is a Git LFS pointer, not the file itself. Fetch it: git lfs pull")
    if start[:1] == b"\x80" and start[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):  # a pickle
        raise _checkpoint(path)


def read_weight_files(path: Path, names: Iterable[str]) -> dict[str, Bytes]:
    """Return the weights of a `Snapshot`, from a folder that has a file for each parameter."""
    names = sorted(set(names))
    present = {file.name for file in path.iterdir()}
    if missing := [name for name in names if name not in present]:
        raise Error(
            f'{path} has neither {BARE_WEIGHTS[0]} nor a file for the parameter "{missing[0]}".\n'
            "Put the model's weights there."
        )
    return {name: read_weights(path / name) for name in names}


def parse_weights(path: Path, files: Mapping[str, Bytes], names: Iterable[str]) -> dict[str, Array]:
    """Return the tensors by name. One file holds them in order of name, and without their names."""
    weights: dict[str, Array] = {}
    if not (names := sorted(set(names))):
        return weights
    if not files:
        raise Error(f"the model has {len(names)} parameters, but {path} is missing. Put it there.")
    for file, data in files.items():
        wanted = [file] if file else names
        weights |= zip(wanted, _tensors(path / file, data, len(wanted)), strict=True)
    return weights


def _tensors(path: Path, data: Bytes, count: int) -> list[Array]:
    """Return aligned copies. They share one block, which the system gets back when it is freed."""
    offset, tensors = 0, list[Array]()
    room = np.empty(len(data) + ALIGNMENT * count, "uint8")
    while offset < len(data):
        try:
            tensor, offset = _tensor(data, offset)
        except (struct.error, ValueError, KeyError, OverflowError) as error:
            raise Error(
                f"{path} is truncated or damaged after {len(tensors)} of {count} tensors.\n"
                "Download or export it again."
            ) from error
        if len(tensors) < count:
            room = room[-room.ctypes.data % ALIGNMENT :]
            copy, room = room[: tensor.nbytes], room[tensor.nbytes :]
            copy[:] = tensor.reshape(-1).view("uint8")
            tensor = copy.view(tensor.dtype).reshape(tensor.shape)
            mapped.release(data)
        tensors.append(tensor)
    if len(tensors) != count:
        raise Error(
            f"{path} holds {len(tensors)} tensors, but the model has {count} parameters: it "
            "is truncated, or belongs to another model.\nUse the weights exported with the model."
        )
    return tensors


def change_weights(data: Bytes, change: Callable[[Array], Array]) -> bytes:
    """Return a file of weights with `change` applied to each tensor."""
    codes, offset, file = {name: code for code, name in VAR_TYPES.items()}, 0, io.BytesIO()
    describe = pir.paddle().base.proto.framework_pb2.VarType.TensorDesc
    while offset < len(data):
        tensor, offset = _tensor(data, offset)
        tensor = change(tensor.copy())
        header = describe(data_type=codes[tensor.dtype.name], dims=tensor.shape).SerializeToString()
        file.writelines([struct.pack("<IQII", 0, 0, 0, len(header)), header, tensor.tobytes()])
    mapped.release(data)
    return file.getvalue()


def _tensor(data: Bytes, offset: int) -> tuple[Array, int]:
    """Return a view, which may not be aligned, and where the next tensor starts."""
    from google.protobuf.message import DecodeError

    _, levels = struct.unpack_from("<IQ", data, offset)
    offset += 12
    for _ in range(levels):  # level-of-detail tables, which weights do not use
        offset += 8 + struct.unpack_from("<Q", data, offset)[0]
    _, length = struct.unpack_from("<II", data, offset)
    offset += 8 + length
    header = pir.paddle().base.proto.framework_pb2.VarType.TensorDesc()
    try:
        header.ParseFromString(bytes(data[offset - length : offset]))
    except DecodeError as error:
        raise ValueError(error) from error
    if not header.HasField("data_type") or min(header.dims, default=0) < 0:
        raise ValueError("bad tensor header")
    dtype = np.dtype(VAR_TYPES[header.data_type])
    tensor = np.frombuffer(data, dtype, math.prod(header.dims), offset).reshape(tuple(header.dims))
    return tensor, offset + tensor.nbytes
