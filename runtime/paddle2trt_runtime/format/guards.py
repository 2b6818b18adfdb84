"""What an engine's inputs and results must satisfy in each call, for its outputs to be right."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Float16OverflowError, GuardError, OutOfRangeError

WATCHED = "paddle2trt_watched_"  # starts the name of an engine's output that only a guard reads
FP16_MAX, FP32_MAX = 65504.0, float(np.finfo("float32").max)
NAN, FP16, INT8 = "nan", "fp16", "int8"  # what a guard is against


@dataclass(frozen=True)
class Guard:
    """It fails on NaN, and on a magnitude above `limit` if there is one.

    With `finite_only`, NaN and infinities pass: the model then computes with them as Paddle does.
    """

    port: str
    against: str
    subject: str  # what the error calls the tensor
    limit: float | None = None
    finite_only: bool = False
    is_input: bool = False
    step: int = 1  # between the elements that it reads

    def check(self, data: Array) -> None:
        sizes = np.abs(data.reshape(-1)[:: self.step].astype("float32", copy=False))
        failing = np.isnan(sizes) if self.limit is None else ~(sizes <= self.limit)
        if self.finite_only:
            failing &= np.isfinite(sizes)
        if failing.any():
            raise self.error(bool(np.isfinite(sizes[failing]).all()))

    def error(self, finite: bool) -> GuardError:
        """Return the error for a failing value. It does not quote that, since reports keep it."""
        if self.against == NAN or (self.is_input and not finite):
            return GuardError(
                f"{self.subject} holds NaN{' or an infinity' * (self.limit is not None)}, which "
                "TensorRT's kernels would lose, or spread otherwise than Paddle's.\n"
                "Give inputs that keep it finite, for example with np.nan_to_num."
            )
        if self.against == INT8:
            return OutOfRangeError(
                f"{self.subject} exceeds {self.limit:g}, the reach of its INT8 calibration.\n"
                "Compile the model with such inputs among its calibration samples."
            )
        cause = f"exceeds {self.limit:g}, and so may overflow" if self.is_input else "overflows"
        return Float16OverflowError(
            f"{self.subject} {cause} fp16, whose limit is 65,504"
            f"{'' if finite else ', or holds NaN or an infinity for another reason'}.\n"
            'Compile the model with such inputs in calibration=[...], or with precision="fp32".'
        )


@dataclass(frozen=True)
class Floor:
    """It fails on a row of a model's input whose largest magnitude is above 0 and below `least`."""

    port: str
    least: float
    axes: int  # the leading ones, which number the rows. With none, the whole input is one row

    def check(self, data: Array) -> None:
        if not data.size:
            return
        rows = data.reshape(math.prod(data.shape[: self.axes]), -1)
        peaks = np.abs(rows[np.abs(rows[:, 0]) < self.least]).max(1)
        if ((peaks > 0) & (peaks < self.least)).any():
            raise OutOfRangeError(
                f'{"a row of " * bool(self.axes)}input "{self.port}" is wholly below '
                f"{self.least:.2g}, where fp16 underflows and this model's results would change.\n"
                'Compile the model with such inputs in calibration=[...], or with precision="fp32".'
            )
