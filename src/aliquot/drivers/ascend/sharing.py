"""Whether several containers can open an Ascend chip, as soft slices need, and making it so.

Huawei's kernel driver ties a chip to the first mount namespace that opens it, unless the chip's share flag is set. It
exempts the host's own namespace, and never minds a second process of the same one. So jobs under `aliquot run` need no
flag, and pods do. A reboot clears it.
"""

from typing import NamedTuple

from aliquot.drivers.ascend.dcmi import ChipInUseError, Dcmi, DcmiError, Npu
from aliquot.drivers.errors import DriverError
from aliquot.drivers.versions import is_older
from aliquot.vendors.ascend.catalog import Chip

OLDEST_DRIVER = "25.5"

_910C = "Ascend910"


class Obstacle(NamedTuple):
    reason: str
    passes: bool = False  # by itself, once the chip's containers have gone


_NOT_SET = Obstacle("its share flag is off, and only the node's agent sets it", passes=True)
_IN_USE = Obstacle("its share flag can't be set until the containers that use it have ended", passes=True)
_NOT_ALLOWED = Obstacle("the driver shares no chip in a virtual machine, nor for an unprivileged agent")


def obstacle_to_sharing(dcmi: Dcmi, npu: Npu, chip: Chip, *, may_switch: bool) -> Obstacle | None:
    """Return why pods can't have soft slices of the chip, or None if they can. `may_switch` sets what is missing."""
    if not chip.has_soft_mode:
        return Obstacle(f"an {chip.word} has none")
    try:
        version = dcmi.driver_version()
        if is_older(version, OLDEST_DRIVER):
            return Obstacle(f"it needs driver {OLDEST_DRIVER} or newer, and this is {version}")
        if npu.vnpus:
            return Obstacle("it still holds vNPUs", passes=True)
        if _is_ready(dcmi, npu):
            return None
        if not may_switch:
            return _NOT_SET
        _switch(dcmi, npu)
        return None if _is_ready(dcmi, npu) else Obstacle("the driver took its share flag, and still reports it off")
    except ChipInUseError:
        return _IN_USE
    except DriverError as error:
        if isinstance(error, DcmiError) and error.denied:
            return _NOT_ALLOWED
        # A chip that has failed to answer once may hold soft slices, so it must not be offered for templates.
        return Obstacle(str(error), passes=not error.unsupported)


def _is_ready(dcmi: Dcmi, npu: Npu) -> bool:
    return dcmi.is_shared(npu.address) and not _has_joined_dies(dcmi, npu)


def _switch(dcmi: Dcmi, npu: Npu) -> None:
    dcmi.set_shared(npu.address, shared=True)
    if _has_joined_dies(dcmi, npu):
        dcmi.let_dies_work_apart()


def _has_joined_dies(dcmi: Dcmi, npu: Npu) -> bool:
    """A soft slice of a 910C is of one die. By default, DCMI and npu-smi fail in a container that lacks the other."""
    if npu.name != _910C:
        return False
    try:
        return not dcmi.dies_work_apart()
    except DriverError as error:
        if error.unsupported:  # An older driver has no such setting, and CANN runs without it.
            return False
        raise
