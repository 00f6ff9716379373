"""A made-up vendor, whole. Importing this module registers it, so only other processes do.

Its machine has two XPUs of 32 GiB. The file that ACME_PROCESSES names says who is using the first.
"""

import json
import os
from pathlib import Path

from aliquot.drivers.base import Driver, Scan
from aliquot.drivers.meter import DeviceReading, SimpleMeter
from aliquot.drivers.registry import register_driver
from aliquot.model.device import Device
from aliquot.model.kind import Kind, Resources
from aliquot.model.readings import Process
from aliquot.model.request import Request
from aliquot.vendors.base import ContainerEdits, Rounded, RuntimeVariable, Vendor
from aliquot.vendors.fractions import FractionRule
from aliquot.vendors.registry import register_vendor

MEMORY_MIB = 32768
PAGE_MIB = 1024  # Slices come in whole pages.
VARIABLE = "ACME_VISIBLE_XPUS"


def xpu(id, index, memory_mib=MEMORY_MIB):
    return Device(id, kind="xpu", model="Acme X1", index=index, memory_mib=memory_mib, slots=4)


class Acme(Vendor):
    name = "acme"
    noun = "XPU"
    title = "Acme XPU"
    modes = ("fraction",)
    resource_pattern = "acme[.]example/"
    variables = (RuntimeVariable(VARIABLE, annotation_prefix="xpus.grant.aliquot.io/"),)

    def kinds(self):
        return [Kind(name="xpu", vendor=self.name, resources=Resources.named_after("acme.example/xpu"))]

    def round(self, kind, written, warnings):
        figures = {"count": 1} | {role: figure.value for role, figure in written.items()}
        if "memory" not in figures:
            return Rounded(Request(kind.name, figures["count"]), figures)
        pages = (figures["memory"] + PAGE_MIB - 1) // PAGE_MIB
        figures["memory"] = pages * PAGE_MIB
        request = Request(kind.name, figures["count"], figures["memory"], cores=figures.get("cores", 0))
        return Rounded(request, figures)

    def fit_rule(self, kind):
        return FractionRule(self.noun)

    def knows_model(self, model, kinds):
        return model.startswith("Acme")

    def described(self, device, kinds, offer, always_slice):
        return xpu(device.id, len(device.earlier), device.memory_mib or MEMORY_MIB)

    def edits(self, slices, *, by_cdi_name):
        return ContainerEdits({VARIABLE: ",".join(f"x{piece.index}" for piece in slices)})


class AcmeMeter(SimpleMeter):
    source = "acme"

    def devices(self):
        return ["XPU-0"]

    def read(self, device, wanted):
        listed = json.loads(Path(os.environ["ACME_PROCESSES"]).read_text())
        processes = [Process(**process) for process in listed]
        return DeviceReading(uuid=device, name="XPU 0", model="Acme X1", processes=processes)


class AcmeDriver(Driver):
    def scan(self, offer):
        return Scan(devices=(xpu("XPU-0", 0), xpu("XPU-1", 1)))

    def meter(self, settings):
        return AcmeMeter()


register_vendor(Acme())
register_driver("acme", AcmeDriver)
