"""Takes device memory in each of the ways that frameworks do."""

import ctypes
import struct
from collections.abc import Callable
from ctypes import byref, c_size_t, c_uint64, c_void_p
from functools import partial

from aliquot.drivers.nvidia import cuda
from aliquot.selftest.nvidia.worker.gpu import TINY_AMOUNT, Gpu, call, get
from aliquot.selftest.slices.messages import CHUNK_MIB, Filled
from aliquot.support.quantity import MIB

STACK_LIMIT = 0  # CU_LIMIT_STACK_SIZE
_CHUNK_BYTES = CHUNK_MIB * MIB
_PINNED = 1  # CU_MEM_ALLOCATION_TYPE_PINNED
_ON_DEVICE = 1  # CU_MEM_LOCATION_TYPE_DEVICE
_CUDA_11_3 = 11030
_STACK_ALIGNMENT = 16
ALLOCATION_PROPERTIES = struct.Struct("iiii16x")  # CUmemAllocationProp: type, handle types, location's type and id

Free = Callable[[], None]

_held: list[Free] = []


def _plain(gpu: Gpu) -> Free:
    return partial(call, "cuMemFree_v2", get("cuMemAlloc_v2", _CHUNK_BYTES))


def _looked_up(gpu: Gpu) -> Free:
    """Allocate through a function that is looked up as the CUDA runtime does it."""
    found = c_void_p()
    address = c_uint64()
    call("cuGetProcAddress", b"cuMemAlloc", byref(found), _CUDA_11_3, 0)
    allocate = ctypes.CFUNCTYPE(ctypes.c_int, c_void_p, c_size_t)(found.value or 0)
    cuda.check(allocate(byref(address), _CHUNK_BYTES), "cuMemAlloc")
    return partial(call, "cuMemFree_v2", address.value)


def _pooled(gpu: Gpu) -> Free:
    address = get("cuMemAllocAsync", _CHUNK_BYTES, gpu.stream)

    def free() -> None:
        call("cuMemFreeAsync", address, gpu.stream)
        gpu.finish()
        call("cuMemPoolTrimTo", get("cuDeviceGetDefaultMemPool", gpu.device.handle), 0)

    return free


def _virtual(gpu: Gpu) -> Free:
    properties = ALLOCATION_PROPERTIES.pack(_PINNED, 0, _ON_DEVICE, gpu.device.handle)
    return partial(call, "cuMemRelease", get("cuMemCreate", _CHUNK_BYTES, properties, 0))


# Managed memory is left out: a program that takes too much of it can hang the GPU.
_WAYS = {"cuMemAlloc": _plain, "cuGetProcAddress": _looked_up, "cuMemAllocAsync": _pooled, "cuMemCreate": _virtual}


def fill(gpu: Gpu, way: str, most_mib: int) -> Filled:
    """Allocates until it is refused or has `most_mib`, and keeps what it got."""
    _, total_bytes = gpu.context.memory_bytes()
    held_mib = 0
    refusal = None
    try:
        while held_mib < most_mib:
            _held.append(_WAYS[way](gpu))
            held_mib += CHUNK_MIB
    except cuda.OutOfMemoryError as error:
        refusal = str(error)
    gpu.finish()
    return Filled(total_bytes // MIB, held_mib, refusal)


def free_all(gpu: Gpu) -> None:
    while _held:
        free = _held.pop()
        free()


def grow_stacks(gpu: Gpu, extra_mib: int) -> None:
    """Has the driver itself take about that much more, as a stack for each thread that the GPU can hold."""
    threads = gpu.device.attribute(cuda.Attribute.MULTIPROCESSOR_COUNT)
    threads *= gpu.device.attribute(cuda.Attribute.MAX_THREADS_PER_MULTIPROCESSOR)
    default_bytes = 1024
    extra_bytes = extra_mib * MIB // threads
    extra_bytes -= extra_bytes % _STACK_ALIGNMENT
    gpu.context.synchronize()
    call("cuCtxSetLimit", STACK_LIMIT, default_bytes + extra_bytes)
    launch = gpu.burner(TINY_AMOUNT)
    launch()
    gpu.finish()
