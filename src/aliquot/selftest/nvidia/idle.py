"""Whether anything uses a GPU, as its driver tells it."""

import time
from contextlib import closing

from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.gpu_meter import GpuMeter
from aliquot.drivers.nvidia.nvml import Nvml
from aliquot.model.device import Device
from aliquot.selftest.base import IDLE_PERCENT
from aliquot.support.quantity import MIB
from aliquot.support.text import plural
from aliquot.vendors.nvidia.fields import FB_USED, GPU_UTIL

_FB_RESERVED = 253
_IDLE_MIB = 64  # Any CUDA context is larger.
_MOST_RESERVED_MIB = 1024
_LAG_S = 3


def gpu_use(gpu: Device) -> str | None:
    """Return why the GPU is not idle, or None."""
    try:
        use = Nvml().use(gpu.id)
        if use.compute_bytes:
            return f"it has {plural(len(use.compute_bytes), 'CUDA program')}"
        with closing(GpuMeter(gpu.index)) as meter:
            return _unlisted_use(meter, use.graphics_bytes // MIB)
    except DriverError as error:
        return f"its use is unknown: {error}"


def _unlisted_use(meter: GpuMeter, graphics_mib: int) -> str | None:
    """In a container NVML may leave out the processes of other containers."""
    deadline = time.monotonic() + _LAG_S
    while True:
        fields = meter.read([FB_USED, _FB_RESERVED, GPU_UTIL], profiling=False).fields
        used_mib = fields[FB_USED]
        percent = fields[GPU_UTIL]
        if not isinstance(used_mib, int):
            return f"its used memory is unknown: {used_mib}"
        allowed_mib = _IDLE_MIB + graphics_mib
        if not isinstance(fields[_FB_RESERVED], int):  # Before driver 510, what it reserves counts as used.
            allowed_mib += _MOST_RESERVED_MIB
        if used_mib > allowed_mib:
            return f"programs that can't be seen from here hold {used_mib - graphics_mib} MiB of it"
        if not isinstance(percent, int) or percent <= IDLE_PERCENT:
            return None
        if time.monotonic() > deadline:  # Until then, the figure may be of a program that has just ended.
            return f"it is {percent}% busy"
        time.sleep(0.2)
