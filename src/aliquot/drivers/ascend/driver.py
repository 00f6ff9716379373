"""Ascend's driver, behind the vendor seam."""

from typing import TYPE_CHECKING

from aliquot.drivers.ascend.dcmi import Dcmi
from aliquot.drivers.ascend.scanner import NpuScanner
from aliquot.drivers.base import Driver, Scan
from aliquot.drivers.health import noting_faults
from aliquot.model.kind import Offer

if TYPE_CHECKING:
    from aliquot.drivers.ascend.meter import AscendMeter
    from aliquot.drivers.meter import MeterSettings


class AscendDriver(Driver):
    dcmi: Dcmi | None = None  # until a scan finds the driver
    _scanner: NpuScanner | None = None

    def scan(self, offer: Offer) -> Scan:
        problems: list[str] = []
        if self._scanner is None:
            with noting_faults("Ascend driver", problems):
                self.dcmi = Dcmi()
                self._scanner = NpuScanner(self.dcmi, self.config)
        if self._scanner is None:
            return Scan(problems=tuple(problems))
        return self._scanner.scan(offer)

    def meter(self, settings: "MeterSettings") -> "AscendMeter":
        from aliquot.drivers.ascend.meter import AscendMeter

        return AscendMeter()
