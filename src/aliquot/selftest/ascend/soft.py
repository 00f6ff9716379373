"""Checks soft slices, and the flag that pods need for them. No setting of a chip is changed."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from aliquot.drivers.ascend.dcmi import Dcmi, Npu
from aliquot.drivers.errors import DriverError
from aliquot.host.machine import Machine
from aliquot.model.device import Device
from aliquot.selftest.ascend.harness import ChipHarness
from aliquot.selftest.ascend.names import SOFT_CHECKS, SOFT_PREFIX
from aliquot.selftest.results import Verdict
from aliquot.selftest.run import Run
from aliquot.selftest.slices.checks import check_slices
from aliquot.selftest.slices.harness import new_state_dir
from aliquot.support.text import plural


def check_share_flags(dcmi: Dcmi, npus: Collection[Npu]) -> Verdict:
    """Without its flag a chip takes one container at a time. The host's own processes may always share it."""
    try:
        unshared = sorted(npu.physical_id for npu in npus if not dcmi.is_shared(npu.address))
    except DriverError as error:
        if not error.unsupported:
            raise
        return Verdict("skip", "this driver or chip has no share flag, so pods can't have soft slices. Jobs can")
    if not unshared:
        return Verdict("pass", f"containers may share {plural(len(npus), 'chip')}")
    numbers = ", ".join(map(str, unshared))
    return Verdict(
        "skip", f"the share flag is off on chip {numbers}. Only pods need it, and an agent in soft mode sets it"
    )


def check_soft_slices(held: Sequence[Device], npus: Mapping[str, Npu], dcmi: Dcmi, run: Run) -> None:
    """Test the first of the held chips that `aliquot run` would slice."""
    if not any(name in run.asked for name in SOFT_CHECKS):
        return
    soft_ids = {device.id for device in Machine().scan.devices if device.soft}
    device = next((device for device in held if device.id in soft_ids), None)
    if device is None:
        run.skip(SOFT_CHECKS, f"an {held[0].kind} has no soft slices")
        return
    folder = run.cleanup.enter_context(new_state_dir())

    def start() -> ChipHarness:
        harness = ChipHarness(device, npus[device.id], dcmi, Path(folder), run.hold.keep)
        harness.require_cann()
        return harness

    if harness := run.prepare(SOFT_CHECKS, start):
        check_slices(harness, run, SOFT_PREFIX)
