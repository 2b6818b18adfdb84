"""The saved file. docs/saved-files.md specifies it; every released format must stay readable."""

from __future__ import annotations

import contextlib
import hashlib
import json
import struct
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.files import Access, Kind, write_atomically
from paddle2trt_runtime.format.guards import Floor, Guard
from paddle2trt_runtime.format.model import Blob, EngineStep, Loop, LoopExits, Model, PaddleStep
from paddle2trt_runtime.format.tensor_specs import TensorSpec

MAGIC = b"P2TRT\r\n\x1a"
SUFFIX = ".p2trt"
KIND = Kind("a saved paddle2trt model", (SUFFIX,), (MAGIC,))
FORMAT = 3  # the newest; a model is written in the oldest format that holds it
GUARDS = {"guards": Guard, "floors": Floor}  # the keys of an engine that format 3 added
PREAMBLE = struct.Struct("<8sIQ32s")  # magic, format, the header's length, and its SHA-256


def write(model: Model, path: Path, access: Access | None = None) -> None:
    blobs: list[Blob] = []

    def blob(data: Blob) -> int:
        blobs.append(data)
        return len(blobs) - 1

    def arrays(named: dict[str, Array]) -> dict[str, Any]:
        return {
            name: {"dtype": data.dtype.name, "shape": data.shape, "blob": blob(data.tobytes())}
            for name, data in named.items()
        }

    def step(part: EngineStep | PaddleStep) -> dict[str, Any]:
        if isinstance(part, PaddleStep):
            return vars(part) | {"kind": "paddle", "weights": arrays(part.weights)}
        ports = {key: list(map(asdict, getattr(part, key))) for key in ("inputs", "outputs")}
        saved = vars(part) | ports | {"kind": "engine", "blob": blob(part.blob)}
        del saved["loop"], saved["guards"], saved["floors"]
        guards = {key: list(map(asdict, getattr(part, key))) for key in GUARDS}
        saved |= {key: items for key, items in guards.items() if items}
        return saved | {"loop": asdict(part.loop)} if part.loop else saved

    header = vars(model) | {
        "inputs": list(map(asdict, model.inputs)),
        "constants": arrays(model.constants),
        "steps": list(map(step, model.steps)),
    }
    header["blobs"] = [{"size": len(b), "sha256": hashlib.sha256(b).hexdigest()} for b in blobs]
    text = json.dumps(header, separators=(",", ":")).encode()
    keys = {key for saved in header["steps"] for key in saved}
    version = 3 if keys & GUARDS.keys() else 2 if "loop" in keys else 1
    preamble = PREAMBLE.pack(MAGIC, version, len(text), hashlib.sha256(text).digest())
    write_atomically(path, [preamble, text, *blobs], access)


def needs(model: Model) -> str:
    """Return, in words, what the model runs on."""
    built_with = model.built_with
    if model.device == "reference":
        found = "the reference device"
    elif capability := built_with["capability"]:
        found = f"{built_with['title']} and a GPU of compute capability {capability}"
    else:
        found = f"{built_with['title']} and an Ampere or later GPU"
    on_paddle = any(isinstance(step, PaddleStep) for step in model.steps)
    kernels = (need["distribution"] or need["kernel"][0] for need in built_with.get("kernels", ()))
    besides = [*["Paddle"] * on_paddle, *dict.fromkeys(kernels)]
    return f"{found}, with {' and '.join(besides)}" if besides else found


def is_artifact(path: Path) -> bool:
    """Say whether `path` starts like a saved file, or else is named like one."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        if file.read(len(MAGIC)) == MAGIC:
            return True
    return path.suffix == SUFFIX and not path.is_dir()


def read(path: Path) -> Model:
    try:
        data = memoryview(path.read_bytes())
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    offset = 0

    def take(size: int, digest: str | None = None) -> memoryview:
        nonlocal offset
        part, offset = data[offset : offset + size], offset + size
        if len(part) < size:
            raise Error(f"{path} is truncated at {len(data):,} bytes. Copy or compile it again.")
        if digest is not None and hashlib.sha256(part).hexdigest() != digest:
            raise Error(f"{path} is corrupt: a checksum is wrong. Copy or compile it again.")
        return part

    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise Error(
            f"{path} is not a compiled paddle2trt model.\n"
            "Make one with compiled.save(...) or `paddle2trt compile MODEL -o FILE`."
        )
    _, version, length, digest = PREAMBLE.unpack(take(PREAMBLE.size))
    if not 1 <= version <= FORMAT:
        raise Error(
            f"{path} has format {version}, and this paddle2trt reads up to format {FORMAT}.\n"
            "Upgrade paddle2trt, or compile the model again."
        )
    header = json.loads(bytes(take(length, digest.hex())))
    blobs = [take(entry["size"], entry["sha256"]) for entry in header.pop("blobs")]

    def arrays(saved: dict[str, Any]) -> dict[str, Array]:
        return {
            name: np.frombuffer(blobs[item["blob"]], item["dtype"]).reshape(item["shape"]).copy()
            for name, item in saved.items()
        }

    def step(saved: dict[str, Any]) -> EngineStep | PaddleStep:
        if saved.pop("kind") == "paddle":
            saved["weights"] = arrays(saved["weights"])
            return PaddleStep(**saved)
        saved |= {key: list(map(TensorSpec.from_json, saved[key])) for key in ("inputs", "outputs")}
        saved["blob"] = blobs[saved["blob"]]
        saved |= {key: [kind(**one) for one in saved.get(key, ())] for key, kind in GUARDS.items()}
        if loop := saved.get("loop"):
            exits = {key: LoopExits(**loop[key]) for key in ("first", "later")}
            saved["loop"] = Loop(**loop | exits)
        return EngineStep(**saved)

    header["inputs"] = list(map(TensorSpec.from_json, header["inputs"]))
    header["constants"] = arrays(header["constants"])
    header["steps"] = list(map(step, header["steps"]))
    return Model(**header)
