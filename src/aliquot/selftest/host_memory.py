"""How much more of the host's memory this container may take.

A CUDA process takes one or two hundred MiB. In an agent's pod, passing the limit could kill the agent.
"""

import math
import re
from contextlib import suppress
from pathlib import Path

from aliquot.support.quantity import MIB

# By the controller in /proc/self/cgroup, which is empty for cgroup v2: the limit's file, and the lines of memory.stat
# that count what can't be reclaimed.
_LAYOUTS = {
    "": ("memory.max", r"(?m)^(?:anon|shmem|unevictable) (\d+)$"),
    "memory": ("memory.limit_in_bytes", r"(?m)^total_(?:rss|shmem|unevictable) (\d+)$"),
}


def free_host_mib(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> float:
    """Under the tightest limit on our cgroup or above it. Infinite if there is none."""
    least_bytes = math.inf
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _LAYOUTS:
            continue
        limit_file, held_lines = _LAYOUTS[controller]
        inner = Path(path.lstrip("/"))
        for folder in (inner, *inner.parents):
            cgroup = root / controller / folder
            # A container sees its own cgroup as the root, and "max" is no limit.
            with suppress(OSError, ValueError):
                limit = int((cgroup / limit_file).read_text())
                held = sum(map(int, re.findall(held_lines, (cgroup / "memory.stat").read_text())))
                least_bytes = min(least_bytes, limit - held)
    return least_bytes / MIB
