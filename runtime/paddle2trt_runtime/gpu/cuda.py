"""The CUDA driver: GPUs, their contexts, and memory."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from paddle2trt_runtime import forks, threads
from paddle2trt_runtime.dtypes import Array, DType
from paddle2trt_runtime.errors import Error, require_linux
from paddle2trt_runtime.gpu.pinned_pool import PinnedPool
from paddle2trt_runtime.install_hints import DOCTOR

TURING = "7.5"  # TensorRT-RTX's portable engines leave out GPUs of this compute capability
AMPERE = 8.0  # the compute capability that brought TF32, bfloat16 and portable engines
MAX_DEFERRED = 1 << 20  # bytes of a dropped result that may wait to be freed
MAX_IDLE = 1 << 28  # bytes of unused device memory that a memory pool keeps
NO_MEMORY = (
    "The GPU is out of memory. close() the models that you are done with, or stop other programs "
    'on it. Or compile with a smaller max in shapes, with precision="fp16", or with a limit such '
    "as workspace_mb=1024."
)
_started: list[int] = []  # first, the depth of forks at which CUDA was started


@cache
def driver() -> Any:
    from cuda.bindings import driver

    return driver


def ok(result: tuple[Any, ...]) -> Any:
    """Return the value of a driver call, or raise its error."""
    if result[0]:
        advice = f".\n{NO_MEMORY}" if result[0].name == "CUDA_ERROR_OUT_OF_MEMORY" else ""
        raise Error(f"a CUDA call failed with {result[0].name}{advice}")
    return result[1] if len(result) > 1 else None


def device_count() -> int:
    """Return the number of usable GPUs."""
    try:
        ok(driver().cuInit(0))
        _started.append(forks.depth)
        return ok(driver().cuDeviceGetCount())
    except (Error, RuntimeError, OSError):  # no driver, or a driver with no device
        return 0


def is_turing(index: int) -> bool:
    """Say whether there is a GPU `index`, and it needs TensorRT-RTX engines of its own."""
    return index in range(device_count()) and _capability(ok(driver().cuDeviceGet(index))) == TURING


def is_before_ampere(gpu: Gpu) -> bool:
    return float(gpu.capability) < AMPERE


def _attribute(device: Any, name: str) -> int:
    kind = getattr(driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return ok(driver().cuDeviceGetAttribute(kind, device))


def _capability(device: Any) -> str:
    major, minor = (_attribute(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    return f"{major}.{minor}"


def _refused_after_fork() -> bool:
    """The driver answers so where another library started it in the parent."""
    try:
        return driver().cuInit(0)[0].name == "CUDA_ERROR_NOT_INITIALIZED"
    except (RuntimeError, OSError):
        return False


def check_process() -> None:
    """Refuse to go on in a forked child of the process that started CUDA."""
    if _started and _started[0] != forks.depth:
        raise forks.refusal("CUDA was started")


def get_gpu(index: int) -> Gpu:
    check_process()
    return _gpu(index)


@cache
def _gpu(index: int) -> Gpu:
    require_linux()
    count = device_count()
    if not count and forks.depth and _refused_after_fork():
        raise forks.refusal("CUDA was started")
    if not count:
        raise Error(
            "no NVIDIA GPU is available: the driver is missing or too old, or it sees no device.\n"
            'Run on a machine with one, or check the model on device="reference".\n' + DOCTOR
        )
    if index not in range(count):
        raise Error(f"there is no GPU {index}. Use an index from 0 to {count - 1}.")
    return Gpu(index)


class Gpu:
    """One GPU. Inside `with gpu:`, its primary context, which frameworks share, is current."""

    def __init__(self, index: int) -> None:
        self.index, self._forks = index, forks.depth
        self.cu = cu = driver()
        device = ok(cu.cuDeviceGet(index))
        self.name: str = ok(cu.cuDeviceGetName(128, device)).partition(b"\0")[0].decode()
        self.capability = _capability(device)
        self._context = ok(cu.cuDevicePrimaryCtxRetain(device))
        self._device = device
        self.pinned = PinnedPool(self._pin, self._unpin)
        self.idle_events: list[Any] = []
        self._idle_streams: list[Any] = []
        self._dropped: list[tuple[int, Completion]] = []
        self._unfinished: deque[Completion] = deque()
        # Locked to capture a graph, and for TensorRT's set-up, which may synchronize the device.
        self.capture_lock = threads.RLock()
        with self:
            self.stream = self.new_stream()  # for frees and other work that belongs to no engine
            # Fractional virtual GPUs, for one, have no pools.
            self._pool = self._new_pool() if _attribute(device, "MEMORY_POOLS_SUPPORTED") else None

    def _new_pool(self) -> Any:
        cu = self.cu
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.index
        pool = ok(cu.cuMemPoolCreate(properties))
        self._keep_idle_memory(pool)
        return pool

    def _keep_idle_memory(self, pool: Any) -> None:
        """By default, a pool gives all unused memory back to the system at each synchronization."""
        cu = self.cu
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        ok(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(MAX_IDLE)))

    def tune_default_pool(self) -> None:
        """Give the device's own pool a release threshold, unless the application has set one."""
        if self._pool is None:
            return
        cu = self.cu
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        with self:
            pool = ok(cu.cuDeviceGetDefaultMemPool(self._device))
            if not int(ok(cu.cuMemPoolGetAttribute(pool, threshold))):
                self._keep_idle_memory(pool)

    def __enter__(self) -> None:
        ok(self.cu.cuCtxPushCurrent(self._context))

    def __exit__(self, *_: object) -> None:
        self.cu.cuCtxPopCurrent()

    def free_memory(self) -> int:
        """Return the bytes of GPU memory that no process has allocated."""
        with self:
            return int(ok(self.cu.cuMemGetInfo()))

    def _pin(self, size: int) -> int:
        with self:
            failed, address = self.cu.cuMemHostAlloc(size, 0)
        return 0 if failed else int(address)

    def _unpin(self, address: int) -> None:
        with self:
            self.cu.cuMemFreeHost(address)

    def is_pinned(self, address: int) -> bool:
        return not self.cu.cuMemHostGetFlags(address)[0]

    def new_stream(self) -> Any:
        return ok(self.cu.cuStreamCreate(self.cu.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def stream_for(self, owner: object) -> Any:
        """Return a new stream, which lasts as long as `owner`."""
        with self:
            stream = self.new_stream()
        self.when_dropped(owner, self.cu.cuStreamDestroy, stream)
        return stream

    @contextlib.contextmanager
    def spare_stream(self) -> Iterator[Any]:
        """Make the context current, and lend a stream that has no other thread's work on it."""
        with self:
            try:
                stream = self._idle_streams.pop()
            except IndexError:
                stream = self.new_stream()
            try:
                yield stream
            finally:
                self._idle_streams.append(stream)

    def from_pool(self, nbytes: int, stream: Any) -> int:
        """Return the address of new memory, which work on `stream` may use."""
        if self._pool is None:
            return int(ok(self.cu.cuMemAlloc(max(nbytes, 1))))
        return int(ok(self.cu.cuMemAllocFromPoolAsync(max(nbytes, 1), self._pool, stream)))

    def to_pool(self, address: int) -> None:
        """Give back what `from_pool` gave, after the work that is on `self.stream`."""
        if self._pool is None:
            self.cu.cuMemFree(address)  # which waits for the GPU
        else:
            self.cu.cuMemFreeAsync(address, self.stream)

    def new_event(self) -> Any:
        return ok(self.cu.cuEventCreate(self.cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def when_dropped(self, owner: object, release: Any, *args: Any) -> None:
        """Call `release(*args)` in this context once `owner` is garbage, but not at exit."""
        weakref.finalize(owner, self._release, release, args).atexit = False

    def _release(self, release: Any, args: tuple[Any, ...]) -> None:
        if self._forks == forks.depth:  # in a forked child, it is still the parent's
            with self:
                release(*args)

    def free_when_dropped(
        self, owner: object, address: int, nbytes: int, ready: Completion
    ) -> None:
        """Return pool memory, once `ready` has passed, when `owner` is garbage.

        A small block waits for the next call of this method, which comes while the GPU is busy.
        """
        with contextlib.suppress(IndexError):  # another thread has freed the last one
            while self._dropped:
                self._free(*self._dropped.pop())
        if nbytes > MAX_DEFERRED:
            self.when_dropped(owner, self._free, address, ready)
        else:
            weakref.finalize(owner, self._dropped.append, (address, ready)).atexit = False

    def track(self, completion: Completion) -> None:
        """Look after work that nobody may wait for: later calls let go of what it kept alive."""
        with contextlib.suppress(IndexError):
            while self._unfinished[0].poll():
                self._unfinished.popleft()
        self._unfinished.append(completion)

    def _free(self, address: int, ready: Completion) -> None:
        ready.order_before(self.stream)
        self.to_pool(address)


class Completion:
    """The end of some work on a stream, as a pooled CUDA event that is recorded once.

    It counts as `done` until it is recorded, and again once the host has seen the event pass.
    The GPU's context must be current.
    """

    __slots__ = ("_event", "_gpu", "_in_use", "done")

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self.done = gpu, True
        self._event: Any = None
        self._in_use: object = None

    def __del__(self) -> None:
        if self._event is not None:
            self._gpu.idle_events.append(self._event)

    def record(self, stream: Any, in_use: object = None) -> None:
        """Mark the work that is on `stream` now, and keep `in_use` alive until it is done."""
        gpu = self._gpu
        try:
            self._event = gpu.idle_events.pop()
        except IndexError:
            self._event = gpu.new_event()
        ok(gpu.cu.cuEventRecord(self._event, stream))
        self.done, self._in_use = False, in_use

    def poll(self) -> bool:
        if not self.done and not self._gpu.cu.cuEventQuery(self._event)[0]:
            self.done, self._in_use = True, None
        return self.done

    def synchronize(self) -> None:
        if not self.done:
            ok(self._gpu.cu.cuEventSynchronize(self._event))
            self.done, self._in_use = True, None

    def order_before(self, stream: Any) -> None:
        """Make later work on `stream` wait for this work."""
        if not self.done:
            ok(self._gpu.cu.cuStreamWaitEvent(stream, self._event, 0))


class Pinned:
    """Page-locked host memory. Arrays that view it keep `bytes` alive."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size
        self.bytes = (ctypes.c_char * size).from_address(address)

    @classmethod
    def allocate(cls, gpu: Gpu, size: int) -> Pinned:
        memory = cls(int(ok(gpu.cu.cuMemHostAlloc(size, 0))), size)
        gpu.when_dropped(memory.bytes, gpu.cu.cuMemFreeHost, memory.address)
        return memory

    def view(self, shape: Sequence[int], dtype: DType) -> Array:
        return np.ndarray(shape, dtype, self.bytes)  # type: ignore[arg-type]


class DeviceMemory:
    """An allocation on the GPU, freed with this object."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.gpu, self.size = gpu, size
        self.address = int(ok(gpu.cu.cuMemAlloc(size)))
        gpu.when_dropped(self, gpu.cu.cuMemFree, self.address)


def capacity(nbytes: int) -> int:
    """Return a buffer size that holds `nbytes`, from a short list, so that buffers seldom grow."""
    return max(256, 1 << (nbytes - 1).bit_length())
