"""Whether an Ascend chip can be cut into vNPUs on this host."""

import ctypes
import functools
import re

from aliquot.drivers.ascend.dcmi import Dcmi, Npu
from aliquot.drivers.errors import DriverError
from aliquot.vendors.ascend.catalog import Chip

CONTAINER_MODE = 0  # the vNPU mode that isn't for virtual machines
_SMP_MODE = 1  # a work mode
_FIRST_RELEASE_FOR_910C = 26


class Slicing:
    """A question that the driver won't answer is no obstacle: it refuses most of them in a container."""

    def __init__(self, dcmi: Dcmi) -> None:
        self._dcmi = dcmi

    def obstacle(self, npu: Npu, chip: Chip) -> str | None:
        """Return why the chip can't be sliced here, if it can't."""
        # An ordinary user may never create a vNPU, so a refusal then says nothing about the host.
        is_ordinary_user = npu.vnpus is None
        if not (chip.slices_in_a_vm or is_ordinary_user or self._may_create):
            return "the driver slices no 910 in a virtual machine, nor for an unprivileged container"
        if self._is_smp(npu):
            return "the server's chips work in SMP mode, and slicing needs AMP mode, which the BMC sets"
        if npu.name == "Ascend910" and self._is_older_than(_FIRST_RELEASE_FOR_910C):
            return f"slicing a 910C needs driver {_FIRST_RELEASE_FOR_910C}.0 or newer"
        if self._vnpu_mode() != CONTAINER_MODE:
            return "the driver's vNPU mode is set for virtual machines, and not for containers"
        return None

    @functools.cached_property
    def _may_create(self) -> bool:
        """Asked once, since the driver logs an error for it."""
        return self._dcmi.may_create_vnpus()

    def _is_smp(self, npu: Npu) -> bool:
        mode = ctypes.c_ubyte()
        try:
            self._dcmi.call("dcmi_get_npu_work_mode", npu.address.card, ctypes.byref(mode))
        except DriverError:
            return False
        return "910" in npu.name and mode.value == _SMP_MODE

    def _is_older_than(self, release: int) -> bool:
        try:
            major = re.match(r"\d+", self._dcmi.driver_version())
        except DriverError:
            return False
        return major is not None and int(major[0]) < release

    def _vnpu_mode(self) -> int:
        try:
            return self._dcmi.number("dcmi_get_vdevice_mode")
        except DriverError:
            return CONTAINER_MODE
