"""Whether a user other than root and ourselves could change what a path leads to."""

import errno
import os
import stat
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from aliquot.drivers.procfs import user_name

MOST_LINKS = 40  # as in the kernel
WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH

_EVERY_UID = "0 0 4294967295"


def protects_entries(folder: Path) -> bool:
    """Return whether only we and root can move or remove what we put in a folder."""
    try:
        return why_replaceable(folder) is None and folder.is_dir()
    except OSError:
        return False


def is_ours_alone(folder: Path) -> bool:
    """Return whether only we and root can change what is in a folder."""
    try:
        found = folder.lstat()
    except OSError:
        return False
    return found.st_uid == os.geteuid() and is_closed_folder(found) and protects_entries(folder)


def is_closed_folder(status: os.stat_result) -> bool:
    """Only such a folder speaks for its owner. Anyone can fill one that all may write, and give it any name."""
    return stat.S_ISDIR(status.st_mode) and not status.st_mode & WRITABLE_BY_OTHERS


def steps_to(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield each folder and link that the kernel passes on its way to a path, and last what it arrives at."""
    reached = Path("/")
    pending = list(path.absolute().parts)
    links = 0
    while pending:
        name = pending.pop(0)
        step = reached.parent if name == ".." else reached / name
        status = step.lstat()
        yield step, status
        if not stat.S_ISLNK(status.st_mode):
            reached = step
            continue
        links += 1
        if links > MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(path))
        pending[:0] = step.readlink().parts


def why_replaceable(path: Path) -> str | None:
    """Return how another user could change a path's file, or put another in its place.

    A sticky folder such as /var/tmp will do, since others can only add to it.
    """
    for step, status in steps_to(path):
        is_sticky_folder = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
        problem = why_foreign(step, status) if is_sticky_folder else why_writable(step, status)
        if problem:
            return problem
    return None


def why_writable(path: Path, status: os.stat_result) -> str | None:
    """Return how another user could write to one file or folder. Its group's bits also bound what an ACL grants."""
    if problem := why_foreign(path, status):
        return problem
    if status.st_mode & WRITABLE_BY_OTHERS and not stat.S_ISLNK(status.st_mode):
        writers = "everyone" if status.st_mode & stat.S_IWOTH else "its group"
        return f"{path} can be written by {writers}"
    return None


def why_foreign(path: Path, status: os.stat_result) -> str | None:
    if is_trusted(status.st_uid):
        return None
    # In a user namespace root looks like any other user, so we go by the folders that are root's on every machine.
    is_a_system_folder = len(path.parts) <= 2 or path == Path("/var/tmp")
    if is_a_system_folder and status.st_uid == _uid_of_unmapped_users():
        return None
    return f"{path} belongs to the user {user_name(status.st_uid)}"


def is_trusted(uid: int) -> bool:
    return uid in (0, os.geteuid())


@cache
def _uid_of_unmapped_users() -> int | None:
    """In a user namespace, such as a rootless container's, all of the machine's other users appear under this id."""
    mapping = Path("/proc/self/uid_map")
    if not mapping.exists() or mapping.read_text().split() == _EVERY_UID.split():
        return None
    return int(Path("/proc/sys/kernel/overflowuid").read_text())
