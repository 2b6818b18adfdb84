"""A real Triton server on the loopback address, and clients that cost next to nothing."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from paddle2trt_runtime.dtypes import Array

HOST = "127.0.0.1"
START_SECONDS = 120
WHERE = "import sys, sysconfig; print(sysconfig.get_path('purelib')); print(sys.base_prefix)"


@contextlib.contextmanager
def running(environment: Path, repository: Path, log: Path, *flags: str) -> Iterator[int]:
    """Yield the HTTP port of the server of nvidia-pytriton, which `environment` has."""
    where = subprocess.check_output([environment / "bin/python", "-c", WHERE], text=True)
    site, python = where.splitlines()
    home = Path(site, "pytriton/tritonserver")
    stub = home / "python_backend_stubs" / Path(site).parent.name.removeprefix("python")
    if not (home / "backends/python/triton_python_backend_stub").exists():
        shutil.copy(stub / "triton_python_backend_stub", home / "backends/python")
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        port = probe.getsockname()[1]
    command = [home / "bin/tritonserver", f"--model-repository={repository}", *flags]
    command += [f"--backend-directory={home / 'backends'}", "--disable-auto-complete-config"]
    command += [f"--http-address={HOST}", f"--http-port={port}"]
    command += ["--allow-grpc=false", "--allow-metrics=false"]
    paths = [f"{python}/lib", f"{site}/nvidia_pytriton.libs"]
    own = {
        "PATH": f"{environment}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": ":".join(filter(None, [*paths, os.environ.get("LD_LIBRARY_PATH")])),
    }
    with log.open("w") as file:
        process = subprocess.Popen(command, env=os.environ | own, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _is_ready(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Triton does not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield port
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(60)
        process.kill()


def _is_ready(port: int) -> bool:
    connection = http.client.HTTPConnection(HOST, port, timeout=5)
    with contextlib.suppress(OSError), contextlib.closing(connection):
        connection.request("GET", "/v2/health/ready")
        return connection.getresponse().status == http.client.OK
    return False


def send(port: int, model: str, x: Array, clients: int, requests: int) -> Array:
    """Have each client send its share of requests in turn. Return one answer's floats.

    The message is made once. Triton's own client makes each anew, and is slower than the server.
    """
    port_of_x = {"name": "x", "shape": x.shape, "datatype": "FP32"}
    inputs = [port_of_x | {"parameters": {"binary_data_size": x.nbytes}}]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
    message = (
        f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: {HOST}\r\n"
        f"Inference-Header-Content-Length: {len(head)}\r\n"
        f"Content-Length: {len(head) + x.nbytes}\r\n\r\n{head}"
    ).encode() + x.tobytes()

    def client(_: int) -> Array:
        with socket.create_connection((HOST, port), 60) as line, line.makefile("rb") as answers:
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for _ in range(requests // clients):
                line.sendall(message)
                status = answers.readline()
                fields = dict(one.lower().split(b":", 1) for one in iter(answers.readline, b"\r\n"))
                body = answers.read(int(fields[b"content-length"]))
                if b" 200 " not in status:
                    raise RuntimeError(f"Triton answers {body!r}")
        return np.frombuffer(body[int(fields[b"inference-header-content-length"]) :], "float32")

    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(client, range(clients)))[-1]
