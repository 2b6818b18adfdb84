"""A worker process, as the application sees it: through its channel, and through its supervisor."""

from __future__ import annotations

import _socket
import contextlib
import json
import signal
import struct
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

from paddle2trt.tiering import log
from paddle2trt.tiering.installation import Installation, environment
from paddle2trt.tiering.pool.forkserver import SERVER
from paddle2trt.tiering.pool.messages import Channel
from paddle2trt.tiering.pool.sockets import TIMEOUT_SECONDS, Socket, socket_pair
from paddle2trt_runtime import threads
from paddle2trt_runtime.errors import Error

BOOT = "import sys; sys.path[:] = sys.argv[2:]; from paddle2trt.tiering.worker import main; main()"
DEFAULTS = {"GLOG_minloglevel": "2", "CUDA_MODULE_LOADING": "LAZY"}
NUMBER = struct.Struct("i")  # as the supervisor sends it
POLL_SECONDS = 0.2
STALL_SECONDS = 30  # a worker that uses no processor time for this long hangs

_select = threads.unpatched("select")


class WorkerError(Error):
    """The worker has died or hangs."""


class CancelledError(Exception):
    """The worker's job has made way for something else."""


class Worker:
    def __init__(self, installation: Installation) -> None:
        self.code = installation.digest
        self.is_awaited = False
        self._ending: str | None = None
        request = {
            "command": [installation.python, "-c", BOOT],
            "path": installation.path,
            "environment": DEFAULTS | environment(installation.path, installation.is_foreign),
            "temporary": tempfile.gettempdir(),
        }
        SERVER.acquire()
        try:
            try:
                self._start(request, anew=False)
            except (OSError, EOFError):  # the server was killed, or this process has a new owner
                self._start(request, anew=True)
        except (OSError, EOFError) as error:
            SERVER.release()
            cause = error if isinstance(error, OSError) else "its fork server has failed"
            raise WorkerError(_with_advice(f"no worker can be started: {cause}")) from error
        log.info(f"started worker {self.pid}")

    def _start(self, request: dict[str, Any], anew: bool) -> None:
        with contextlib.ExitStack() as on_failure:
            with contextlib.ExitStack() as sent:
                ends = []
                for _ in range(2):
                    ends.append(pair := socket_pair())
                    on_failure.callback(pair[0].close)
                    sent.callback(pair[1].close)
                output = sent.enter_context(log.open_log())
                theirs = [end.fileno() for _, end in ends]
                SERVER.request([*theirs, output] if output else theirs, anew)
            self._control, self._data = (end for end, _ in ends)
            self._control.sendall(f"{json.dumps(request)}\n".encode(), _socket.MSG_NOSIGNAL)
            self.pid = self._hear()
            self._channel = Channel(cast(Any, self._data))
            on_failure.pop_all()

    def _hear(self) -> int:
        self._control.check()
        if len(data := self._control.recv(NUMBER.size, _socket.MSG_WAITALL)) < NUMBER.size:
            raise EOFError
        return NUMBER.unpack(data)[0]

    def _ended(self, seconds: float) -> str | None:
        """Say how the worker has ended, if it does so in that time."""
        try:
            if self._ending is None and _is_readable(self._control, seconds):
                code = self._hear()
                named = f"on a signal ({signal.strsignal(-code)})" if code < 0 else None
                self._ending = named or f"with status {code}"
        except EOFError:
            self._ending = "with its supervisor"
        except OSError as error:
            self._ending = f"since {error.strerror}"
        return self._ending

    def is_alive(self) -> bool:
        return not self._ended(0)

    def send(self, message: Any) -> None:
        with self._talking():
            self._data.check()
            self._channel.send(message)

    def reply(self, seconds: float, cancelled: Callable[[], bool]) -> Any:
        with self._talking():
            self.is_awaited = True
            try:
                self._await_reply(seconds, cancelled)
            finally:
                self.is_awaited = False
            self._data.check()
            return self._channel.receive()

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError) as error:
            how = self._ended(10)
            reason = _with_advice(f"the worker ended {how}") if how else "the worker hangs"
            raise WorkerError(reason) from error

    def _await_reply(self, seconds: float, cancelled: Callable[[], bool]) -> None:
        # Polls are counted, since the clock also runs while the whole application is suspended.
        polls, progressed, ticks = 0, 0, self._ticks()
        while not _is_readable(self._data, POLL_SECONDS):
            polls, before, ticks = polls + 1, ticks, self._ticks()
            progressed = polls if ticks is None or ticks != before else progressed
            if cancelled():
                raise CancelledError
            if polls * POLL_SECONDS > seconds:
                raise WorkerError(f"the worker did not finish in {seconds:.0f} s")
            if (polls - progressed) * POLL_SECONDS > STALL_SECONDS:
                raise WorkerError("the worker hangs")

    def _ticks(self) -> int | None:
        """Return the processor time that the worker has used, unless the kernel counts none."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        ticks = int(fields[11]) + int(fields[12])
        return ticks if ticks or fields[0] == "T" else None

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._control.check()
            self._control.shutdown(_socket.SHUT_WR)

    def stop(self) -> None:
        self.kill()
        self._ended(TIMEOUT_SECONDS)
        self._control.close()
        self._data.close()
        SERVER.release()
        log.info(f"stopped worker {self.pid}")


def _is_readable(connection: Socket, seconds: float) -> bool:
    connection.check()
    poll = _select.poll()
    poll.register(connection, _select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def _with_advice(reason: str) -> str:
    return f"{reason}. {log.LOG_VARIABLE}=FILE keeps its output"
