"""NVIDIA GPUs, through NVML."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pynvml

from aliquot.drivers.base import MemoryUse
from aliquot.drivers.errors import DriverAbsentError, DriverError
from aliquot.drivers.nvidia.gpu_shares import Sample
from aliquot.support.quantity import MIB

_ABSENT = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_UNSUPPORTED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_NO_PERMISSION)
NVLINK = 2  # nvidia-ml-py's own constants for this have been tuples in some releases.


class Gpu(NamedTuple):
    position: int  # NVML's index
    uuid: str
    name: str
    memory_mib: int | None  # None on a GPU that shares the host's memory
    numa: int | None
    mig: bool
    needs_reset: bool
    exclusive: bool = False  # its compute mode lets one process use it at a time
    prohibited: bool = False  # or none


def driver_error(subject: str, error: pynvml.NVMLError) -> DriverError:
    if error.value in _ABSENT:
        return DriverAbsentError(f"NVML: {error}")
    return DriverError(f"{subject}: {error}", unsupported=error.value in _UNSUPPORTED)


def _call(function: str, *arguments: object, absent: object = None) -> Any:
    """`absent` is the result for a call whose way of saying "none" is NOT_FOUND."""
    try:
        return getattr(pynvml, function)(*arguments)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NOT_FOUND and absent is not None:
            return absent
        raise driver_error(function, error) from None


def _optional(function: str, *arguments: object) -> Any:
    try:
        return _call(function, *arguments)
    except DriverError as error:
        if error.unsupported:
            return None
        raise


class Nvml:
    def __init__(self) -> None:
        _call("nvmlInit")
        self._events: Any = None
        self._watched: set[str] = set()

    def versions(self) -> tuple[str, str]:
        """The driver's, and NVML's."""
        return _call("nvmlSystemGetDriverVersion"), _call("nvmlSystemGetNVMLVersion")

    def architecture(self, index: int) -> int:
        """Such as 80 for sm_80."""
        major, minor = _call("nvmlDeviceGetCudaComputeCapability", _call("nvmlDeviceGetHandleByIndex", index))
        return int(10 * major + minor)

    def count(self) -> int:
        return int(_call("nvmlDeviceGetCount"))

    def gpu(self, index: int) -> Gpu:
        handle = _call("nvmlDeviceGetHandleByIndex", index)
        memory = _optional("nvmlDeviceGetMemoryInfo", handle)
        nodes = _optional("nvmlDeviceGetMemoryAffinity", handle, 1, pynvml.NVML_AFFINITY_SCOPE_NODE)
        mig = _optional("nvmlDeviceGetMigMode", handle)
        rows = _optional("nvmlDeviceGetRemappedRows", handle)
        mode = _optional("nvmlDeviceGetComputeMode", handle)
        return Gpu(
            position=index,
            uuid=_call("nvmlDeviceGetUUID", handle),
            name=_call("nvmlDeviceGetName", handle),
            memory_mib=memory.total // MIB if memory else None,
            numa=(nodes[0] & -nodes[0]).bit_length() - 1 if nodes and nodes[0] else None,
            mig=bool(mig and mig[0]),
            needs_reset=bool(rows and (rows[2] or rows[3])),
            exclusive=mode in (pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, pynvml.NVML_COMPUTEMODE_EXCLUSIVE_THREAD),
            prohibited=mode == pynvml.NVML_COMPUTEMODE_PROHIBITED,
        )

    def use(self, uuid: str) -> MemoryUse:
        handle = _call("nvmlDeviceGetHandleByUUID", uuid)
        compute, graphics = (
            {process.pid: process.usedGpuMemory or 0 for process in _optional(function, handle) or ()}
            for function in ("nvmlDeviceGetComputeRunningProcesses", "nvmlDeviceGetGraphicsRunningProcesses")
        )
        return MemoryUse(compute, sum(size for pid, size in graphics.items() if pid not in compute))

    def samples(self, uuid: str, since_us: int) -> list[Sample]:
        """The utilisation of the processes that have been busy, by the host's ids."""
        handle = _call("nvmlDeviceGetHandleByUUID", uuid)
        samples = _call("nvmlDeviceGetProcessUtilization", handle, since_us, absent=())
        return [Sample(sample.pid, sample.timeStamp, sample.smUtil) for sample in samples]

    def linked(self, index: int, other: int) -> bool:
        """Whether NVLink joins the two, directly or through a switch."""
        handles = [_call("nvmlDeviceGetHandleByIndex", at) for at in (index, other)]
        return bool(_optional("nvmlDeviceGetP2PStatus", *handles, NVLINK) == pynvml.NVML_P2P_STATUS_OK)

    def watch_xids(self, gpu: Gpu) -> None:
        if gpu.uuid not in self._watched:
            self._events = self._events or _optional("nvmlEventSetCreate")
            if self._events:
                handle = _call("nvmlDeviceGetHandleByIndex", gpu.position)
                _optional("nvmlDeviceRegisterEvents", handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
            self._watched.add(gpu.uuid)

    def new_xids(self) -> Iterator[tuple[str, int]]:
        """Each (UUID, code) since the last call, for the watched GPUs that still answer."""
        for _ in range(1000 if self._events else 0):
            try:
                event = _call("nvmlEventSetWait_v2", self._events, 0)
                yield _call("nvmlDeviceGetUUID", event.device), event.eventData
            except DriverError:  # A timeout is how NVML says that there are no more.
                return
