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
    """Inside the state directory, which may be sticky: there, users couldn't open or remove each other's files."""
    return Path(os.environ.get(STATE_VARIABLE) or _DEFAULT, "ledger").absolute()


def ledger_dir() -> Path:
    """That folder, checked and made."""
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
    kind = _filesystem(state)
    if kind.startswith(_SHARED_FILESYSTEMS):
        return f"{state} is on {kind}, and a ledger is one machine's. Set {STATE_VARIABLE} to a local folder."
    return None


def unusable(path: Path, reason: object) -> InputError:
    return InputError(
        f"{path}: the machine's ledger can't be used: {reason}. Make the folder writable for everyone, "
        f"or set {STATE_VARIABLE} to the same other folder for all users."
    )


def _filesystem(path: Path) -> str:
    resolved = f"{os.path.realpath(path)}/"
    mounts = (line.split()[1:3] for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines())
    above = [
        (len(point), order, kind)
        for order, (point, kind) in enumerate(mounts)
        if resolved.startswith(point.rstrip("/") + "/")
    ]
    return max(above)[2] if above else ""
