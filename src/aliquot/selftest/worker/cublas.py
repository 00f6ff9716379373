"""One matrix product through cuBLAS, where the machine has that library."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_float, c_uint64, c_void_p
from importlib.util import find_spec
from pathlib import Path

from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia import cuda
from aliquot.selftest.worker.gpu import Gpu

_SIDE = 1024


def _load() -> ctypes.CDLL:
    """From NVIDIA's wheels, which PyTorch, CuPy and JAX bring, or else from a toolkit."""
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
    """A function that puts one on the GPU's stream."""
    library = _load()

    def call(name: str, *arguments: object) -> None:
        if status := library[name](*arguments):
            raise DriverError(f"{name}: cuBLAS status {status}")

    stream, handle = c_void_p(gpu.stream), c_void_p()
    call("cublasCreate_v2", byref(handle))
    call("cublasSetStream_v2", handle, stream)
    factor, result = (c_uint64(cuda.Memory(gpu.context, 4 * _SIDE**2).handle) for _ in range(2))
    one, zero = byref(c_float(1)), byref(c_float(0))
    sizes = (_SIDE, _SIDE, _SIDE)
    return lambda: call("cublasSgemm_v2", handle, 0, 0, *sizes, one, factor, _SIDE, factor, _SIDE, zero, result, _SIDE)
