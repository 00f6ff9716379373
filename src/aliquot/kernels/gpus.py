"""The GPUs that this process can use."""

from collections.abc import Sequence
from functools import cache

from aliquot.drivers.errors import DriverAbsentError, DriverError
from aliquot.drivers.nvidia import cuda
from aliquot.kernels.arguments import View
from aliquot.kernels.errors import KernelError, notice

in_use: dict[int, cuda.Context] = {}


@cache
def visible() -> list[cuda.Device]:
    try:
        return cuda.devices()
    except DriverAbsentError:
        return []
    except DriverError as error:
        notice(f"the GPU can't be used: {error}. See aliquot info.")
        return []


def context(ordinal: int) -> cuda.Context:
    if ordinal not in in_use:
        if not 0 <= ordinal < len(visible()):
            raise KernelError(f"there is no GPU {ordinal} here: {len(visible())} can be seen. See aliquot info.")
        in_use[ordinal] = cuda.Context(visible()[ordinal])
    return in_use[ordinal]


def home_of(views: Sequence[View]) -> int:
    """Return the ordinal of the GPU that holds these arrays."""
    if len(visible()) < 2:
        return 0
    ordinals = {cuda.device_holding(view.address) for view in views if view.address}
    if len(ordinals) > 1:
        raise KernelError(f"these arrays are on different GPUs, {sorted(ordinals)}. Copy them to one.")
    return min(ordinals, default=0)


def is_simulated(device: cuda.Device) -> bool:
    return "simulated" in device.name
