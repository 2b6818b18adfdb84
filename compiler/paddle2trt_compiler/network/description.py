"""A network as plain data, and the bytes that it is stored as.

The bytes are an npz archive of two uint8 arrays. "network" is JSON, in which tensors are numbered
and enum members go by TensorRT's names. "weights" is every weight array end to end, and an
attribute refers to one as {"dtype", "offset", "count"}.
"""

import io
import json
import struct
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from paddle2trt_runtime.dtypes import BFLOAT16, Array
from paddle2trt_runtime.errors import Error

FORMAT = 1
ALIGNMENT = 16
NAME_LENGTHS = struct.Struct("<26xHH")  # a zip member's header, which ends with two lengths
ZIP64_BYTES = 20  # that such a header gains for large sizes

DTYPES: dict[str, np.dtype[Any]] = {
    "FLOAT": np.dtype(np.float32),
    "HALF": np.dtype(np.float16),
    "BF16": BFLOAT16,
    "INT8": np.dtype(np.int8),
    "UINT8": np.dtype(np.uint8),
    "INT32": np.dtype(np.int32),
    "INT64": np.dtype(np.int64),
    "BOOL": np.dtype(np.bool_),
}
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

# The input slots that, once set, take the place of an attribute.
DYNAMIC: dict[str, dict[int, str]] = {
    "CONVOLUTION": {1: "kernel", 2: "bias"},
    "DECONVOLUTION": {1: "kernel", 2: "bias"},
    "FILL": {0: "shape", 1: "alpha", 2: "beta"},
    "RESIZE": {1: "shape"},
    "SHUFFLE": {1: "reshape_dims"},
    "SLICE": {1: "start", 2: "shape", 3: "stride", 5: "axes"},
    "TOPK": {1: "k"},
}


@dataclass(frozen=True, eq=False, slots=True)
class NetworkTensor:
    """`shape` is the build-time one: -1 for a dynamic axis, None where TensorRT gave no rank."""

    name: str
    dtype: str
    shape: tuple[int, ...] | None


@dataclass(frozen=True, eq=False, slots=True)
class Layer:
    """`inputs` has None in unset slots. `region` numbers a boundary layer's loop or conditional."""

    name: str
    type: str
    inputs: tuple[NetworkTensor | None, ...]
    outputs: tuple[NetworkTensor, ...]
    attrs: dict[str, Any]
    region: int | None = None

    @property
    def operands(self) -> list[NetworkTensor]:
        """The inputs that are set."""
        return [tensor for tensor in self.inputs if tensor is not None]

    def input(self, slot: int) -> NetworkTensor | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

    def error(self, reason: object) -> Error:
        return Error(f'layer "{self.name}" ({self.type}): {reason}')


@dataclass(frozen=True)
class Network:
    layers: list[Layer]
    inputs: list[NetworkTensor]
    outputs: list[NetworkTensor]


def encode(network: Network) -> bytes:
    numbers: dict[NetworkTensor, int] = {}
    weights, size = list[Array](), 0

    def number(tensor: NetworkTensor | None) -> int | None:
        return None if tensor is None else numbers.setdefault(tensor, len(numbers))

    def store(array: Array) -> dict[str, Any]:
        nonlocal size
        padding = np.zeros(-size % ALIGNMENT, np.uint8)
        weights.extend((padding, np.ascontiguousarray(array).reshape(-1).view(np.uint8)))
        offset, size = size + padding.size, size + padding.size + array.nbytes
        return {"dtype": _DTYPE_NAMES[array.dtype], "offset": offset, "count": array.size}

    document = {
        "format": FORMAT,
        "inputs": {tensor.name: number(tensor) for tensor in network.inputs},
        "outputs": {tensor.name: number(tensor) for tensor in network.outputs},
        "layers": [
            {
                "name": layer.name,
                "type": layer.type,
                "inputs": [number(tensor) for tensor in layer.inputs],
                "outputs": [number(tensor) for tensor in layer.outputs],
                "attrs": layer.attrs,
                "region": layer.region,
            }
            for layer in network.layers
        ],
        "tensors": [{"name": t.name, "dtype": t.dtype, "shape": t.shape} for t in numbers],
    }
    text = json.dumps(document, default=store, separators=(",", ":")).encode()
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        # The weights come first, where the padding of their header aligns them.
        _write(archive, "weights", weights)
        _write(archive, "network", [np.frombuffer(text, np.uint8)])
    return file.getvalue()


def _write(archive: zipfile.ZipFile, name: str, parts: list[Array]) -> None:
    """Add one array, as `np.savez` would if the parts were joined."""
    header = {"descr": "|u1", "fortran_order": False, "shape": (sum(map(len, parts)),)}
    entry = zipfile.ZipInfo(f"{name}.npy")
    length = -(NAME_LENGTHS.size + len(entry.filename) + ZIP64_BYTES + 4) % ALIGNMENT
    entry.extra = struct.pack(f"<HH{length}x", 0xD935, length)  # the usual field for padding
    with archive.open(entry, "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, header)
        member.writelines(part.data for part in parts)


def _array(description: bytes, archive: zipfile.ZipFile, name: str) -> Array:
    """Return an array that shares the description's memory, unless it is not aligned there."""
    entry = archive.getinfo(f"{name}.npy")
    with archive.open(entry) as member:
        np.lib.format.read_magic(member)
        (count,), *_ = np.lib.format.read_array_header_1_0(member)
        start = entry.header_offset + NAME_LENGTHS.size + member.tell()
    start += sum(NAME_LENGTHS.unpack_from(description, entry.header_offset))
    data = np.frombuffer(description, np.uint8, count, start)
    return data.copy() if data.ctypes.data % ALIGNMENT else data


def decode(description: bytes) -> Network:
    try:
        with zipfile.ZipFile(io.BytesIO(description)) as archive:
            text, weights = (_array(description, archive, key) for key in ("network", "weights"))
        document = json.loads(text.tobytes())
        if document["format"] != FORMAT:
            raise Error(
                f"the network description has format {document['format']}, and this paddle2trt "
                f"reads format {FORMAT}. Compile the model again."
            )
        weights.flags.writeable = False
        return _network(document, weights)
    except (ValueError, LookupError, TypeError, OSError, EOFError, zipfile.BadZipFile) as cause:
        raise Error("the network description is damaged. Compile the model again.") from cause


def _network(document: dict[str, Any], weights: Array) -> Network:
    def attribute(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        dtype, start = DTYPES[value["dtype"]], value["offset"]
        return weights[start : start + value["count"] * dtype.itemsize].view(dtype)

    tensors = [
        NetworkTensor(t["name"], t["dtype"], None if t["shape"] is None else tuple(t["shape"]))
        for t in document["tensors"]
    ]
    layers = [
        Layer(
            entry["name"],
            entry["type"],
            tuple(None if number is None else tensors[number] for number in entry["inputs"]),
            tuple(tensors[number] for number in entry["outputs"]),
            {name: attribute(value) for name, value in entry["attrs"].items()},
            entry["region"],
        )
        for entry in document["layers"]
    ]
    inputs, outputs = ([tensors[n] for n in document[k].values()] for k in ("inputs", "outputs"))
    return Network(layers, inputs, outputs)
