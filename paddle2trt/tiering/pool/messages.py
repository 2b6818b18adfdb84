"""What an application and its workers say to each other, and the socket that carries it."""

from __future__ import annotations

import enum
import io
import pickle
import socket
import struct
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from paddle2trt.tiering.engine_store import EngineStore
from paddle2trt.tiering.history import Sample, Signature
from paddle2trt_compiler.loader.model import LoadedModel
from paddle2trt_compiler.options import Options
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.format.model import Model
from paddle2trt_runtime.gpu.libraries import Library

SIZE = struct.Struct("<Q")
LARGE = 1 << 20  # buffers from this size on are sent as they are, and not copied into the pickle


@dataclass(frozen=True)
class Start:
    """Asks for a builder, ahead of the job that needs it."""

    trt_version: str | None
    device: str
    gpu: int
    libraries: list[Library]  # the application's, one of which has to load the engines


@dataclass(frozen=True)
class Job:
    source: LoadedModel
    options: Options
    plugins: bytes  # pickled apart, since the worker has to import their modules first
    level: int
    counts: dict[Signature, int]
    samples: tuple[Sample, ...]
    previous: Model | None  # the latest engine, without its steps
    backoff: int  # how much of the headroom to give up, after failures
    store: EngineStore
    recalibrates: bool = False  # an engine's guards have refused some of the samples
    paddle: str | None = None  # the application's version, if the worker is in another environment
    runs_pir: bool = True  # whether the application's flags let its Paddle run steps
    builders: int = 1  # how many builds may share the GPU, this one included
    is_hurried: bool = False  # so that a second opt and learned hot shapes wait for a later build


@dataclass(frozen=True)
class Built:
    """`model` is None if no range would serve more of the job's calls than the last one does."""

    model: Model | None
    path: Path | None
    declined: frozenset[Signature]  # calls that no range can cover
    notes: list[str]
    recalibrated: bool = False


class Retry(enum.Enum):
    """What may make the next attempt succeed."""

    TRANSIENT = enum.auto()
    LESS_HEADROOM = enum.auto()
    OTHER_CALLS = enum.auto()
    NOTHING = enum.auto()


@dataclass(frozen=True)
class Failure:
    reason: str
    retry: Retry = Retry.NOTHING
    spares_worker: bool = False


class DroppedError(Error):
    """A job has no engine to show, for a reason that a smaller range would not cure."""

    def __init__(self, reason: str, retry: Retry = Retry.NOTHING) -> None:
        super().__init__(reason)
        self.retry = retry


class _Pickler(pickle.Pickler):
    """Writes what another version of Python or NumPy can read.

    Their own pickles of paths and arrays name private modules, which differ between versions.
    """

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, PurePath):
            return _path, (str(item),)
        if isinstance(item, np.dtype):
            return _dtype, (item.name if item.kind == "V" else item.str,)
        if isinstance(item, np.ndarray | np.generic) and not item.dtype.hasobject:
            data = pickle.PickleBuffer(np.ascontiguousarray(item).reshape(-1).view("uint8").data)
            return _array, (data, item.dtype, item.shape, isinstance(item, np.generic))
        return NotImplemented


def _path(text: str) -> Path:
    return Path(text)


def _dtype(name: str) -> np.dtype[Any]:
    return np.dtype(name)


def _array(data: Any, dtype: np.dtype[Any], shape: tuple[int, ...], is_scalar: bool) -> Array:
    array = np.frombuffer(data, dtype).reshape(shape)
    return array[()] if is_scalar else array


class Channel:
    """Each part of a message takes one system call.

    Paddle holds the GIL while it runs, so a thread may wait for a whole call after each of them.
    """

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self.socket = connection

    def send(self, message: Any) -> None:
        large: list[memoryview] = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < LARGE:
                return True
            large.append(buffer.raw())
            return False

        _Pickler(body := io.BytesIO(), 5, buffer_callback=in_band).dump(message)
        head = pickle.dumps((body.getvalue(), [part.nbytes for part in large]), 5)
        for part in (memoryview(SIZE.pack(len(head)) + head), *large):
            self.socket.sendall(part, socket.MSG_NOSIGNAL)

    def receive(self) -> Any:
        (length,) = SIZE.unpack(self._read(SIZE.size))
        body, sizes = pickle.loads(self._read(length))
        return pickle.loads(body, buffers=[self._read(size) for size in sizes])

    def _read(self, size: int) -> memoryview:
        rest = buffer = np.empty(size, "uint8").data
        while rest.nbytes:
            if not (count := self.socket.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise EOFError
            rest = rest[count:]
        return buffer
