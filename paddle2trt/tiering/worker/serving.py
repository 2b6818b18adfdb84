"""Answering the application's messages, one at a time."""

from __future__ import annotations

import contextlib
import gc
import socket
import time
import traceback

from paddle2trt.tiering import log
from paddle2trt.tiering.pool.messages import (
    Built,
    Channel,
    DroppedError,
    Failure,
    Job,
    Retry,
    Start,
)
from paddle2trt.tiering.worker.building import build
from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.memory import release_freed_memory
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.fallback import pir


def serve(connection: socket.socket) -> None:
    channel = Channel(connection)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            channel.send(_answer(channel.receive()))
            _free_memory()


def _free_memory() -> None:
    """An idle worker should hold no model."""
    gc.collect()
    release_freed_memory()


def _answer(message: Start | Job) -> Built | Failure | None:
    start = time.monotonic()
    try:
        if isinstance(message, Job):
            return build(message)
        _start(message)
        return None
    except DroppedError as error:
        return Failure(str(error), error.retry, spares_worker=isinstance(message, Job))
    except Exception as error:  # it may have spoilt the CUDA context, so this worker is replaced
        traceback.print_exc()
        return Failure(log.explain(error), Retry.LESS_HEADROOM)
    finally:
        log.info(f"{type(message).__name__} took {time.monotonic() - start:.1f} s")


def _start(message: Start) -> None:
    try:
        backend = Backend.choose(message.trt_version, message.device, message.gpu)
    except Error as error:
        raise DroppedError(str(error)) from error
    built = backend.library
    if not (backend.reference or any(built.loads(x.module, x.release) for x in message.libraries)):
        raise DroppedError(
            f"the workers have {built}, and the application has "
            f"{' and '.join(map(str, message.libraries)) or 'no TensorRT'}, which cannot load "
            "their engines. Install the same version in both environments"
        )
    pir.paddle()
    with backend.builder():
        pass
