"""The CUDA driver API: devices, memory, modules and launches, with no toolkit."""

import ctypes
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from aliquot.drivers.errors import DriverAbsentError, DriverError

# Values of CUresult.
_OUT_OF_MEMORY = 2
_STUB_LIBRARY = 34
_NO_DEVICE = 100
_PEER_ALREADY_ENABLED = 704
_NOT_SUPPORTED = 801

_BLOCKING_SYNC = 4  # a context's flag
_DEVICE_ORDINAL = 9  # a pointer's attribute
LEGACY_STREAM = 1  # the default stream, whatever this thread's is

_INT = POINTER(c_int)
_HANDLE = POINTER(c_void_p)
_SIZE = POINTER(c_size_t)
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (_INT,),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (_INT,),
    "cuDeviceGet": (_INT, c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetUuid": (c_void_p, c_int),
    "cuDeviceGetAttribute": (_INT, c_int, c_int),
    "cuDevicePrimaryCtxSetFlags_v2": (c_int, c_uint),
    "cuDevicePrimaryCtxRetain": (_HANDLE, c_int),
    "cuDevicePrimaryCtxRelease_v2": (c_int,),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (_HANDLE,),
    "cuCtxSynchronize": (),
    "cuStreamSynchronize": (c_void_p,),
    "cuPointerGetAttribute": (_INT, c_int, c_uint64),
    "cuMemsetD8_v2": (c_uint64, ctypes.c_ubyte, c_size_t),
    "cuCtxEnablePeerAccess": (c_void_p, c_uint),
    "cuMemGetInfo_v2": (_SIZE, _SIZE),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemAllocHost_v2": (_HANDLE, c_size_t),
    "cuMemFreeHost": (c_void_p,),
    "cuMemcpyHtoD_v2": (c_uint64, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, c_uint64, c_size_t),
    "cuMemcpyPeer": (c_uint64, c_void_p, c_uint64, c_void_p, c_size_t),
    "cuModuleLoadData": (_HANDLE, c_char_p),
    "cuModuleGetFunction": (_HANDLE, c_void_p, c_char_p),
    "cuModuleUnload": (c_void_p,),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, _HANDLE, _HANDLE),
    "cuEventCreate": (_HANDLE, c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
    "cuEventDestroy_v2": (c_void_p,),
}


class CudaError(DriverError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, unsupported=status == _NOT_SUPPORTED)
        self.status = status


class OutOfMemoryError(CudaError):
    """The device is full, or this job's slice of it is."""


@cache
def _function(name: str) -> Any:
    # dlopen and dlsym, which the preloaded limiter sees. dlmopen would go behind its back.
    try:
        function = ctypes.CDLL("libcuda.so.1")[name]
    except OSError:
        raise DriverAbsentError("CUDA: libcuda.so.1 was not found") from None
    except AttributeError:
        raise DriverError(f"CUDA: the driver has no {name}. It must be R450 or newer.", unsupported=True) from None
    function.argtypes = SIGNATURES[name]
    return function


def check(status: int, name: str) -> None:
    if not status:
        return
    text = c_char_p()
    _function("cuGetErrorString")(status, byref(text))
    reason = (text.value or b"unknown error").decode(errors="backslashreplace")
    if status in (_STUB_LIBRARY, _NO_DEVICE):
        raise DriverAbsentError(f"CUDA: {reason}")
    message = f"{name}: {reason} ({status})"
    if status == _OUT_OF_MEMORY:
        raise OutOfMemoryError(message, status)
    raise CudaError(message, status)


def _call(name: str, *arguments: object) -> None:
    check(_function(name)(*arguments), name)


def _get(name: str, *arguments: object) -> Any:
    """Call a function that gives its result through its first parameter, and return that."""
    pointer_type = SIGNATURES[name][0]
    result = pointer_type._type_()
    _call(name, byref(result), *arguments)
    return result.value


class Attribute(IntEnum):
    MULTIPROCESSOR_COUNT = 16
    MAX_THREADS_PER_MULTIPROCESSOR = 39
    COMPUTE_CAPABILITY_MAJOR = 75
    COMPUTE_CAPABILITY_MINOR = 76


class Device:
    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal  # among the visible devices, which need not be in NVML's order
        self.handle: int = _get("cuDeviceGet", ordinal)
        name = ctypes.create_string_buffer(256)
        identity = ctypes.create_string_buffer(16)
        _call("cuDeviceGetName", name, len(name), self.handle)
        _call("cuDeviceGetUuid", identity, self.handle)
        self.name = name.value.decode(errors="backslashreplace")
        self.uuid = f"GPU-{uuid.UUID(bytes=identity.raw)}"

    def attribute(self, attribute: Attribute) -> int:
        return int(_get("cuDeviceGetAttribute", attribute, self.handle))

    @property
    def architecture(self) -> int:
        """The compute capability, such as 80 for sm_80."""
        major = self.attribute(Attribute.COMPUTE_CAPABILITY_MAJOR)
        minor = self.attribute(Attribute.COMPUTE_CAPABILITY_MINOR)
        return 10 * major + minor

    def sleep_while_waiting(self) -> None:
        """Have every thread of the process sleep while it waits for the device. By default they spin."""
        _call("cuDevicePrimaryCtxSetFlags_v2", self.handle, _BLOCKING_SYNC)


def devices() -> list[Device]:
    _call("cuInit", 0)
    return [Device(ordinal) for ordinal in range(_get("cuDeviceGetCount"))]


def driver_version() -> int:
    """Return the newest CUDA that the driver runs, such as 12060 for 12.6."""
    return int(_get("cuDriverGetVersion"))


def device_holding(address: int) -> int:
    """Return the ordinal of the device that an address is on."""
    return int(_get("cuPointerGetAttribute", _DEVICE_ORDINAL, address))


class Context:
    """A device's primary context, which other CUDA libraries in the process share. Any thread may use it."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.handle: int = _get("cuDevicePrimaryCtxRetain", device.handle)

    def close(self) -> None:
        with suppress(DriverError):
            _call("cuDevicePrimaryCtxRelease_v2", self.device.handle)

    @contextmanager
    def _current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent_v2", self.handle)
        try:
            yield
        finally:
            _function("cuCtxPopCurrent_v2")(byref(c_void_p()))

    def call(self, name: str, *arguments: object) -> None:
        with self._current():
            _call(name, *arguments)

    def get(self, name: str, *arguments: object) -> Any:
        with self._current():
            return _get(name, *arguments)

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")

    def synchronize_stream(self, stream: int) -> None:
        self.call("cuStreamSynchronize", stream)

    def download(self, host_address: int, address: int, size_bytes: int) -> None:
        self.call("cuMemcpyDtoH_v2", host_address, address, size_bytes)

    def memory_bytes(self) -> tuple[int, int]:
        """Return how much is free, and how much there is in all. In a slice they are the slice's."""
        total = c_size_t()
        free = self.get("cuMemGetInfo_v2", byref(total))
        return int(free), total.value

    def free_bytes(self) -> int:
        free, _ = self.memory_bytes()
        return free

    def reach(self, peer: "Context") -> None:
        """Let copies go straight to and from the peer's memory. Otherwise they pass through the host."""
        try:
            self.call("cuCtxEnablePeerAccess", peer.handle, 0)
        except CudaError as error:
            if error.status != _PEER_ALREADY_ENABLED:
                raise


class _Resource:
    """Something that a context holds until it is closed."""

    _RELEASE: str

    def __init__(self, context: Context, create: str, *arguments: object) -> None:
        self.context = context
        self.handle: int = context.get(create, *arguments)

    def close(self) -> None:
        # After a fault every call fails, and only the first failure says why.
        with suppress(DriverError):
            handle = self.handle
            self.handle = 0
            if handle:
                self.context.call(self._RELEASE, handle)


class PinnedMemory(_Resource):
    """Host memory that the device reads and writes directly. Its handle is its address."""

    _RELEASE = "cuMemFreeHost"

    def __init__(self, context: Context, size_bytes: int) -> None:
        super().__init__(context, "cuMemAllocHost_v2", size_bytes)


class Memory(_Resource):
    """Device memory. Its handle is its address."""

    _RELEASE = "cuMemFree_v2"

    def __init__(self, context: Context, size_bytes: int) -> None:
        super().__init__(context, "cuMemAlloc_v2", size_bytes)
        self.size_bytes = size_bytes

    def upload(self, host_address: int) -> None:
        self.context.call("cuMemcpyHtoD_v2", self.handle, host_address, self.size_bytes)

    def download(self, host_address: int) -> None:
        self.context.download(host_address, self.handle, self.size_bytes)

    def clear(self) -> None:
        self.context.call("cuMemsetD8_v2", self.handle, 0, self.size_bytes)

    def copy_to(self, other: "Memory") -> None:
        """Copy as much as both hold. It may return before the copy has ended."""
        size_bytes = min(self.size_bytes, other.size_bytes)
        destination = (other.handle, other.context.handle)
        source = (self.handle, self.context.handle)
        self.context.call("cuMemcpyPeer", *destination, *source, size_bytes)


class Kernel(NamedTuple):
    context: Context
    handle: int

    def launch(self, grid: Sequence[int], block: Sequence[int], *arguments: Any, shared_bytes: int = 0) -> None:
        """Shapes have one to three sizes, and arguments are ctypes values. It returns before the kernel has run."""
        addresses = [ctypes.addressof(argument) for argument in arguments]
        self.launch_at(grid, block, addresses, shared_bytes)

    def launch_at(
        self,
        grid: Sequence[int],
        block: Sequence[int],
        addresses: Sequence[int],
        shared_bytes: int = 0,
        stream: int = 0,
    ) -> None:
        pointers = (c_void_p * len(addresses))(*addresses)
        # CUDA takes three sizes for each, so missing ones are 1.
        grid_xyz = (*grid, 1, 1)[:3]
        block_xyz = (*block, 1, 1)[:3]
        self.context.call("cuLaunchKernel", self.handle, *grid_xyz, *block_xyz, shared_bytes, stream, pointers, None)


class Module(_Resource):
    _RELEASE = "cuModuleUnload"

    def __init__(self, context: Context, image: bytes) -> None:
        """The image is PTX text, a cubin or a fatbin."""
        super().__init__(context, "cuModuleLoadData", image)

    def kernel(self, name: str) -> Kernel:
        return Kernel(self.context, self.context.get("cuModuleGetFunction", self.handle, name.encode()))


class Event(_Resource):
    _RELEASE = "cuEventDestroy_v2"

    def __init__(self, context: Context) -> None:
        super().__init__(context, "cuEventCreate", 0)

    def record(self) -> None:
        self.context.call("cuEventRecord", self.handle, None)

    def seconds_since(self, start: "Event") -> float:
        """Return the time between two events, both of which the device must have reached."""
        return float(self.context.get("cuEventElapsedTime", start.handle, self.handle)) / 1000
