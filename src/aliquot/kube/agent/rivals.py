"""Finds other device plugins that hand out this node's devices."""

import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from aliquot.config.config import Config
from aliquot.model.device import Device
from aliquot.podspec.resource_names import ResourceNames
from aliquot.vendors.nvidia.kinds import NVIDIA


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def rival_resource(
    allocatable: Mapping[str, set[str]], ours: Mapping[str, Sequence[str]], devices: Sequence[Device], config: Config
) -> str | None:
    """A resource under which someone else offers our devices. `ours` is what we have advertised ourselves."""
    names = ResourceNames(config)
    wanted = {config.kinds[device.kind].resources.count for device in devices}
    has_npus = any(device.kind != NVIDIA for device in devices)
    for resource, ids in allocatable.items():
        foreign = ids.difference(ours.get(resource, ()))
        # Huawei's own plugin offers the same chips under other resource names, and with IDs of its own.
        same_chips = has_npus and resource.startswith("huawei.com/") and names.is_ours(resource)
        if foreign and (resource in wanted or same_chips or any(d.id in id for d in devices for id in foreign)):
            return resource
    return None
