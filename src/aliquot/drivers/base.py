"""What Aliquot asks of a vendor's driver on this machine. aliquot.vendors.base has the part that does no I/O."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from aliquot.config.config import Config
from aliquot.drivers.errors import DriverError
from aliquot.drivers.runtime_inspector import RuntimeInspector
from aliquot.model.check import Check
from aliquot.model.device import Device
from aliquot.model.grant import Slice
from aliquot.model.hand_off import GpuNames
from aliquot.model.kind import Offer
from aliquot.model.request import Request
from aliquot.support.errors import AliquotError
from aliquot.vendors.base import ContainerEdits, Vendor

if TYPE_CHECKING:  # `aliquot run` has no use for these, and must start quickly.
    from aliquot.drivers.engines import Engine
    from aliquot.drivers.host_files import HostFiles
    from aliquot.drivers.meter import Meter, MeterSettings

Say = Callable[[str], None]  # tells the user something
VisibleAs = Literal["auto", "uuid", "index"]  # how a job's environment names its devices


class Partition(NamedTuple):
    """A slice that the hardware has been cut into, such as a vNPU."""

    id: int
    template: str
    in_use: bool  # False too if its container is running and has not opened it yet
    details: Hashable = None  # the driver's own description of it
    start: int | None = None  # a MIG instance's first position
    size: int | None = None  # and how many positions it takes


class Scan(NamedTuple):
    """What one look at the hardware found."""

    devices: tuple[Device, ...] = ()
    problems: tuple[str, ...] = ()
    # By the device's id. A device is left out if it can have none, or if the driver won't tell.
    partitions: Mapping[str, tuple[Partition, ...]] = MappingProxyType({})
    # By id, the driver's own description of each device that answered. Only that driver's package reads it.
    details: Mapping[str, object] = MappingProxyType({})


class BusySample(NamedTuple):
    """One process's share of one of the driver's sampling periods."""

    pid: int
    ended_s: float  # since 1970
    percent: int


class MemoryUse(NamedTuple):
    """Who holds a device's memory."""

    compute_bytes: dict[int, int]  # by the host's process id
    graphics_bytes: int


class Launch(NamedTuple):
    """A job that `aliquot run` is about to start."""

    command: Sequence[str]
    visible_as: VisibleAs
    say: Say


class Delivery(NamedTuple):
    """One vendor's slices, ready for a container that gets them through CDI and no vendor's runtime."""

    slices: Sequence[Slice]
    partitions: Mapping[str, Partition]  # by the device's id, for the slices that are one
    scan: Scan
    host_root: Path  # where this process sees the node's files
    state_dir: Path  # for files that containers need and the node lacks. It has the same path here and on the node.


class Partitioner(ABC):
    """Makes and removes the partitions that a Scan lists. Its methods raise DriverError if the driver refuses."""

    noun: str  # for one partition, such as vNPU
    device_noun = "device"  # for what it is cut from
    template_variable: str | None = None  # with which a container asks the vendor's runtime for a partition

    @abstractmethod
    def create(self, piece: Slice) -> Partition:
        """Cut a partition of the slice's template from its device."""

    @abstractmethod
    def refresh(self, device: Device, partition: Partition) -> Partition | None:
        """Return the partition that has this one's id now, if there is one."""

    @abstractmethod
    def destroy(self, device: Device, partition: Partition) -> None:
        """Give a partition's room back to its device."""

    def scattered_groups(self, partitions: Sequence[Partition]) -> int:
        """Return `Device.scattered_groups` for a device with these partitions."""
        return 0


class CgroupLimiter(ABC):
    """A limit that the driver itself keeps on the device memory of a cgroup. Its methods raise DriverError."""

    @abstractmethod
    def why_unavailable(self) -> str | None:
        """Return why this version of the driver has no such limit, or None if it has."""

    @abstractmethod
    def limit(self, device_id: str, cgroup: Path, memory_mib: int) -> None:
        """Set or change the limit, which takes root. `cgroup` is its folder, and the limit ends with it."""


class Driver(ABC):
    """Only `scan` has to be written. Making a driver must not touch the hardware, since most machines lack it."""

    partitioner: Partitioner | None = None  # needed if its scans list partitions
    cgroup_limiter: CgroupLimiter | None = None  # if some version of the driver has one

    def __init__(self, vendor: Vendor[Any], config: Config, clock: Callable[[], float] = time.monotonic) -> None:
        self.vendor = vendor
        self.config = config
        self.clock = clock

    # Discovery

    @abstractmethod
    def scan(self, offer: Offer) -> Scan:
        """Return this machine's devices as the node offers them. Faults go into the Scan, and are not raised."""

    def own_devices(self, scan: Scan) -> list[Device]:
        return [device for device in scan.devices if self.owns(device)]

    def owns(self, device: Device | Slice) -> bool:
        kind = self.config.kinds.get(device.kind)
        return kind is not None and kind.vendor == self.vendor.name

    def is_present(self, scan: Scan) -> bool:
        """Return whether the machine has this driver, going by a scan that has just been made."""
        return bool(self.own_devices(scan))

    # Jobs under `aliquot run`

    @property
    def job_noun(self) -> str:
        """What `aliquot run` calls one device."""
        return self.vendor.title

    @property
    def visible_variable(self) -> str:
        """The environment variable that lists the devices which a program may use."""
        return self.vendor.variables[0].name

    def number(self, device: Device | Slice) -> int:
        """Return the number that programs know a device by."""
        return device.index

    def is_named(self, device: Device, name: str) -> bool:
        """Return whether an entry of `visible_variable` means this device."""
        return name in (str(self.number(device)), device.id)

    def device_count(self, scan: Scan) -> int:
        """Return how many of its devices a program could open, including any that are not on offer."""
        return len(self.own_devices(scan))

    def job_request(self, device: Device, count: int, memory_mib: int | None, cores: int | None, say: Say) -> Request:
        """Turn the flags of `aliquot run` into a request for devices like this one."""
        if self.vendor.needs_limiter:
            return fraction_request(device.kind, count, memory_mib, cores)
        if memory_mib or cores:
            say(f"each {self.vendor.title} is given whole here, since a slice needs a container.")
        if memory_mib and memory_mib > device.memory_mib:
            return Request(device.kind, count, memory_mib)  # It needs a larger device, if there is one.
        return Request(device.kind, count)

    def job_environment(self, slices: Sequence[Slice], scan: Scan, launch: Launch) -> dict[str, str]:
        """Return the variables that keep a job to its slices. A job on another vendor's devices has none here."""
        if slices:
            return self.vendor.edits(slices, by_cdi_name=False).env
        if self.is_present(scan):
            return {self.visible_variable: self.vendor.no_device_value}
        return {}

    def memory_use(self, device_id: str) -> MemoryUse | None:
        """Return who holds a device's memory, or None if that can't be known."""
        return None

    def busy_percent(self, device_id: str, pids: Collection[int], board: Path) -> Mapping[int, float | None] | None:
        """Return each process's share of the device's time since the last call, or None if that can't be known.

        A process that is left out was idle, and one with None may have been anything. `board` is the file in which this
        machine's limiters record their jobs' work.
        """
        return None

    def busy_samples(self, device_id: str, since_s: float) -> list[BusySample] | None:
        """Return the driver's own samples after a time in seconds since 1970, or None if it gives none."""
        return None

    def pids_of_job(self, board: Path, job_id: int) -> set[int]:
        """Return the ids that the driver knows a job's processes by, as far as its limiter has posted them."""
        return set()

    # Containers

    def cdi_edits(self, delivery: Delivery) -> ContainerEdits:
        """Return the device nodes, the driver's files and the variables. Raise DriverError if the node lacks one."""
        raise DriverError(f"{self.vendor.title}s can't be delivered through CDI")

    def runtime_inspector(
        self, host: "HostFiles", engine: "Engine", device_ids: Collection[str], names: GpuNames | None
    ) -> RuntimeInspector:
        """A vendor that sets `reports_hand_offs` must write this. `names` overrides how devices are named."""
        raise AliquotError(f"the vendor {self.vendor.name} reports hand-offs, so its driver needs a runtime_inspector.")

    # The exporter and `aliquot top`

    def meter(self, settings: "MeterSettings") -> "Meter[Any] | None":
        """Return a new meter for its devices, or None to leave them out. aliquot.drivers.meter has an example."""
        return None

    # `aliquot doctor --node`, which asks only the drivers that are present

    status_command: str | None = None  # the vendor's tool that shows a device's state

    def sharing_checks(self, scan: Scan) -> Iterable[Check]:
        """Check that its devices can be shared as their kinds usually are."""
        return ()

    def checks(self, remote_engine: str | None) -> Iterable[Check]:
        """Check the driver itself. `remote_engine` is the address given with --remote-hostengine."""
        return ()

    def runtime_checks(self, host_root: Path) -> Iterable[Check]:
        """Check that the container runtime under this root can give its devices to containers."""
        return ()


def fraction_request(kind: str, count: int, memory_mib: int | None, cores: int | None) -> Request:
    """Turn the flags of `aliquot run` into a request for any share of a device."""
    if memory_mib is not None:
        return Request(kind, count, memory_mib=memory_mib, cores=cores or 0)
    if cores is None:
        return Request(kind, count)
    # A share of the device's time, given alone, is a share of its memory too.
    return Request(kind, count, memory_percent=cores or 100, cores=cores)
