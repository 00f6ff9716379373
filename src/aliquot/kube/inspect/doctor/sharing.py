"""Whether a node's devices can be shared as their kinds usually are."""

from collections.abc import Iterator

from aliquot.config.config import Config
from aliquot.drivers.discovery import EXCLUSIVE, WHOLE_ONLY, Scan
from aliquot.model.check import Check
from aliquot.model.device import Device
from aliquot.vendors.ascend.kinds import chips_in


def check_sharing(scan: Scan, config: Config) -> Iterator[Check]:
    sliceable_kinds = {word for word, chip in chips_in(config.kinds).items() if chip.templates}
    chips = [device for device in scan.devices if device.kind in sliceable_kinds]
    if chips:
        yield _check_vnpus(scan, chips)
    exclusive = [device for device in scan.devices if EXCLUSIVE in device.notes]
    if exclusive:
        detail = "; ".join(f"GPU {gpu.index} is in EXCLUSIVE_PROCESS mode, so it takes one job" for gpu in exclusive)
        yield Check("compute mode", "warning", detail, "To share a GPU, run nvidia-smi -i INDEX -c DEFAULT.")


def _check_vnpus(scan: Scan, chips: list[Device]) -> Check:
    if reasons := _why_whole(chips):
        fix = "Pods that ask for a slice won't be placed here. Remove the cause, or ask for whole chips."
        return Check("vNPUs", "warning", f"chips are {WHOLE_ONLY}{reasons}", fix)
    if any(chip.id not in scan.npus for chip in chips):
        return Check("vNPUs", "skipped", "a chip doesn't answer", "See npu-smi info.")
    if any(scan.npus[chip.id].vnpus is None for chip in chips):
        return Check("vNPUs", "skipped", "the driver tells only root about them", "Run this as root.")
    return Check("vNPUs", "ok", "the driver reports nothing that stops them")


def _why_whole(devices: list[Device]) -> str:
    notes = {note for device in devices for note in device.notes if note.startswith(WHOLE_ONLY)}
    return "; ".join(note.removeprefix(WHOLE_ONLY) for note in sorted(notes))
