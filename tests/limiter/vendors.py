"""Runs one test on each vendor's devices. Its scripts get the names of tests.cuda or of tests.npu, and `allocators`."""

import json
import sys
import textwrap
from typing import NamedTuple

import pytest

from aliquot.model.grant import Slice


class Vendor(NamedTuple):
    model: str
    client: str
    allocators: str
    cann: str | None = None

    @property
    def preamble(self):
        return f"from tests.{self.client} import *\nfrom tests.limiter import {self.allocators} as allocators\n"

    def python(self, script):
        return [sys.executable, "-c", self.preamble + textwrap.dedent(script)]

    def lab(self, new_lab, count=1):
        lab = new_lab(f"{count}x{self.model}")
        lab.vendor, lab.python = self, self.python
        if self.cann:
            lab.is_ascend = True
            lab.machine.install_cann(self.cann)
        return lab


NVIDIA = Vendor("A100-80GB", "cuda", "allocators")
# Before 9.2 a call to AscendCL also reaches the runtime's hooks. From then on it doesn't.
CANN_9_1 = Vendor("Ascend910B3", "npu", "npu_allocators", "9.1")
CANN_9_2 = CANN_9_1._replace(cann="9.2")


def on(*vendors, slow=()):
    """Gives a test its `vendor`, and so its `any_lab`. Those in `slow` are left to `make test-slow`."""
    cases = []
    for vendor in (*vendors, *slow):
        marks = [pytest.mark.simulator_only] if vendor.cann else []
        if vendor in slow:
            marks.append(pytest.mark.slow)
        cases.append(pytest.param(vendor, marks=marks, id=f"CANN {vendor.cann}" if vendor.cann else "CUDA"))
    return pytest.mark.parametrize("vendor", cases)


def slices_of(lab, memory_mib, cores=0, **sizes):
    """One of each of the lab's devices."""
    devices = json.loads(lab.aliquot("devices", "--json")[0])["devices"]
    return tuple(
        Slice(device["id"], device["kind"], device["index"], memory_mib, cores, mode=_mode_of(device), **sizes)
        for device in devices
    )


def _mode_of(device):
    return "fraction" if device["kind"] == "nvidia" else "soft"
