"""Finds a job's processes in /proc."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from aliquot.drivers import procfs
from aliquot.host.job_folder import JobFolder

KEEPER_NAME = b"aliquot-keeper"


class ProcessTree:
    def __init__(self) -> None:
        self._children: dict[int, list[int]] = defaultdict(list)
        for pid in procfs.pids():
            parent = procfs.parent(pid)
            if parent is not None:
                self._children[parent].append(pid)

    def with_descendants(self, roots: Iterable[int | None]) -> set[int]:
        found: set[int] = set()
        pending = [pid for pid in roots if pid]
        while pending:
            pid = pending.pop()
            if pid not in found:
                found.add(pid)
                pending += self._children[pid]
        return found

    def parents_first(self, pids: set[int]) -> list[int]:
        # A process has more descendants than any of its children.
        return sorted(pids, key=lambda pid: len(self.with_descendants([pid])), reverse=True)

    def of_job(self, folder: JobFolder) -> set[int]:
        """Return the job's processes, going by files that anyone can write. To send signals, use `lock_holders`."""
        return self.with_descendants([folder.keeper_pid(), *folder.counters().pids])


def keeper_above(pid: int) -> int | None:
    """Return the keeper of the job that a process belongs to."""
    ancestor = procfs.parent(pid)
    while ancestor and procfs.read(ancestor, "comm").strip() != KEEPER_NAME:
        ancestor = procfs.parent(ancestor)
    return ancestor or None


def lock_holders(folder: JobFolder) -> set[int]:
    """Return the processes that the kernel says hold the job's locks, among those that we may look into."""
    files = {str(path.resolve()) for path in (folder.lock, folder.counters_file)}
    holders = set()
    for pid in procfs.pids():
        with suppress(OSError):
            if any(_locks_one_of(files, pid, descriptor) for descriptor in os.listdir(f"/proc/{pid}/fd")):
                holders.add(pid)
    return holders


def _locks_one_of(files: set[str], pid: int, descriptor: str) -> bool:
    try:
        path = os.readlink(f"/proc/{pid}/fd/{descriptor}")
    except OSError:
        return False
    return path in files and b"WRITE" in procfs.read(pid, f"fdinfo/{descriptor}")
