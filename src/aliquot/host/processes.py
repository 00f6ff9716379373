"""Finds a job's processes in /proc."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from aliquot.drivers import procfs
from aliquot.host.folders.job_folder import JobFolder

KEEPER_NAME = b"aliquot-keeper"
DISPATCHER_MODULE = "aliquot.host.detached.dispatcher"
STEWARD_MODULE = "aliquot.host.resizing.steward"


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

    def of_roots(self, roots: Iterable[int | None]) -> set[int]:
        """Return a job's processes. No steward is among them, nor a dispatcher that it started, nor that one's jobs."""
        family = self.with_descendants(roots)
        return family - self.with_descendants(
            pid for pid in family if _module_of(pid) in (DISPATCHER_MODULE, STEWARD_MODULE)
        )

    def parents_first(self, pids: set[int]) -> list[int]:
        # A process has more descendants than any of its children.
        return sorted(pids, key=lambda pid: len(self.with_descendants([pid])), reverse=True)

    def of_job(self, folder: JobFolder) -> set[int]:
        """Return the job's processes, going by files that its owner can write. To send signals, use `lock_holders`."""
        return self.of_roots([folder.keeper_pid(), *folder.counters().pids])


def is_keeper(pid: int) -> bool:
    return procfs.read(pid, "comm").strip() == KEEPER_NAME


def is_dispatcher(pid: int) -> bool:
    return _module_of(pid) == DISPATCHER_MODULE


def is_steward(pid: int) -> bool:
    return _module_of(pid) == STEWARD_MODULE


def _module_of(pid: int) -> str | None:
    """Return the module of a program that background.py may have started."""
    match procfs.read(pid, "cmdline").split(b"\0"):
        case [_, _, b"-m", module, *_] if not is_keeper(pid):  # A keeper is a fork, and has its parent's arguments.
            return os.fsdecode(module)
    return None


def keeper_above(pid: int) -> int | None:
    """Return the keeper of the job that a process belongs to."""
    ancestor = procfs.parent(pid)
    while ancestor and not is_keeper(ancestor):
        ancestor = procfs.parent(ancestor)
    return ancestor or None


def lock_holders(folder: JobFolder, uid: int) -> set[int]:
    """Return the user's processes that the kernel says hold the job's locks, among those that we may look into."""
    files = {os.path.realpath(path) for path in (folder.lock, folder.counters_file)}
    holders = set()
    for pid in procfs.pids():
        # The owner could point these files at another user's, to have root end that user's programs.
        if procfs.real_uid(pid) != uid:
            continue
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
