"""AscendCL, the public interface of Huawei's runtime: devices, memory, streams and launches, with no compiler."""

import ctypes
import struct
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from typing import Any, NamedTuple

from aliquot.drivers.errors import DriverAbsentError, DriverError

_ALREADY_INITIALIZED = 100002
_NOT_SUPPORTED = 207000
_OUT_OF_MEMORY = 207001
_NO_DEVICE = 207004
_ERRORS = {
    100000: "bad argument",
    107000: "bad argument",
    107001: "no such device",
    107002: "this thread has no device",
    107017: "bad handle",
    _NOT_SUPPORTED: "not supported",
    _OUT_OF_MEMORY: "out of memory",
    _NO_DEVICE: "no device",
    507033: "can't open the device",
    507899: "the driver failed, as it does when another container has a chip that is not shared",
}

_HUGE_PAGES_FIRST = 0  # a policy for allocations
_HBM = 1  # A chip that has only DDR answers for that.
_HUGE_PAGES_OF_HBM = 4
_ON_DEVICE = 1
_PHYSICAL_PROPERTIES = struct.Struct("=8xIII12x")  # aclrtPhysicalMemProp: the kind of memory, a device, and a place

_INT = POINTER(c_int)
_HANDLE = POINTER(c_void_p)
_SIZE = POINTER(c_size_t)
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "aclInit": (c_char_p,),
    "aclrtGetDeviceCount": (POINTER(c_uint),),
    "aclrtSetDevice": (c_int,),
    "aclrtResetDevice": (c_int,),
    "aclrtGetMemInfo": (c_int, _SIZE, _SIZE),
    "aclrtMalloc": (_HANDLE, c_size_t, c_int),
    "aclrtMallocAlign32": (_HANDLE, c_size_t, c_int),
    "aclrtMallocPhysical": (_HANDLE, c_size_t, c_char_p, c_uint64),
    "aclrtFreePhysical": (c_void_p,),
    "aclrtGetDevice": (_INT,),
    "aclrtFree": (c_void_p,),
    "aclrtMemset": (c_void_p, c_size_t, c_int, c_size_t),
    "aclrtCreateStream": (_HANDLE,),
    "aclrtDestroyStream": (c_void_p,),
    "aclrtSynchronizeStream": (c_void_p,),
    "aclrtCreateEvent": (_HANDLE,),
    "aclrtDestroyEvent": (c_void_p,),
    "aclrtRecordEvent": (c_void_p, c_void_p),
    "aclrtSynchronizeEvent": (c_void_p,),
    "aclrtEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
    "aclrtBinaryLoadFromData": (c_char_p, c_size_t, c_void_p, _HANDLE),
    "aclrtBinaryUnLoad": (c_void_p,),
    "aclrtBinaryGetFunction": (c_void_p, c_char_p, _HANDLE),
    "aclrtLaunchKernelWithHostArgs": (c_void_p, c_uint, c_void_p, c_void_p, c_char_p, c_size_t, c_void_p, c_size_t),
}


class AclError(DriverError):
    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function}: {_ERRORS.get(status, 'error')} ({status})", unsupported=status == _NOT_SUPPORTED)
        self.status = status


class OutOfMemoryError(AclError):
    """The chip is full, or this job's slice of it is."""


def load(library: str, package: str) -> ctypes.CDLL:
    """Open one of CANN's libraries, which are found only once its set_env.sh has been sourced."""
    try:
        return ctypes.CDLL(library)
    except OSError as error:
        if not str(error).startswith(f"{library}: cannot open"):
            raise DriverError(f"CANN: {error}") from None
    raise DriverAbsentError(f"CANN: {library} was not found. Install {package}, and source its set_env.sh")


def load_library() -> ctypes.CDLL:
    return load("libascendcl.so", "CANN")


@cache
def _function(name: str) -> Any:
    try:
        function = load_library()[name]
    except AttributeError:
        raise DriverError(f"CANN: this release has no {name}", unsupported=True) from None
    function.argtypes = SIGNATURES[name]
    return function


def check(status: int, name: str) -> None:
    if status == _NO_DEVICE:
        raise DriverAbsentError("CANN: no device is visible")
    if status == _OUT_OF_MEMORY:
        raise OutOfMemoryError(name, status)
    if status:
        raise AclError(name, status)


def _call(name: str, *arguments: object) -> None:
    check(_function(name)(*arguments), name)


def _get(name: str, *arguments: object) -> Any:
    """Call a function that gives its result through its one pointer to a number or a handle, and return that."""
    place, pointer_type = next((at, kind) for at, kind in enumerate(SIGNATURES[name]) if hasattr(kind, "contents"))
    result = pointer_type._type_()
    _call(name, *arguments[:place], byref(result), *arguments[place:])
    return result.value


def _start() -> None:
    status = _function("aclInit")(None)
    if status != _ALREADY_INITIALIZED:
        check(status, "aclInit")


def device_count() -> int:
    """Return how many chips are visible. They are numbered from 0, in the order of their logic ids."""
    _start()
    return int(_get("aclrtGetDeviceCount"))


class Device:
    """A chip, as the current device of the thread that opens it. Everything else is used from that thread."""

    def __init__(self, number: int = 0) -> None:
        _start()
        _call("aclrtSetDevice", number)
        self.number = number

    def close(self) -> None:
        with suppress(DriverError):
            _call("aclrtResetDevice", self.number)

    def memory_bytes(self) -> tuple[int, int]:
        """Return how much is free, and how much there is in all. In a soft slice they are the slice's."""
        total = c_size_t()
        free = _get("aclrtGetMemInfo", _HBM, byref(total))
        return int(free), total.value


class _Resource:
    """Something that the thread's device holds until it is closed."""

    _RELEASE: str

    def __init__(self, create: str, *arguments: object) -> None:
        self.handle: int = _get(create, *arguments)

    def close(self) -> None:
        handle = self.handle
        self.handle = 0
        # After a fault every call fails, and only the first failure says why.
        with suppress(DriverError):
            if handle:
                _call(self._RELEASE, handle)


class Memory(_Resource):
    """A chip's memory. Its handle is its address."""

    _RELEASE = "aclrtFree"

    def __init__(self, size_bytes: int, *, padded: bool = True) -> None:
        """AscendCL's padding is 32 bytes, which may take a page of 2 MiB more."""
        super().__init__("aclrtMalloc" if padded else "aclrtMallocAlign32", size_bytes, _HUGE_PAGES_FIRST)
        self.size_bytes = size_bytes

    def clear(self) -> None:
        _call("aclrtMemset", self.handle, self.size_bytes, 0, self.size_bytes)


class PhysicalMemory(_Resource):
    """A chip's memory with no address."""

    _RELEASE = "aclrtFreePhysical"

    def __init__(self, size_bytes: int) -> None:
        properties = _PHYSICAL_PROPERTIES.pack(_HUGE_PAGES_OF_HBM, _get("aclrtGetDevice"), _ON_DEVICE)
        super().__init__("aclrtMallocPhysical", size_bytes, properties, 0)


class Stream(_Resource):
    _RELEASE = "aclrtDestroyStream"

    def __init__(self) -> None:
        super().__init__("aclrtCreateStream")

    def synchronize(self) -> None:
        _call("aclrtSynchronizeStream", self.handle)


class Event(_Resource):
    _RELEASE = "aclrtDestroyEvent"

    def __init__(self) -> None:
        super().__init__("aclrtCreateEvent")

    def record(self, stream: Stream) -> None:
        _call("aclrtRecordEvent", self.handle, stream.handle)

    def synchronize(self) -> None:
        _call("aclrtSynchronizeEvent", self.handle)

    def seconds_since(self, start: "Event") -> float:
        """Return the time between two events, both of which the chip must have reached."""
        return float(_get("aclrtEventElapsedTime", start.handle, self.handle)) / 1000


class Kernel(NamedTuple):
    handle: int

    def launch(self, stream: Stream, arguments: bytes, blocks: int = 1) -> None:
        """The arguments are packed as the kernel takes them. It returns before the kernel has run."""
        _call(
            "aclrtLaunchKernelWithHostArgs",
            self.handle,
            blocks,
            stream.handle,
            None,
            arguments,
            len(arguments),
            None,
            0,
        )


class Binary(_Resource):
    _RELEASE = "aclrtBinaryUnLoad"

    def __init__(self, image: bytes) -> None:
        """The image is an ELF file from Huawei's compiler."""
        super().__init__("aclrtBinaryLoadFromData", image, len(image), None)

    def kernel(self, name: str) -> Kernel:
        return Kernel(_get("aclrtBinaryGetFunction", self.handle, name.encode()))
