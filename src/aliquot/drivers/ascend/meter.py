"""The exporter's meter for Ascend."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from aliquot.drivers.ascend.npu_meter import NpuMeter, npu_addresses
from aliquot.drivers.ascend.readings import NpuReading
from aliquot.drivers.ascend.vnpu_shares import with_vnpu_figures
from aliquot.drivers.meter import DeviceReading, Meter, MeterReport, Poll, Wanted
from aliquot.model.holding import Owner
from aliquot.model.shares import Shares


class MeteredNpu(DeviceReading, frozen=True, kw_only=True):
    """A chip in the common form, with what npu-exporter's metrics need."""

    partition_labels: ClassVar[tuple[str, str]] = ("template", "v_dev_id")

    npu: NpuReading

    def refine(self, shares: Shares, owners: Mapping[int, Owner]) -> Shares:
        return with_vnpu_figures(shares, self.npu, owners)


class AscendMeter(Meter[NpuReading]):
    source = "dcmi"

    def __init__(self, boards: Sequence[Path]) -> None:
        self._boards = boards
        self._chips: dict[str, NpuMeter] = {}

    def devices(self) -> list[str]:
        for card, chip in npu_addresses():
            name = f"npu-card{card}-chip{chip}"
            if name not in self._chips:
                self._chips[name] = NpuMeter((card, chip), self._boards)
        return list(self._chips)

    def read(self, device: str, wanted: Wanted) -> NpuReading:
        return self._chips[device].read()

    def report(self, polls: Sequence[Poll[NpuReading]], wanted: Wanted) -> MeterReport:
        return MeterReport([in_common_form(poll.reading) for poll in polls])


def in_common_form(npu: NpuReading) -> MeteredNpu:
    busy_percent = npu.number("utilization")
    return MeteredNpu(
        uuid=npu.uuid,
        name=f"NPU {npu.physical_id}",
        model=npu.name,
        index=npu.physical_id,
        device_file=f"davinci{npu.physical_id}",
        aliases=[f"npu{npu.physical_id}"],
        total_bytes=npu.memory_bytes,
        used_bytes=npu.used_bytes,
        busy_ratio=None if busy_percent is None else busy_percent / 100,
        temperature_c=npu.number("temperature"),
        power_w=npu.number("power"),
        processes=npu.processes,
        trouble="unhealthy" if npu.number("health_status") == 0 else "",
        npu=npu,
    )
