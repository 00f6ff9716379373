"""NVIDIA's driver, behind the vendor seam."""

from typing import TYPE_CHECKING

from aliquot.drivers.base import Driver, Scan
from aliquot.drivers.health import noting_faults
from aliquot.drivers.nvidia.nvml import Nvml
from aliquot.drivers.nvidia.scanner import GpuScanner
from aliquot.model.kind import Offer

if TYPE_CHECKING:
    from aliquot.drivers.meter import MeterSettings
    from aliquot.drivers.nvidia.meter import NvidiaMeter


class NvidiaDriver(Driver):
    nvml: Nvml | None = None  # until a scan finds the driver
    _scanner: GpuScanner | None = None

    def scan(self, offer: Offer) -> Scan:
        problems: list[str] = []
        if self._scanner is None:
            with noting_faults("NVIDIA driver", problems):
                self.nvml = Nvml()
                self._scanner = GpuScanner(self.nvml, self.clock)
        if self._scanner is None:
            return Scan(problems=tuple(problems))
        return self._scanner.scan(offer)

    def meter(self, settings: "MeterSettings") -> "NvidiaMeter":
        from aliquot.drivers.nvidia.meter import NvidiaMeter

        return NvidiaMeter(settings)
