"""Ascend's runtime for the programs that tests run, with the names that tests.cuda has.

Functions are found by dlopen and dlsym, as torch_npu finds them.
"""

import ctypes
import json
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

CLIENT = __name__
MIB = 2**20
HBM, ON_HOST, ON_DEVICE = 1, 0, 1
OUT_OF_MEMORY, NO_PERMISSION = 207001, 207006

cann = ctypes.CDLL("libascendcl.so")  # A lookup in it also finds the runtime's functions.


class NpuError(Exception):
    pass


def ok(status):
    if status == OUT_OF_MEMORY:
        raise MemoryError
    if status:
        raise NpuError(status)


def made(function, *arguments):
    """Calls a function that gives a handle or an address through its first parameter."""
    handle = c_void_p()
    ok(function(byref(handle), *arguments))
    return handle


def size(mib):
    return c_size_t(mib * MIB)


def start(device=0):
    ok(cann.aclrtSetDevice(device))
    return made(cann.aclrtGetCurrentContext)


def memory_mib(function=cann.aclrtGetMemInfo, kind=(HBM,)):
    free, total = c_size_t(), c_size_t()
    ok(function(*kind, byref(free), byref(total)))
    return free.value // MIB, total.value // MIB


def free_mib():
    return memory_mib()[0]


def total_mib():
    return memory_mib()[1]


def fits(action, *arguments):
    try:
        action(*arguments)
    except MemoryError:
        return False
    return True


def allocate_bytes(count):
    return made(cann.aclrtMallocAlign32, c_size_t(count), 0)


def allocate(mib):
    return allocate_bytes(mib * MIB)


def new_stream():
    return made(cann.aclrtCreateStream)


def destroy_stream(stream):
    ok(cann.aclrtDestroyStream(stream))


def synchronize():
    ok(cann.aclrtSynchronizeDevice())


def burn_kernel():
    binary, kernel = c_void_p(), c_void_p()
    ok(cann.aclrtBinaryLoadFromData(b"burn\0", c_size_t(5), None, byref(binary)))
    ok(cann.aclrtBinaryGetFunction(binary, b"burn", byref(kernel)))
    return kernel


def burner():
    kernel = burn_kernel()
    return lambda ns, stream=None: ok(cann.aclrtLaunchKernel(kernel, 1, byref(c_uint64(ns)), c_size_t(8), stream))


def captured(stream, record):
    model = c_void_p()
    ok(cann.aclmdlRICaptureBegin(stream, 0))
    record()
    ok(cann.aclmdlRICaptureEnd(stream, byref(model)))
    return model


def tell(value):
    print(json.dumps(value), flush=True)


def pause():
    """Until the test writes a line or hangs up."""
    sys.stdin.readline()
