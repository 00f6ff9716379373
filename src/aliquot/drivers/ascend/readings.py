"""What one look at an Ascend chip gives."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from aliquot.model.readings import Missing, Process

Figure = int | float | Missing


class VnpuReading(Struct, frozen=True):
    id: int
    template: str
    ai_cores: int
    memory_bytes: int | None  # its size
    used_bytes: int | None
    busy_ratio: float | None  # of its own AI cores


class NpuReading(Struct, frozen=True):
    physical_id: int
    card: int
    uuid: str
    name: str  # as npu-exporter's model_name, such as 910B3-Ascend-V1
    pci_bus_id: str
    ai_cores: int | None
    memory_bytes: int | None  # HBM where a chip has it, and DDR otherwise
    used_bytes: int | None
    fields: dict[str, Figure]  # by what follows npu_chip_info_ in npu-exporter's names, in its units
    processes: tuple[Process, ...] | None = None
    vnpus: tuple[VnpuReading, ...] | None = ()  # None if the driver won't tell this user
    logic_id: int = 0

    def number(self, field: str) -> float | None:
        value = self.fields.get(field)
        return None if isinstance(value, Missing) else value

    def without_figures(self) -> Self:
        failed: dict[str, Figure] = dict.fromkeys(self.fields, Missing.FAILED)
        vnpus = self.vnpus
        if vnpus:
            vnpus = tuple(replace(vnpu, used_bytes=None, busy_ratio=None) for vnpu in vnpus)
        return replace(self, fields=failed, used_bytes=None, processes=None, vnpus=vnpus)
