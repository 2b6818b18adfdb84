"""A log of the writes into tensors that Paddle's `inplace_version` does not count.

Paddle counts in-place ops, also through views. It does not count `set_value`, `copy_`, optimizer
steps, initializers or the running statistics of batch normalization, so those are wrapped.
Nor does it count writes through an alias, such as a DLPack capsule, so making one is logged too.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections import deque
from collections.abc import Callable
from typing import Any

from paddle2trt_runtime.fallback import pir

Span = tuple[int, int]  # the first address, and the one after the last
EVERYWHERE: Span = (0, 1 << 64)
LENGTH = 8192
OPTIMIZERS = (
    "adadelta adagrad adam adamax adamw asgd lamb lars_momentum merged_adam merged_momentum "
    "momentum nadam radam rmsprop rprop sgd"
)
# Each writes into its first argument.
OPS = ("assign_value_", "full_", *(f"{name}_" for name in OPTIMIZERS.split()))
TENSOR_METHODS = ("copy_", "set_tensor")
ELEMENTS = ("float", "double", "complex64", "complex128")
DENSE_METHODS = ("set", "_copy_from", *(f"_set_{kind}_element" for kind in ELEMENTS))
LOADERS = ("load_combine_func",)  # of a file, names and tensors
BATCH_NORMS = ("batch_norm", "batch_norm_", "sync_batch_norm_")
# Each makes an alias of its first argument, or of its second.
ALIASING_OPS, ADOPTING_OPS = ("share_data", "share_data_"), ("set_",)
ALIASING_TENSOR_METHODS = ("_share_buffer_to", "_unsafe_share_buffer_to")
ALIASING_DENSE_METHODS = ("_to_dlpack", "_to_dlpack_versioned", "_slice")
ADOPTING_DENSE_METHODS = ("_share_data_with", "_share_data_nocheck_with")
BLOCK_BYTES = 256  # raw pointers are remembered by block, which bounds their number

# An entry is known by its identity, so that appending to the log needs no lock.
_log: deque[list[Span]] = deque([[]], LENGTH)
_pointed_to: set[Span] = set()


def latest() -> object:
    return _log[-1]


def since(entry: object) -> list[Span]:
    """Return what has been written after `entry`, which `latest` gave."""
    spans: list[Span] = []
    for later in reversed(_log.copy()):
        if later is entry:
            return spans
        spans += later
    return [EVERYWHERE]


def note(*spans: Span) -> None:
    _log.append(list(spans))


def pointed_to() -> list[Span]:
    """Return where the application has had raw pointers to. It may write there at any time."""
    return list(_pointed_to)


@functools.cache
def address_reader(kind: type) -> Callable[[Any], int]:
    """Return the method that gives the address of such a tensor, without logging that."""
    return inspect.unwrap(getattr(kind, "data_ptr", None) or kind._ptr)  # type: ignore[attr-defined]


def span_of(tensor: Any) -> Span:
    """It takes an eager tensor, or the `DenseTensor` of one or of a scope."""
    if not tensor._is_initialized():
        return 0, 0
    native, address = pir.native(), address_reader(tensor.__class__)
    if isinstance(tensor, native.DenseTensor):
        start, size = address(tensor), native.size_of_dtype(tensor._dtype())
        return start, start + math.prod(tensor.shape()) * size
    if not tensor.is_dense():
        return 0, 0
    start, steps = address(tensor), zip(tensor.shape, tensor.strides, strict=True)
    last = sum((size - 1) * stride for size, stride in steps)
    return start, start + (last + 1) * tensor.element_size()


@functools.cache
def start() -> None:
    """Wrap Paddle's functions, for the rest of the process."""
    paddle, native = pir.paddle(), pir.native()
    for owner, names, written in (
        (paddle._C_ops, OPS + ALIASING_OPS, _first),
        (paddle._C_ops, ADOPTING_OPS, _second),
        (paddle._C_ops, BATCH_NORMS, _statistics),
        (native.eager.Tensor, TENSOR_METHODS + ALIASING_TENSOR_METHODS, _first),
        (native.eager.Tensor, ("data_ptr",), _pointer),
        (native.DenseTensor, DENSE_METHODS + ALIASING_DENSE_METHODS, _first),
        (native.DenseTensor, ADOPTING_DENSE_METHODS, _second),
        (native.DenseTensor, ("__array__",), _viewed),
        (native.DenseTensor, ("_ptr", "_share_cuda"), _pointer),
        (paddle.base.core, LOADERS, lambda args, _: args[2]),
    ):
        for name in names:
            if hasattr(owner, name):
                setattr(owner, name, _logging(getattr(owner, name), written))


def _first(args: tuple[Any, ...], result: Any) -> Any:
    return args[0] if args and isinstance(args[0], list) else args[:1]


def _second(args: tuple[Any, ...], result: Any) -> Any:
    return args[1:2]


def _viewed(args: tuple[Any, ...], array: Any) -> Any:
    """Whether NumPy gets a copy depends on the release of Paddle."""
    return args[:1] if array.size and array.ctypes.data == span_of(args[0])[0] else ()


def _pointer(args: tuple[Any, ...], result: Any) -> Any:
    start = span_of(args[0])[0] // BLOCK_BYTES * BLOCK_BYTES
    if (block := (start, start + BLOCK_BYTES)) not in _pointed_to:
        _pointed_to.add(block)
        note(block)
    return ()


def _statistics(args: tuple[Any, ...], result: Any) -> Any:
    """The arguments begin with x, mean, variance, scale, bias and is_test."""
    return () if args[5:] and args[5] is True else args[1:3]


def _logging(function: Any, written: Callable[..., Any]) -> Callable[..., Any]:
    kinds = pir.native().eager.Tensor, pir.native().DenseTensor

    @functools.wraps(function)
    def logged(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        try:
            spans = [span_of(one) for one in written(args, result) if isinstance(one, kinds)]
        except Exception:  # a kind of tensor whose extent cannot be read
            spans = [EVERYWHERE]
        if spans:
            note(*spans)
        return result

    return pir.paddle().jit.not_to_static(logged)
