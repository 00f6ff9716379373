"""The folder that all of a machine's users share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aliquot.support.errors import InputError

STATE_VARIABLE = "ALIQUOT_STATE_DIR"

_DEFAULT = "/var/tmp/aliquot"
_SHARED_FILESYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "afs", "fuse.sshfs", "fuse.glusterfs")


@contextmanager
def open_to_all() -> Iterator[None]:
    """Files get their mode as they are created, so a kill can't leave one that other users are shut out of."""
    before = os.umask(0)
    try:
        yield
    finally:
        os.umask(before)


def ledger_path() -> Path:
    # A folder of its own, since the state directory may be sticky, and then users can't remove each other's files.
    return Path(os.environ.get(STATE_VARIABLE) or _DEFAULT, "ledger").absolute()


def ledger_dir() -> Path:
    """Return the ledger's folder, once it has been checked and made."""
    folder = ledger_path()
    state = folder.parent
    if problem := why_unfit_for_a_ledger(state):
        raise InputError(problem)
    try:
        with open_to_all():
            (folder / "jobs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unusable(state, error.strerror) from None
    return folder


def why_unfit_for_a_ledger(state: Path) -> str | None:
    if any(character in str(state) for character in " :"):
        return f"{state}: LD_PRELOAD can't name a path with a space or colon. Set {STATE_VARIABLE} to another."
    filesystem = _filesystem(state)
    if filesystem.startswith(_SHARED_FILESYSTEMS):
        return f"{state} is on {filesystem}, and a ledger is one machine's. Set {STATE_VARIABLE} to a local folder."
    return None


def unusable(path: Path, reason: object) -> InputError:
    return InputError(
        f"{path}: the machine's ledger can't be used: {reason}. Make the folder writable for everyone, "
        f"or set {STATE_VARIABLE} to the same other folder for all users."
    )


def _filesystem(path: Path) -> str:
    """Return the type of the filesystem that a path is on, such as ext4."""
    resolved = f"{os.path.realpath(path)}/"
    deepest_point = ""
    filesystem = ""
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _source, point, its_type, *_ = (os.fsdecode(word) for word in line.split(b" "))
        # A later mount hides an earlier one at the same point.
        if resolved.startswith(point.rstrip("/") + "/") and len(point) >= len(deepest_point):
            deepest_point = point
            filesystem = its_type
    return filesystem
