"""Does, one at a time, the things for which the driver may take memory of its own."""

from aliquot.drivers.nvidia import cuda
from aliquot.selftest.nvidia.worker import ptx
from aliquot.selftest.nvidia.worker.allocation import STACK_LIMIT
from aliquot.selftest.nvidia.worker.cublas import matrix_product
from aliquot.selftest.nvidia.worker.gpu import TINY_AMOUNT, Gpu, call, capture, get
from aliquot.support.quantity import MIB

_GRAPH_KERNELS = 2000


def _context(gpu: Gpu) -> None:
    gpu.context.synchronize()


def _first_kernel(gpu: Gpu) -> None:
    launch = gpu.burner(TINY_AMOUNT)
    launch()


def _stack_limit(gpu: Gpu) -> None:
    call("cuCtxSetLimit", STACK_LIMIT, ptx.STACK_BYTES // 2)


def _run_once(gpu: Gpu, source: str, name: str) -> None:
    output = cuda.Memory(gpu.context, 16)
    module = cuda.Module(gpu.context, source.encode())
    launch = gpu.launcher(module.kernel(name), output.handle)
    launch()
    gpu.finish()
    output.close()


def _large_stack(gpu: Gpu) -> None:
    _run_once(gpu, ptx.LARGE_STACK, "large_stack")


def _module(gpu: Gpu) -> None:
    _run_once(gpu, ptx.LARGE_MODULE, "large_module")


def _graph(gpu: Gpu) -> None:
    launch = gpu.burner(TINY_AMOUNT)

    def launch_many() -> None:
        for _ in range(_GRAPH_KERNELS):
            launch()

    graph = capture(gpu.stream, launch_many)
    executable = get("cuGraphInstantiateWithFlags", graph, 0)
    call("cuGraphLaunch", executable, gpu.stream)


def _pool(gpu: Gpu) -> None:
    get("cuMemAllocAsync", MIB, gpu.stream)


def _cublas(gpu: Gpu) -> None:
    multiply = matrix_product(gpu)
    multiply()


_STEPS = {
    "context": _context,
    "first kernel": _first_kernel,
    "stack limit": _stack_limit,
    "large stack": _large_stack,
    "module": _module,
    "graph": _graph,
    "pool": _pool,
    "cuBLAS": _cublas,
}


def take_step(gpu: Gpu, step: str) -> None:
    _STEPS[step](gpu)
    gpu.context.synchronize()


def memory_info(gpu: Gpu) -> tuple[int, int]:
    return gpu.context.memory_bytes()
