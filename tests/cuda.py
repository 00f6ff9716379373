"""CUDA through NVIDIA's own bindings, for the programs that tests run."""

import ctypes
import json
import mmap
import sys

from cuda.bindings import driver as cu

from examples.burn import PTX
from tests.ranks import MEET_PTX

CLIENT = __name__
MIB = 2**20
GLOBAL = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL


class CudaError(Exception):
    pass


def ok(result):
    status, *values = result
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError
    if status:
        raise CudaError(int(status))
    return values[0] if len(values) == 1 else values


def start(device=0):
    ok(cu.cuInit(0))
    context = ok(cu.cuDevicePrimaryCtxRetain(device))
    ok(cu.cuCtxSetCurrent(context))
    return context


def free_mib():
    return ok(cu.cuMemGetInfo())[0] // MIB


def total_mib():
    return ok(cu.cuMemGetInfo())[1] // MIB


def fits(action, *arguments):
    try:
        action(*arguments)
    except MemoryError:
        return False
    return True


def allocate_bytes(count):
    return ok(cu.cuMemAlloc(count))


def allocate(mib):
    return allocate_bytes(mib * MIB)


def new_stream():
    return ok(cu.cuStreamCreate(1))


def destroy_stream(stream):
    ok(cu.cuStreamDestroy(stream))


def synchronize():
    ok(cu.cuCtxSynchronize())


def burner():
    kernel = ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(PTX + b"\0")), b"burn"))
    return lambda loops, stream=0: ok(
        cu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, ((loops,), (ctypes.c_uint64,)), 0)
    )


def host_words(path=None):
    """A page of host memory as 32-bit words, and its address on the GPU. Those that map one file share it."""
    if path:
        with open(path, "a+b") as file:
            file.truncate(mmap.PAGESIZE)
            page = mmap.mmap(file.fileno(), mmap.PAGESIZE)
    else:
        page = mmap.mmap(-1, mmap.PAGESIZE)
    words = (ctypes.c_uint32 * (mmap.PAGESIZE // 4)).from_buffer(page)
    ok(cu.cuMemHostRegister(ctypes.addressof(words), mmap.PAGESIZE, cu.CU_MEMHOSTREGISTER_DEVICEMAP))
    return words, int(ok(cu.cuMemHostGetDevicePointer(ctypes.addressof(words), 0)))


def collective(address, rank, ranks):
    kernel = ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(MEET_PTX + b"\0")), b"meet"))
    values = ((address, rank, ranks), (ctypes.c_uint64, ctypes.c_uint32, ctypes.c_uint32))
    return lambda stream=0: ok(cu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, values, 0))


def captured(stream, record):
    ok(cu.cuStreamBeginCapture(stream, GLOBAL))
    record()
    return ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))


def tell(value):
    print(json.dumps(value), flush=True)


def pause():
    """Until the test writes a line or hangs up."""
    sys.stdin.readline()
