"""The limit that NVIDIA's driver keeps on a cgroup's device memory, from version 615 on."""

import ctypes
import os
from pathlib import Path
from typing import NamedTuple

import pynvml

from aliquot.drivers.base import CgroupLimiter
from aliquot.drivers.nvidia import nvml_raw
from aliquot.drivers.nvidia.nvml import Nvml, driver_error
from aliquot.drivers.versions import is_older
from aliquot.support.quantity import MIB

FIRST_DRIVER = 615

_SET = "nvmlDeviceSetMemoryLimits_v1"
_GET = "nvmlDeviceGetMemoryLimits_v1"


# nvidia-ml-py has these only from 13.615 on, and older releases are supported.
class SetLimits(ctypes.Structure):
    _fields_ = (("nameSpace", ctypes.c_char_p), ("softLimit", ctypes.c_ulonglong), ("hardLimit", ctypes.c_ulonglong))


class GetLimits(ctypes.Structure):
    _fields_ = (*SetLimits._fields_, ("currentUsed", ctypes.c_ulonglong))


class CgroupMemory(NamedTuple):
    limit_bytes: int
    used_bytes: int


class NvidiaCgroupLimiter(CgroupLimiter):
    def __init__(self, nvml: Nvml) -> None:
        self._nvml = nvml

    def why_unavailable(self) -> str | None:
        version, _ = self._nvml.versions()
        if hasattr(pynvml.nvmlLib, _SET) and not is_older(version, str(FIRST_DRIVER)):
            return None
        return f"NVIDIA's driver {version} has no memory limit for a cgroup, which came with {FIRST_DRIVER}"

    def limit(self, device_id: str, cgroup: Path, memory_mib: int) -> None:
        try:
            handle = pynvml.nvmlDeviceGetHandleByUUID(device_id)
            # The driver refuses more than the GPU has, which a node that scales memory may have granted.
            hard_bytes = min(memory_mib * MIB, pynvml.nvmlDeviceGetMemoryInfo(handle).total)
            # A soft limit is added to the cgroup's ancestors, and stays there when a container ends. So there is none.
            _call(_SET, handle, SetLimits(os.fsencode(cgroup), 0, hard_bytes))
        except pynvml.NVMLError as error:
            raise driver_error(_SET, error) from None

    def read(self, device_id: str, cgroup: Path) -> CgroupMemory:
        """Return the limit that holds in a cgroup, and what counts against it. Raise DriverError if there is none."""
        limits = GetLimits(os.fsencode(cgroup))
        try:
            _call(_GET, pynvml.nvmlDeviceGetHandleByUUID(device_id), limits)
        except pynvml.NVMLError as error:
            raise driver_error(_GET, error) from None
        return CgroupMemory(limit_bytes=limits.hardLimit, used_bytes=limits.currentUsed)


def _call(function: str, handle: object, limits: ctypes.Structure) -> None:
    status = nvml_raw.function(function)(handle, ctypes.byref(limits))
    if status != pynvml.NVML_SUCCESS:
        raise pynvml.NVMLError(status)
