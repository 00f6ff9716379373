"""Ascend's driver, behind the vendor seam."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from msgspec.structs import replace

from aliquot.drivers.ascend.dcmi import Dcmi, Npu
from aliquot.drivers.ascend.npu_shares import NpuShares
from aliquot.drivers.ascend.partitioner import VnpuPartitioner
from aliquot.drivers.ascend.scanner import NpuScanner, npus_in
from aliquot.drivers.base import Delivery, Driver, Launch, MemoryUse, Say, Scan, fraction_request
from aliquot.drivers.board import pids_of_job
from aliquot.drivers.errors import DriverError
from aliquot.drivers.health import noting_faults
from aliquot.model.check import Check
from aliquot.model.device import Device
from aliquot.model.grant import Slice
from aliquot.model.kind import Offer
from aliquot.model.request import Request
from aliquot.vendors.ascend.kinds import chips_in
from aliquot.vendors.ascend.runtime import NPU_VARIABLE
from aliquot.vendors.base import ContainerEdits

if TYPE_CHECKING:
    from aliquot.drivers.ascend.meter import AscendMeter
    from aliquot.drivers.meter import MeterSettings


class AscendDriver(Driver):
    visible_variable = NPU_VARIABLE
    status_command = "npu-smi info"

    dcmi: Dcmi | None = None  # until a scan finds the driver
    _scanner: NpuScanner | None = None
    _npus: Mapping[str, Npu] = MappingProxyType({})  # of the last scan, by UUID

    def scan(self, offer: Offer) -> Scan:
        problems: list[str] = []
        if self._scanner is None:
            with noting_faults("Ascend driver", problems):
                self.dcmi = Dcmi()
                self._scanner = NpuScanner(self.dcmi, self.config)
        if self.dcmi is None or self._scanner is None:
            return Scan(problems=tuple(problems))
        scan = self._scanner.scan(offer)
        self._npus = npus_in(scan)
        self.partitioner = VnpuPartitioner(self.dcmi, self._npus)
        return scan

    def is_present(self, scan: Scan) -> bool:
        return self.dcmi is not None

    def number(self, device: Device | Slice) -> int:
        # CANN goes by logic ids.
        npu = self._npus.get(device.id)
        return npu.logic_id if npu else device.index

    def is_named(self, device: Device, name: str) -> bool:
        return name == str(self.number(device))

    def job_request(self, device: Device, count: int, memory_mib: int | None, cores: int | None, say: Say) -> Request:
        has_size = memory_mib is not None or cores is not None
        if has_size and device.soft:
            return replace(fraction_request(device.kind, count, memory_mib, cores), mode="soft")
        if has_size:
            say(f"{device.kind} chips are given whole, since they have no soft mode.")
        chip = chips_in(self.config.kinds)[device.kind]
        if chip.paired and count % 2:
            count += 1
            say(f"whole {device.kind} chips come in pairs, so the job gets {count}.")
        return Request(device.kind, count, memory_mib=memory_mib)

    def job_environment(self, slices: Sequence[Slice], scan: Scan, launch: Launch) -> dict[str, str]:
        if not self._npus:
            return {}
        numbers = sorted(self.number(piece) for piece in slices)
        return {NPU_VARIABLE: ",".join(str(number) for number in numbers)}

    def memory_use(self, device_id: str) -> MemoryUse | None:
        npu = self._npus.get(device_id)
        if self.dcmi is None or npu is None:
            return None
        try:
            return MemoryUse(self.dcmi.memory_by_process(npu.address), graphics_bytes=0)
        except DriverError:
            return None

    def pids_of_job(self, board: Path, job_id: int) -> set[int]:
        return pids_of_job(board, job_id, by_lock=True)

    def busy_percent(self, device_id: str, pids: Collection[int], board: Path) -> dict[int, float | None] | None:
        npu = self._npus.get(device_id)
        if self.dcmi is None or npu is None:
            return None
        busy_ratio = None
        with suppress(DriverError):
            busy_ratio = self.dcmi.busy_ratio(npu.address)
        shares = self._shares.setdefault(device_id, NpuShares(device_id, [board]))
        return {pid: None if ratio is None else 100 * ratio for pid, ratio in shares.read(pids, busy_ratio).items()}

    @cached_property
    def _shares(self) -> dict[str, NpuShares]:
        return {}  # by UUID

    def cdi_edits(self, delivery: Delivery) -> ContainerEdits:
        from aliquot.drivers.ascend.cdi import npu_edits

        return npu_edits(delivery)

    def sharing_checks(self, scan: Scan) -> Iterable[Check]:
        from aliquot.drivers.ascend.checks import check_slicing

        return check_slicing(scan, self.config)

    def checks(self, remote_engine: str | None) -> Iterable[Check]:
        from aliquot.drivers.ascend.checks import check_version, check_vnpu_mode

        if self.dcmi is None:
            return []
        return [check_version(self.dcmi), check_vnpu_mode(self.dcmi)]

    def runtime_checks(self, host_root: Path) -> Iterable[Check]:
        from aliquot.drivers.ascend.checks import check_runtime

        kinds = self.config.kinds_of(self.vendor.name).values()
        return [check_runtime(host_root, has_runtime_class=any(kind.runtime_class for kind in kinds))]

    def meter(self, settings: "MeterSettings") -> "AscendMeter":
        from aliquot.drivers.ascend.meter import AscendMeter

        return AscendMeter(settings.boards)
