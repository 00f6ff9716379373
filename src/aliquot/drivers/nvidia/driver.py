"""NVIDIA's driver, behind the vendor seam."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from aliquot.drivers.base import BusySample, Delivery, Driver, Launch, MemoryUse, Scan
from aliquot.drivers.board import pids_of_job
from aliquot.drivers.errors import DriverError
from aliquot.drivers.health import noting_faults
from aliquot.drivers.nvidia.cgroup_limits import NvidiaCgroupLimiter
from aliquot.drivers.nvidia.gpu_shares import GpuShares
from aliquot.drivers.nvidia.nvml import Nvml
from aliquot.drivers.nvidia.scanner import GpuScanner
from aliquot.drivers.runtime_inspector import RuntimeInspector
from aliquot.model.check import Check
from aliquot.model.device import Device
from aliquot.model.grant import Slice
from aliquot.model.hand_off import GpuNames
from aliquot.model.kind import Offer
from aliquot.vendors.base import ContainerEdits
from aliquot.vendors.nvidia.runtime import GPU_VARIABLE

if TYPE_CHECKING:
    from aliquot.drivers.engines import Engine
    from aliquot.drivers.host_files import HostFiles
    from aliquot.drivers.meter import MeterSettings
    from aliquot.drivers.nvidia.meter import NvidiaMeter


class NvidiaDriver(Driver):
    job_noun = "GPU"
    visible_variable = GPU_VARIABLE
    status_command = "nvidia-smi"

    nvml: Nvml | None = None  # until a scan finds the driver
    _scanner: GpuScanner | None = None

    def scan(self, offer: Offer) -> Scan:
        problems: list[str] = []
        if self._scanner is None:
            with noting_faults("NVIDIA driver", problems):
                self.nvml = Nvml()
                self._scanner = GpuScanner(self.nvml, self.clock)
                self.partitioner = self._scanner.partitioner
                self.cgroup_limiter = NvidiaCgroupLimiter(self.nvml)
        if self._scanner is None:
            return Scan(problems=tuple(problems))
        return self._scanner.scan(offer)

    def is_present(self, scan: Scan) -> bool:
        return self.nvml is not None

    def is_named(self, device: Device, name: str) -> bool:
        # CUDA takes an index, or any start of a UUID.
        return name == str(device.index) or (name.startswith("GPU-") and device.id.startswith(name))

    def device_count(self, scan: Scan) -> int:
        if self.nvml:
            with suppress(DriverError):
                return self.nvml.count()
        return super().device_count(scan)

    def job_environment(self, slices: Sequence[Slice], scan: Scan, launch: Launch) -> dict[str, str]:
        from aliquot.drivers.nvidia.visible import gpu_variables

        return gpu_variables(slices, self.device_count(scan), launch)

    def memory_use(self, device_id: str) -> MemoryUse | None:
        if self.nvml is None:
            return None
        try:
            return self.nvml.use(device_id)
        except DriverError:
            return None

    def pids_of_job(self, board: Path, job_id: int) -> set[int]:
        return pids_of_job(board, job_id)

    def busy_percent(self, device_id: str, pids: Collection[int], board: Path) -> dict[int, float] | None:
        if self.nvml is None:
            return None
        if device_id not in self._shares:
            self._shares[device_id] = GpuShares(device_id, [board])
        try:
            ratios = self._shares[device_id].read(pids, partial(self.nvml.samples, device_id))
        except DriverError:
            return None
        if ratios is None:
            return None
        return {pid: 100 * ratio for pid, ratio in ratios.items()}

    def busy_samples(self, device_id: str, since_s: float) -> list[BusySample] | None:
        if self.nvml is None:
            return None
        try:
            samples = self.nvml.samples(device_id, round(since_s * 1e6))
        except DriverError:
            return None
        # Drivers have been seen to pad the list with nonsense.
        return [BusySample(pid, stamp_us / 1e6, percent) for pid, stamp_us, percent in samples if 0 < percent <= 100]

    @cached_property
    def _shares(self) -> dict[str, GpuShares]:
        return {}  # by UUID

    def cdi_edits(self, delivery: Delivery) -> ContainerEdits:
        from aliquot.drivers.nvidia.cdi import gpu_edits

        return gpu_edits(delivery)

    def runtime_inspector(
        self, host: "HostFiles", engine: "Engine", device_ids: Collection[str], names: GpuNames | None
    ) -> RuntimeInspector:
        from aliquot.drivers.nvidia.runtime_inspector import NvidiaRuntimeInspector

        return NvidiaRuntimeInspector(host, engine, device_ids, names)

    def sharing_checks(self, scan: Scan) -> Iterable[Check]:
        from aliquot.drivers.nvidia.checks import check_compute_modes

        return check_compute_modes(self.own_devices(scan))

    def checks(self, remote_engine: str | None) -> Iterable[Check]:
        from aliquot.drivers.nvidia.checks import check_driver

        return check_driver(self.nvml, remote_engine) if self.nvml else ()

    def meter(self, settings: "MeterSettings") -> "NvidiaMeter":
        from aliquot.drivers.nvidia.meter import NvidiaMeter

        return NvidiaMeter(settings)
