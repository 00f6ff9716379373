"""Finds the cgroups of a node's containers."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from aliquot.drivers.base import CgroupLimiter
from aliquot.podspec.pod import Pod

CGROUP_DIR = "sys/fs/cgroup"  # under the node's root
LOG_LINKS = "/var/log/containers"

# As in ID, cri-containerd-ID.scope and crio-ID.scope. crio-conmon-ID.scope has only the container's monitor.
_CGROUP_NAME = re.compile(r"(?:.*[-:])?(?<!conmon-)(?P<id>[0-9a-f]{64})(?:\.scope)?")
_LINK_NAME = re.compile(r".*-(?P<id>[0-9a-f]{64})\.log")
_MOST_LEVELS = 8


class ContainerName(NamedTuple):
    pod_uid: str
    name: str


def cgroup_root(host_root: Path, own_root: Path = Path("/")) -> Path:
    """Return the top of the node's cgroups, by the usual path if that leads there too, as in a privileged container.

    NVIDIA documents its calls only for that path, and they write there, while the node's root is mounted read-only.
    """
    with suppress(OSError):
        if (own_root / CGROUP_DIR).samefile(host_root / CGROUP_DIR):
            return own_root / CGROUP_DIR
    return host_root / CGROUP_DIR


def why_unlimitable(limiters: Iterable[CgroupLimiter], root: Path) -> str | None:
    """Return why the drivers can't limit the cgroups under this root, or None if they can. Raise DriverError."""
    for limiter in limiters:
        if reason := limiter.why_unavailable():
            return reason
    if not (root / "cgroup.controllers").exists():
        return "it needs cgroup v2, and the node doesn't use that"
    return None


def container_cgroups(root: Path) -> dict[str, Path]:
    """Return each container's cgroup, by its id. What a container has made inside its own is not looked at."""
    found: dict[str, Path] = {}
    level = [root]
    for _ in range(_MOST_LEVELS):
        children = [child for folder in level for child in _subfolders(folder)]
        level = []
        for child in children:
            if name := _CGROUP_NAME.fullmatch(child.name):
                found.setdefault(name["id"], child)
            else:
                level.append(child)
    return found


def _subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return [Path(entry.path) for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:  # It has been removed meanwhile.
        return []


def running_containers(pods: Mapping[str, Pod]) -> dict[str, ContainerName]:
    """Return, by id, the containers that the pods' statuses call running. That is a second or so late."""
    found = {}
    for uid, pod in pods.items():
        for status in pod.status.init_container_statuses + pod.status.container_statuses:
            if status.state.running is not None and status.container_id:
                found[status.container_id.rpartition("/")[2]] = ContainerName(uid, status.name)
    return found


def started_containers(log_links: Path) -> dict[str, ContainerName]:
    """Return, by id, the containers that the kubelet has linked a log for, as it does right after starting each.

    POD_NAMESPACE_CONTAINER-ID.log leads to .../NAMESPACE_POD_UID/CONTAINER/RESTARTS.log.
    """
    found = {}
    with suppress(OSError):
        for link in log_links.iterdir():
            with suppress(OSError):
                folder = PurePosixPath(os.readlink(link)).parent
                if name := _LINK_NAME.fullmatch(link.name):
                    found[name["id"]] = ContainerName(folder.parent.name.rpartition("_")[2], folder.name)
    return found
