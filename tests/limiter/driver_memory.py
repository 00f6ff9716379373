"""Every way to have the driver take memory unasked. Each takes about so many MiB, and returns what gives them back."""

import os
import tempfile

import pynvml

from tests.cuda import MIB, cu, ok

STACK = cu.CUlimit.CU_LIMIT_STACK_SIZE
HEAP = cu.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE
PRINTF = cu.CUlimit.CU_LIMIT_PRINTF_FIFO_SIZE
DEFAULT_STACK_BYTES = 1024


def really_used_mib():
    """By all of the GPU's processes."""
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByUUID(os.environ["CUDA_VISIBLE_DEVICES"])
    return sum(process.usedGpuMemory for process in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)) // MIB


def ptx(body="", declarations=""):
    return f".version 7.0\n{declarations}\n.visible .entry kernel() {{\n{body}\nret;\n}}\0".encode()


def with_globals(mib):
    return ptx(declarations=f".global .align 1 .b8 table[{mib * MIB}];")


def function_of(image):
    return ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(image)), b"kernel"))


def launch(function):
    ok(cu.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0))


def stack_bytes(mib):
    """The size of each thread's stack at which they all take that much more."""
    attribute = cu.CUdevice_attribute
    multiprocessors = ok(cu.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0))
    threads = ok(cu.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 0))
    return DEFAULT_STACK_BYTES + mib * MIB // (multiprocessors * threads)


def deep_function(mib):
    return function_of(ptx(f".local .align 8 .b8 depot[{stack_bytes(mib)}];"))


def shrink_stack():
    ok(cu.cuCtxSetLimit(STACK, DEFAULT_STACK_BYTES))


def stack_limit(mib):
    ok(cu.cuCtxSetLimit(STACK, stack_bytes(mib)))
    return shrink_stack


def stack_at_launch(mib):
    launch(deep_function(mib))
    return shrink_stack


def _in_own_context(limit, mib, call):
    context = ok(cu.cuCtxCreate(None, 0, 0))
    try:
        ok(cu.cuCtxSetLimit(limit, mib * MIB))
    except MemoryError:
        ok(cu.cuCtxDestroy(context))
        raise
    launch(function_of(ptx(f"call.uni (result), {call}, (argument);")))
    return lambda: ok(cu.cuCtxDestroy(context))


def heap(mib):
    return _in_own_context(HEAP, mib, "malloc")


def printf_buffer(mib):
    return _in_own_context(PRINTF, mib, "vprintf")


def _unloader(module):
    return lambda: ok(cu.cuModuleUnload(module))


def module(mib):
    return _unloader(ok(cu.cuModuleLoadData(with_globals(mib))))


def module_with_options(mib):
    return _unloader(ok(cu.cuModuleLoadDataEx(with_globals(mib), 0, [], [])))


def fat_binary(mib):
    return _unloader(ok(cu.cuModuleLoadFatBinary(with_globals(mib))))


def module_file(mib):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(with_globals(mib))
        return _unloader(ok(cu.cuModuleLoad(file.name.encode())))


def _library(mib):
    return ok(cu.cuLibraryLoadData(with_globals(mib), [], [], 0, [], [], 0))


def library_kernel(mib):
    library = _library(mib)
    ok(cu.cuKernelGetFunction(ok(cu.cuLibraryGetKernel(library, b"kernel"))))
    return lambda: ok(cu.cuLibraryUnload(library))


def library_module(mib):
    library = _library(mib)
    ok(cu.cuLibraryGetModule(library))
    return lambda: ok(cu.cuLibraryUnload(library))


def lazy_code(mib):
    loaded = ok(cu.cuModuleLoadData(ptx(" " * mib * MIB)))
    ok(cu.cuModuleGetFunction(loaded, b"kernel"))
    return _unloader(loaded)


def instantiated_graph(mib):
    function, stream = function_of(ptx()), ok(cu.cuStreamCreate(1))
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    for _ in range(mib * 128):
        ok(cu.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0))
    graph = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))
    return lambda: ok(cu.cuGraphExecDestroy(graph))


LIMITS = (stack_limit, heap, printf_buffer)
MODULES = (module, module_with_options, fat_binary, module_file)
REFUSED = (*LIMITS, *MODULES, instantiated_graph)
COUNTED = (stack_at_launch, library_kernel, library_module, lazy_code)
