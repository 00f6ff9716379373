"""How Huawei's device plugin and container runtime name chips and vNPUs."""

import re
from collections.abc import Iterable

from aliquot.model.holding import Holding, Owner

_PLUGIN_ID = re.compile(r"(?:Ascend\w+|npu)-(?:(?P<size>\d+c[\w.]*)-(?P<vnpu>\d+)-)?(?P<chip>\d+)")
_VNPU_FILE = re.compile(r"davinci(?P<vnpu>\d{3,})")  # Chips are numbered from 0, and vNPUs from 100.


def npu_holding(owner: Owner, device_id: str) -> Holding | None:
    match = _PLUGIN_ID.fullmatch(device_id)
    if not match:
        return None
    device = f"npu{match['chip']}"
    if match["vnpu"] is None:
        return Holding(owner, device, whole=True)
    return Holding(owner, device, template=match["size"], partition_id=int(match["vnpu"]))


def only_vnpu(device_files: Iterable[str]) -> int | None:
    """DCMI doesn't say whose a vNPU is, but its device file in the container has its id."""
    matches = [_VNPU_FILE.fullmatch(name) for name in device_files]
    vnpus = [int(match["vnpu"]) for match in matches if match]
    return vnpus[0] if len(vnpus) == 1 else None
