"""One matrix product through cuBLAS, where the machine has that library."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_float, c_uint64, c_void_p
from importlib.util import find_spec
from pathlib import Path

from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia import cuda
from aliquot.selftest.nvidia.worker.gpu import Gpu

_SIDE = 1024
_MATRIX_BYTES = _SIDE * _SIDE * ctypes.sizeof(c_float)
_NOT_TRANSPOSED = 0  # CUBLAS_OP_N


def _load() -> ctypes.CDLL:
    """Load cuBLAS from NVIDIA's wheels, which PyTorch, CuPy and JAX bring, or else from a toolkit."""
    wheels = find_spec("nvidia")
    candidates: list[str] = []
    if wheels is not None:
        for folder in wheels.submodule_search_locations or ():
            candidates += map(str, Path(folder).glob("*/lib/libcublas.so.*"))
    candidates += ["libcublas.so.13", "libcublas.so.12", "libcublas.so.11"]
    for candidate in candidates:
        try:
            return ctypes.CDLL(candidate)
        except OSError:
            continue
    raise DriverError("cuBLAS is not installed", unsupported=True)


def matrix_product(gpu: Gpu) -> Callable[[], None]:
    """Return a function that puts one product on the GPU's stream."""
    library = _load()

    def call(name: str, *arguments: object) -> None:
        if status := library[name](*arguments):
            raise DriverError(f"{name}: cuBLAS status {status}")

    stream = c_void_p(gpu.stream)
    handle = c_void_p()
    call("cublasCreate_v2", byref(handle))
    call("cublasSetStream_v2", handle, stream)
    factor = c_uint64(cuda.Memory(gpu.context, _MATRIX_BYTES).handle)
    result = c_uint64(cuda.Memory(gpu.context, _MATRIX_BYTES).handle)
    alpha = byref(c_float(1))
    beta = byref(c_float(0))

    def multiply() -> None:
        """Compute result = alpha * factor * factor + beta * result."""
        shape = (_NOT_TRANSPOSED, _NOT_TRANSPOSED, _SIDE, _SIDE, _SIDE)
        call("cublasSgemm_v2", handle, *shape, alpha, factor, _SIDE, factor, _SIDE, beta, result, _SIDE)

    return multiply
