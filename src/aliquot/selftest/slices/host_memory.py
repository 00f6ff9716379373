"""How much more of the host's memory this container may take.

A program that uses a device takes one or two hundred MiB. In an agent's pod, passing the limit could kill the agent.
"""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aliquot.support.quantity import MIB


class _Layout(NamedTuple):
    limit_file: str
    held_pattern: str  # matches the lines of memory.stat that count what can't be reclaimed


# By the controller in /proc/self/cgroup, which is empty for cgroup v2.
_LAYOUTS = {
    "": _Layout("memory.max", r"(?m)^(?:anon|shmem|unevictable) (\d+)$"),
    "memory": _Layout("memory.limit_in_bytes", r"(?m)^total_(?:rss|shmem|unevictable) (\d+)$"),
}


def free_host_mib(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> float:
    """Return the room under the tightest limit on our cgroup or above it. It is infinite if there is none."""
    if not membership.exists():
        return math.inf
    least_bytes = math.inf
    for line in membership.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in _LAYOUTS:
            continue
        inner = Path(path.lstrip("/"))
        for folder in (inner, *inner.parents):
            # A container sees its own cgroup as the root, and "max" is no limit.
            with suppress(OSError, ValueError):
                free_bytes = _free_bytes(root / controller / folder, _LAYOUTS[controller])
                least_bytes = min(least_bytes, free_bytes)
    return least_bytes / MIB


def _free_bytes(cgroup: Path, layout: _Layout) -> int:
    limit = int((cgroup / layout.limit_file).read_text())
    statistics = (cgroup / "memory.stat").read_text()
    held = sum(int(size) for size in re.findall(layout.held_pattern, statistics))
    return limit - held
