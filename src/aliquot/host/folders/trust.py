"""Whether another user could change what a path leads to."""

import os
import stat
from functools import cache
from pathlib import Path

_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH
_EVERY_UID = "0 0 4294967295"


def protects_entries(folder: Path) -> bool:
    """Return whether only we and root can move or remove what we put in a folder. The path must have no links."""
    for step in (folder, *folder.parents):
        try:
            found = step.lstat()
        except OSError:
            return False
        if not stat.S_ISDIR(found.st_mode) or not is_trusted(found.st_uid):
            return False
        if found.st_mode & _WRITABLE_BY_OTHERS and not found.st_mode & stat.S_ISVTX:
            return False
    return True


def is_ours_alone(folder: Path) -> bool:
    """Return whether only we and root can change what is in a folder. The path must have no links."""
    try:
        found = folder.lstat()
    except OSError:
        return False
    if found.st_uid != os.geteuid() or found.st_mode & _WRITABLE_BY_OTHERS:
        return False
    return protects_entries(folder)


def is_trusted(uid: int) -> bool:
    return uid in (0, os.geteuid()) or uid == _uid_of_unmapped_users()


@cache
def _uid_of_unmapped_users() -> int | None:
    """In a user namespace, such as a rootless container's, the machine's root appears under this id."""
    mapping = Path("/proc/self/uid_map")
    if not mapping.exists() or mapping.read_text().split() == _EVERY_UID.split():
        return None
    return int(Path("/proc/sys/kernel/overflowuid").read_text())
