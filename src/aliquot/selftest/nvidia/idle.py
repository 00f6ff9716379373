"""Whether anything uses a device, as its driver tells it. Each function returns why not to test it, or None."""

import time
from contextlib import closing

from aliquot.drivers.ascend.dcmi import Npu
from aliquot.drivers.ascend.npu_meter import NpuMeter
from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.gpu_meter import GpuMeter
from aliquot.drivers.nvidia.nvml import Nvml
from aliquot.model.device import Device
from aliquot.support.quantity import MIB
from aliquot.support.text import plural
from aliquot.vendors.nvidia.fields import FB_USED, GPU_UTIL

_FB_RESERVED = 253
_IDLE_MIB = 64  # Any CUDA context is larger.
_MOST_RESERVED_MIB = 1024
_IDLE_PERCENT = 5  # A desktop that nobody is working at stays below this.
_LAG_S = 3


def gpu_use(gpu: Device) -> str | None:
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
        used_mib, percent = fields[FB_USED], fields[GPU_UTIL]
        if not isinstance(used_mib, int):
            return f"its used memory is unknown: {used_mib}"
        allowed_mib = _IDLE_MIB + graphics_mib
        if not isinstance(fields[_FB_RESERVED], int):  # Before driver 510, what it reserves counts as used.
            allowed_mib += _MOST_RESERVED_MIB
        if used_mib > allowed_mib:
            return f"programs that can't be seen from here hold {used_mib - graphics_mib} MiB of it"
        if not isinstance(percent, int) or percent <= _IDLE_PERCENT:
            return None
        if time.monotonic() > deadline:  # Until then, the figure may be of a program that has just ended.
            return f"it is {percent}% busy"
        time.sleep(0.2)


def npu_use(npu: Npu) -> str | None:
    if npu.vnpus:
        return f"it has {plural(len(npu.vnpus), 'vNPU')}"
    try:
        reading = NpuMeter(npu.address).read()
    except DriverError as error:
        return f"its use is unknown: {error}"
    # A user who isn't told of vNPUs can't make any either, and so leaves the chip alone in any case.
    if reading.processes is None and npu.vnpus is not None:
        return "the driver doesn't list its programs"
    if reading.processes:
        return f"it has {plural(len(reading.processes), 'program')}"
    percent = reading.fields.get("utilization")
    if isinstance(percent, int | float) and percent > _IDLE_PERCENT:
        return f"it is {percent:.0f}% busy"
    return None
