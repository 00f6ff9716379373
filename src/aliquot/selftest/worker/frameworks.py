"""Has PyTorch, CuPy or JAX allocate until it is refused."""

from collections.abc import Callable
from importlib import import_module

from aliquot.selftest.messages import Filled
from aliquot.selftest.worker.gpu import Gpu
from aliquot.support.quantity import MIB

_CHUNK_MIB = 128

# Each gives the size that the framework sees, and a function that allocates bytes.
Framework = tuple[int, Callable[[int], object]]

_held: list[object] = []


def _pytorch() -> Framework:
    torch = import_module("torch")
    return torch.cuda.mem_get_info()[1], lambda size: torch.empty(size, dtype=torch.uint8, device="cuda")


def _cupy() -> Framework:
    cupy = import_module("cupy")
    return cupy.cuda.runtime.memGetInfo()[1], lambda size: cupy.empty(size, dtype=cupy.uint8)


def _jax() -> Framework:
    """What it sees is its own pool, which is three quarters of the device by default."""
    jax, numpy = import_module("jax"), import_module("jax.numpy")
    device = jax.devices("gpu")[0]
    return device.memory_stats()["bytes_limit"], lambda size: numpy.zeros(size, numpy.uint8).block_until_ready()


_FRAMEWORKS = {"PyTorch": _pytorch, "CuPy": _cupy, "JAX": _jax}


def fill_framework(gpu: Gpu, name: str, most_mib: int) -> Filled:
    total_bytes, allocate = _FRAMEWORKS[name]()
    held_mib, refusal = 0, None
    try:
        while held_mib < most_mib:
            _held.append(allocate(_CHUNK_MIB * MIB))
            held_mib += _CHUNK_MIB
    except Exception as error:  # Each framework has a type of its own, and the text is what is recorded.
        refusal = f"{type(error).__name__}: {str(error)[:300]}"
    return Filled(total_bytes // MIB, held_mib, refusal)
