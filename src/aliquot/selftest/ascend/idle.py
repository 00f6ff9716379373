"""Whether anything uses a chip, as its driver tells it."""

from aliquot.drivers.ascend.dcmi import Npu
from aliquot.drivers.ascend.npu_meter import NpuMeter
from aliquot.drivers.errors import DriverError
from aliquot.selftest.base import IDLE_PERCENT
from aliquot.support.text import plural


def npu_use(npu: Npu) -> str | None:
    """Return why the chip is not idle, or None."""
    if npu.vnpus:
        return f"it has {plural(len(npu.vnpus), 'vNPU')}"
    try:
        reading = NpuMeter(npu.address).read()
    except DriverError as error:
        return f"its use is unknown: {error}"
    # A user who isn't told of vNPUs can't make any either, and so leaves the chip alone in any case.
    if reading.processes is None and npu.vnpus is not None:
        return "the driver doesn't list its programs"
    if reading.processes:
        return f"it has {plural(len(reading.processes), 'program')}"
    percent = reading.fields.get("utilization")
    if isinstance(percent, int | float) and percent > IDLE_PERCENT:
        return f"it is {percent:.0f}% busy"
    return None
