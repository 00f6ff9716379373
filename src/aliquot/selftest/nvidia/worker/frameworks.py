"""Has PyTorch, CuPy or JAX allocate until it is refused."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from aliquot.selftest.nvidia.worker.gpu import Gpu
from aliquot.selftest.slices.messages import Filled
from aliquot.support.quantity import MIB

_CHUNK_MIB = 128


class Framework(NamedTuple):
    total_bytes: int  # the device's size, as the framework sees it
    allocate: Callable[[int], object]  # takes bytes


_held: list[object] = []


def _pytorch() -> Framework:
    torch = import_module("torch")
    _, total_bytes = torch.cuda.mem_get_info()
    return Framework(total_bytes, lambda size: torch.empty(size, dtype=torch.uint8, device="cuda"))


def _cupy() -> Framework:
    cupy = import_module("cupy")
    _, total_bytes = cupy.cuda.runtime.memGetInfo()
    return Framework(total_bytes, lambda size: cupy.empty(size, dtype=cupy.uint8))


def _jax() -> Framework:
    jax = import_module("jax")
    numpy = import_module("jax.numpy")
    device = jax.devices("gpu")[0]
    # JAX sees its own pool, which is three quarters of the device by default.
    total_bytes = device.memory_stats()["bytes_limit"]
    return Framework(total_bytes, lambda size: numpy.zeros(size, numpy.uint8).block_until_ready())


_FRAMEWORKS = {"PyTorch": _pytorch, "CuPy": _cupy, "JAX": _jax}


def fill_framework(gpu: Gpu, name: str, most_mib: int) -> Filled:
    total_bytes, allocate = _FRAMEWORKS[name]()
    held_mib = 0
    refusal = None
    try:
        while held_mib < most_mib:
            _held.append(allocate(_CHUNK_MIB * MIB))
            held_mib += _CHUNK_MIB
    except Exception as error:  # Each framework has a type of its own, and the text is what is recorded.
        refusal = f"{type(error).__name__}: {str(error)[:300]}"
    return Filled(total_bytes // MIB, held_mib, refusal)
