"""Finds a job's processes in /proc."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aliquot.drivers import procfs
from aliquot.host.job_folder import JobFolder

KEEPER_NAME = b"aliquot-keeper"


class ProcessTree:
    def __init__(self) -> None:
        self._children: dict[int, list[int]] = defaultdict(list)
        for pid in procfs.pids():
            if (parent := procfs.parent(pid)) is not None:
                self._children[parent].append(pid)

    def with_descendants(self, roots: Iterable[int | None]) -> set[int]:
        found: set[int] = set()
        pending = [pid for pid in roots if pid]
        while pending:
            if (pid := pending.pop()) not in found:
                found.add(pid)
                pending += self._children[pid]
        return found

    def parents_first(self, pids: set[int]) -> list[int]:
        return sorted(pids, key=lambda pid: -len(self.with_descendants([pid])))

    def of_job(self, folder: JobFolder) -> set[int]:
        """Good enough to report on. To send signals, use `lock_holders`: files here can be written by anyone."""
        return self.with_descendants([folder.keeper_pid(), *folder.counters().pids])


def keeper_above(pid: int) -> int | None:
    """The keeper of the job that a process belongs to."""
    ancestor = procfs.parent(pid)
    while ancestor and procfs.read(ancestor, "comm").strip() != KEEPER_NAME:
        ancestor = procfs.parent(ancestor)
    return ancestor or None


def lock_holders(folder: JobFolder) -> set[int]:
    """The processes that the kernel says hold the job's locks, among those that we may look into."""
    files = {str(path.resolve()) for path in (folder.lock, folder.counters_file)}
    holders = set()
    for pid in procfs.pids():
        with suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    if (
                        os.readlink(f"/proc/{pid}/fd/{number}") in files
                        and "WRITE" in Path(f"/proc/{pid}/fdinfo/{number}").read_text()
                    ):
                        holders.add(pid)
    return holders
