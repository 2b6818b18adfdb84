"""A compiled model as plain data: all that is saved, and all that running needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.format.guards import WATCHED, Floor, Guard
from paddle2trt_runtime.format.tensor_specs import TensorSpec

STATUS = "paddle2trt_status"  # an engine's extra output: 0, or the number of the check that failed
Blob = bytes | memoryview


@dataclass
class LoopExits:
    """Outputs of an engine. `choice` picks a list: the first continues a loop, the rest exit it."""

    choice: str
    tensors: list[list[str]]


@dataclass
class Loop:
    """What the runtime needs to call an engine once for each iteration."""

    first: LoopExits  # from an earlier step
    later: LoopExits  # from each iteration
    state: list[str]  # an iteration's inputs: its number from 0, then the loop-carried tensors
    results: list[str]  # what later steps call the tensors that it exits with
    limit: int  # of iterations
    overrun: str  # the error for a run that needs more


@dataclass
class EngineStep:
    """A serialized engine or, for the reference device, a description of its network."""

    blob: Blob
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    held: dict[str, str]  # each port's dtype inside the engine
    checks: list[str]
    loop: Loop | None = None
    guards: list[Guard] = field(default_factory=list)
    floors: list[Floor] = field(default_factory=list)

    @property
    def results(self) -> list[TensorSpec]:
        """The outputs that later steps, or the user, may read."""
        return [p for p in self.outputs if p.name != STATUS and not p.name.startswith(WATCHED)]

    def check_inner(self, arrays: Mapping[str, Any]) -> None:
        """Check the inputs that come from other steps. The user's have been checked already."""
        for port in self.inputs:
            if port.inner:
                port.check(arrays[port.name].dtype, arrays[port.name].shape)
                port.check_values(arrays[port.name])

    def raise_for(self, status: int) -> None:
        if status:
            raise Error(f"the engine cannot give a right result: {self.checks[status - 1]}")


@dataclass
class PaddleStep:
    """Ops that are left to Paddle, as a PIR program."""

    program: dict[str, Any]
    weights: dict[str, Array]
    inputs: list[str]
    outputs: list[str]


@dataclass
class Model:
    device: str  # "cuda" or "reference"
    built_with: dict[str, Any]  # the TensorRT, and the GPU if the engines are tied to one
    inputs: list[TensorSpec]
    outputs: list[str]  # in fetch order; each names an input, a constant or a step's output
    output_names: list[str]
    constants: dict[str, Array]
    steps: list[EngineStep | PaddleStep]
    report: dict[str, Any]
