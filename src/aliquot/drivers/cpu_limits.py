"""How many CPUs this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def cgroup_cpus(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> float:
    """Return the tightest quota on our cgroup or above it. A container sees its own as the root."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return math.inf
    quotas = []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers:  # cgroup v2
            quotas += _quotas_up_from(path, root, ["cpu.max"])
        elif "cpu" in controllers.split(","):
            for mount in {controllers, "cpu"}:
                quotas += _quotas_up_from(path, root / mount, ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min(quotas, default=math.inf)


def _quotas_up_from(cgroup: str, mount: Path, file_names: list[str]) -> list[float]:
    """Return the quotas, in CPUs, of a cgroup and those above it. Together the files hold a quota and a period."""
    innermost = Path(cgroup.lstrip("/"))
    quotas = []
    for folder in (innermost, *innermost.parents):
        # With no quota, v2 says "max" and v1 says -1.
        with suppress(OSError, ValueError):
            text = " ".join((mount / folder / name).read_text() for name in file_names)
            quota, period = text.split()
            if int(quota) > 0:
                quotas.append(int(quota) / int(period))
    return quotas


def usable_cpus() -> int:
    """Return the fewest that the affinity mask, the cgroup and Slurm allow."""
    limits = [len(os.sched_getaffinity(0)), cgroup_cpus()]
    from_slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    if from_slurm.isdecimal() and int(from_slurm) > 0:
        limits.append(int(from_slurm))
    return math.ceil(min(limits))
