"""This machine's devices as `aliquot run` sees them: which a job may use, and what other programs hold."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.drivers.base import Driver, MemoryUse
from aliquot.drivers.discovery import Discovery
from aliquot.host.fitting import machine_state
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.job import Job
from aliquot.host.processes import ProcessTree
from aliquot.host.state import ledger_path
from aliquot.model.device import Device
from aliquot.model.grant import Slice
from aliquot.model.kind import Offer
from aliquot.placement.fleet import NodeState
from aliquot.support.errors import InputError
from aliquot.support.native import BOARD_FILE
from aliquot.support.quantity import MIB

_SLOTS = 100  # Memory runs out first.
_OFFER = Offer(gpu_slots=_SLOTS, soft_chips=True, soft_slots=_SLOTS, in_containers=False)


class Machine:
    def __init__(self) -> None:
        self.config = Config()
        self._discovery = Discovery(self.config, _OFFER)
        self.drivers = self._discovery.drivers
        self.scan = self._discovery.scan()

    def rescan(self) -> None:
        self.scan = self._discovery.scan()

    def driver_of(self, device: Device | Slice) -> Driver:
        return self._discovery.driver_of(device)

    def drivers_for(self, noun: str | None) -> list[Driver]:
        """Return the drivers whose vendor calls a device that, such as GPU. None means all of them."""
        return [driver for driver in self.drivers if noun in (None, driver.vendor.noun)]

    def allowed(self, noun: str | None, environment: Mapping[str, str]) -> list[Device]:
        """Return the devices that a job may use, of the first vendor that has any with that noun."""
        for driver in self.drivers_for(noun):
            if devices := driver.own_devices(self.scan):
                return _left_by_variable(devices, driver, environment)
        return []

    def memory_use(self, device: Device | Slice) -> MemoryUse | None:
        for driver in self.drivers:
            if driver.owns(device):
                return driver.memory_use(device.id)
        return None  # Another release may have put a kind in the ledger that this one lacks.

    def busy_percent(self, piece: Slice, pids: Collection[int]) -> Mapping[int, float | None] | None:
        """Return each process's share of the device's time, since the last call or over the last second."""
        return self.driver_of(piece).busy_percent(piece.id, pids, ledger_path() / BOARD_FILE)

    def without_jobs(self, jobs: Sequence[Job]) -> NodeState:
        """Return the devices with no job on them, less what programs that were started some other way hold."""
        devices = []
        taken = []
        processes = cache(ProcessTree)  # slow to make, and needed only while a device has processes
        for device in self.scan.devices:
            for partition in self.scan.partitions.get(device.id, ()):
                taken.append(_slice_of(device, device.memory_mib, partition.template))
            use = self.memory_use(device)
            if use is None:
                devices.append(device)
                continue
            if foreign_bytes := _held_outside_jobs(device, use, jobs, processes):
                taken.append(_slice_of(device, math.ceil(foreign_bytes / MIB)))
            # A desktop never lets go, so the GPU is that much smaller rather than in use.
            left_mib = device.memory_mib - use.graphics_bytes // MIB
            devices.append(replace(device, memory_mib=max(1, left_mib)))
        return machine_state(tuple(devices), taken)


def _left_by_variable(devices: list[Device], driver: Driver, environment: Mapping[str, str]) -> list[Device]:
    """Return the devices that the driver's variable names. Like CUDA, stop at the first name that means none."""
    variable = driver.visible_variable
    if variable not in environment:
        return devices
    allowed = []
    for name in environment[variable].split(","):
        matches = [device for device in devices if driver.is_named(device, name.strip())]
        if len(matches) != 1:
            break
        allowed += matches
    if not allowed:
        raise InputError(f"{variable}={environment[variable]!r} leaves no device. Correct it, or unset it.")
    return allowed


def _slice_of(device: Device, memory_mib: int, template: str | None = None) -> Slice:
    piece = Slice(id=device.id, kind=device.kind, index=device.index, memory_mib=memory_mib, cores=0, template=template)
    return replace(piece, mode="soft") if device.soft and template is None else piece


def _held_outside_jobs(
    device: Device, use: MemoryUse, jobs: Sequence[Job], processes: Callable[[], ProcessTree]
) -> int:
    """Return the bytes that belong to no job."""
    if not use.compute_bytes:
        return 0
    job_pids: set[int] = set()
    counted_by_limiters = 0
    for job in jobs:
        for position, piece in enumerate(job.slices):
            if piece.id == device.id:
                folder = folder_of(job)
                job_pids |= processes().of_job(folder)
                counted_by_limiters += folder.counters().used_bytes[position]
    by_pid = sum(size for pid, size in use.compute_bytes.items() if pid not in job_pids)
    # Inside a container the driver's process ids are not ours, and then this is the lesser figure.
    by_difference = sum(use.compute_bytes.values()) - counted_by_limiters
    return max(0, min(by_pid, by_difference))
