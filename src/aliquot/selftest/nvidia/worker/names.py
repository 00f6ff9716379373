"""The names and shapes of the kernels that libraries launch.

With no compiler there is no way to intercept a launch, so the work is captured, and the graph is read.
"""

import ctypes
import struct
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_void_p
from importlib import import_module

from aliquot.drivers.errors import DriverError
from aliquot.selftest.nvidia.worker.cublas import matrix_product
from aliquot.selftest.nvidia.worker.gpu import TINY_AMOUNT, Gpu, call, capture, get
from aliquot.selftest.slices.messages import KernelName

_KERNEL_NODE = 0
_MOST_NODES = 256
# CUDA_KERNEL_NODE_PARAMS_v2: the function, the grid, the block, and after the arguments the kernel.
KERNEL_NODE_PARAMETERS = struct.Struct("=Q3I3I24xQ8x")


def _name(call_name: str, handle: int) -> str:
    """Return a kernel's name, or in brackets why there is none."""
    if not handle:
        return "(no handle)"
    try:
        return str(get(call_name, handle).decode(errors="backslashreplace"))
    except DriverError as error:
        return f"({error})"


def _kernels_of(stream: int, work: Callable[[], object]) -> list[KernelName]:
    work()  # The first call may allocate, which a capture forbids.
    call("cuStreamSynchronize", stream)
    graph = capture(stream, work)
    nodes = (c_void_p * _MOST_NODES)()
    count = c_size_t(_MOST_NODES)
    call("cuGraphGetNodes", graph, nodes, byref(count))
    kernels = []
    for node in nodes[: count.value]:
        node_type = c_int()
        call("cuGraphNodeGetType", node, byref(node_type))
        if node_type.value != _KERNEL_NODE:
            continue
        parameters = ctypes.create_string_buffer(KERNEL_NODE_PARAMETERS.size)
        call("cuGraphKernelNodeGetParams_v2", node, parameters)
        function, *shape, kernel = KERNEL_NODE_PARAMETERS.unpack(parameters)
        by_function = _name("cuFuncGetName", function)
        by_kernel = _name("cuKernelGetName", kernel)
        kernels.append(KernelName(by_function, by_kernel, grid=shape[:3], block=shape[3:]))
    return kernels


def _of_pytorch() -> list[KernelName]:
    torch = import_module("torch")
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        single = torch.ones(1024, 1024, device="cuda")
        half = single.half()

        def work() -> None:
            torch.mm(single, single)
            torch.mm(half, half)
            torch.softmax(single + single, 1).sum()

        return _kernels_of(stream.cuda_stream, work)


def kernel_names(gpu: Gpu, library: str) -> list[KernelName]:
    if library == "PyTorch":
        return _of_pytorch()
    work = matrix_product(gpu) if library == "cuBLAS" else gpu.burner(TINY_AMOUNT)
    return _kernels_of(gpu.stream, work)
