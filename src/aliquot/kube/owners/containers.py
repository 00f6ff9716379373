"""What /proc says about a node's containers."""

import os
import re
from collections.abc import Collection, Iterable, Mapping

from aliquot.drivers import procfs
from aliquot.model.holding import Owner
from aliquot.vendors.registry import all_vendors

_CONTAINER_ID = re.compile(rb"[0-9a-f]{64}")  # in a cgroup's path


def owners_of(pids: Iterable[int], by_container_id: Mapping[bytes, Owner]) -> tuple[dict[int, Owner], bool]:
    """Return the owners by pid, and whether every process that is in a pod got one."""
    owners = {}
    is_complete = True
    for pid in pids:
        cgroups = procfs.read(pid, "cgroup")
        container_ids = _CONTAINER_ID.findall(cgroups)
        known = [container_id for container_id in container_ids if container_id in by_container_id]
        if known:
            owners[pid] = by_container_id[known[0]]
        elif container_ids and (b"pod" in cgroups or b"k8s.io" in cgroups):
            is_complete = False  # A pod's status trails its containers, if we can read it at all.
    return owners, is_complete


def partition_ids(container_ids: Collection[str]) -> dict[str, int]:
    """Return the id of each container's partition, where its device files show one."""
    if not container_ids:
        return {}
    sought = {container_id.encode() for container_id in container_ids}
    found = {}
    for pid in procfs.pids():
        for container_id in sought.intersection(_CONTAINER_ID.findall(procfs.read(pid, "cgroup"))):
            partition_id = _partition_seen_by(pid)
            if partition_id is not None:
                found[container_id.decode()] = partition_id
    return found


def _partition_seen_by(pid: int) -> int | None:
    try:
        device_files = os.listdir(f"/proc/{pid}/root/dev")
    except OSError:
        return None
    for vendor in all_vendors():
        partition_id = vendor.partition_id(device_files)
        if partition_id is not None:
            return partition_id
    return None
