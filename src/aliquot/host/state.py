"""The folder that all of a machine's users share."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from aliquot.support.errors import InputError
from aliquot.support.native import BOARD_DIR, BOARD_FILE

STATE_VARIABLE = "ALIQUOT_STATE_DIR"

_DEFAULT = "/var/tmp/aliquot"
_SHARED_FILESYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "afs", "fuse.sshfs", "fuse.glusterfs")


class DiskFullError(InputError):
    """There is no room for the ledger's or a job's files. A job that waits goes on waiting."""


@contextmanager
def exact_modes() -> Iterator[None]:
    """Files get their mode as they are created, so a kill can't leave one that other users are shut out of."""
    before = os.umask(0)
    try:
        yield
    finally:
        os.umask(before)


@contextmanager
def reporting_errors(path: Path) -> Iterator[None]:
    """Turn a failure to use the files under `path` into a message that says what to do."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError(
                f"{path}: the disk is full, or a quota on it is spent. Free some space there."
            ) from None
        raise unusable(path, error.strerror) from None


def state_path() -> Path:
    return Path(os.environ.get(STATE_VARIABLE) or _DEFAULT).absolute()


def ledger_path() -> Path:
    # A folder of its own, since the state directory may be sticky, and then users can't remove each other's files.
    return state_path() / "ledger"


def ledger_dir() -> Path:
    """Return the ledger's folder, once it has been checked and made."""
    state = state_path()
    if problem := why_unfit_for_a_ledger(state):
        raise InputError(problem)
    with reporting_errors(state):
        with suppress(FileNotFoundError), shared_folder("jobs"):  # It may be deleted just as we make it.
            return ledger_path()
        with shared_folder("jobs"):
            return ledger_path()


@contextmanager
def shared_folder(name: str) -> Iterator[int]:
    """Give a descriptor of a folder in the ledger's, which is made if need be.

    Any user could put a link in the place of either folder, to have us write in a private one. So none is followed.
    """
    state = state_path()
    with exact_modes():
        state.mkdir(parents=True, exist_ok=True)
    if state.is_symlink() and state.lstat().st_uid not in (0, os.geteuid()):
        raise unusable(state, "it is another user's link")
    with ExitStack() as descriptors:
        descriptor = os.open(state, os.O_RDONLY | os.O_DIRECTORY)
        descriptors.callback(os.close, descriptor)
        for part in (ledger_path().name, name):
            with exact_modes(), suppress(FileExistsError):
                os.mkdir(part, dir_fd=descriptor)
            descriptor = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
            descriptors.callback(os.close, descriptor)
        yield descriptor


def make_board() -> None:
    """Make the file in which the limiters of the machine's jobs take turns. Without it, each still keeps its cap."""
    with suppress(OSError), shared_folder(BOARD_DIR) as folder, exact_modes():
        os.close(os.open(Path(BOARD_FILE).name, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder))


@cache
def boot_id() -> str:
    """Return a text that changes when the machine is restarted."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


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


def is_bind_mount(folder: Path) -> bool:
    """Return whether a folder from elsewhere is mounted at this path, which has no link or space."""
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        _id, _parent, _device, source_folder, point, *_ = line.split(b" ")
        if point == os.fsencode(folder) and source_folder != b"/":
            return True
    return False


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
