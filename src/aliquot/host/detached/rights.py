"""What a process can't give itself. A detached job has these from its dispatcher, and not from its own shell."""

import os
import re
import resource
from typing import NamedTuple

from aliquot.drivers import procfs

RESOURCES = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "STACK")


class Rights(NamedTuple):
    groups: frozenset[int]
    niceness: int
    limits: dict[str, int]  # by the names in RESOURCES

    def lacks(self, wanted: "Rights") -> list[str]:
        """Return what a process that has these rights could not give a job, in words."""
        missing = [f"the group {group}" for group in sorted(wanted.groups - self.groups)]
        if wanted.niceness < self.niceness:
            missing.append(f"the niceness {wanted.niceness}")
        for name, limit in wanted.limits.items():
            if is_higher(limit, self.limits[name]):
                missing.append(f"its RLIMIT_{name}")
        return missing


def resource_named(name: str) -> int:
    return int(getattr(resource, f"RLIMIT_{name}"))


def is_higher(limit: int, other: int) -> bool:
    if other == resource.RLIM_INFINITY:
        return False
    return limit == resource.RLIM_INFINITY or limit > other


def rights_in_use() -> Rights:
    """Return what a job that this process started would have."""
    soft_limits = {name: resource.getrlimit(resource_named(name))[0] for name in RESOURCES}
    return rights_of(os.getpid())._replace(limits=soft_limits)


def rights_of(pid: int) -> Rights:
    """Return the most that one of our own processes can give a job. Raise OSError if it has gone."""
    # Not by prlimit(2), which refuses to tell of a process that has another primary group.
    limits_text = procfs.read(pid, "limits").decode()
    status = procfs.read(pid, "status").decode(errors="replace")
    groups = re.search(r"\nGid:\s+(\d+).*\nGroups:([ \t\d]*)", status, re.DOTALL)
    if not limits_text or groups is None:
        raise ProcessLookupError
    rows = limits_text.splitlines()[1:]  # one for each resource, in the order of their numbers
    hard_limits = {name: _hard_limit(rows[resource_named(name)]) for name in RESOURCES}
    group_ids = frozenset(map(int, [groups[1], *groups[2].split()]))
    return Rights(group_ids, os.getpriority(os.PRIO_PROCESS, pid), hard_limits)


def _hard_limit(row: str) -> int:
    _soft, hard = re.findall(r"unlimited|\d+", row)
    return resource.RLIM_INFINITY if hard == "unlimited" else int(hard)
