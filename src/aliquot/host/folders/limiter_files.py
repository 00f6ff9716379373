"""What a job's limiter reads. It finds these files beside its own path, as it does in a pod."""

import os
from collections.abc import Mapping
from pathlib import Path

from aliquot.drivers.limiter import COUNTERS_BYTES, make_resizable
from aliquot.host.folders.files import PRIVATE, PUBLIC, create, create_with_room, make_folder, opened
from aliquot.model.grant import CorePolicy, Slice, encode_slices, with_slices
from aliquot.support.errors import AliquotError
from aliquot.support.native import (
    BOARD_DIR,
    COUNTERS_FILE,
    COUNTERS_LOCKS_FILE,
    GRANT_FILE,
    INHERIT,
    LIMITER,
    NATIVE_DIR,
    VARIABLES_FILE,
)

_VARIABLES_BYTES = 4096
_GRANT_DRAFT = f"{GRANT_FILE}.new"
_FILES = (LIMITER, INHERIT, VARIABLES_FILE, BOARD_DIR, GRANT_FILE, _GRANT_DRAFT, COUNTERS_FILE, COUNTERS_LOCKS_FILE)


def install_limiter(folder: Path, slices: tuple[Slice, ...], core_policy: CorePolicy, board_dir: Path) -> Path:
    """Return the path to preload."""
    make_folder((folder / COUNTERS_FILE).parent)
    # The limiter maps the counters, and a page with no block behind it would kill the job once the disk is full.
    create_with_room(folder / COUNTERS_FILE, COUNTERS_BYTES, PUBLIC)
    make_resizable(folder / COUNTERS_FILE)
    # Whoever can read a file can lock it, so the locks that the job waits for are on one that others can't open.
    create(folder / COUNTERS_LOCKS_FILE, b"", PRIVATE)
    (folder / BOARD_DIR).symlink_to(board_dir)
    return install_guard(folder, slices, core_policy)


def install_guard(folder: Path, slices: tuple[Slice, ...], core_policy: CorePolicy) -> Path:
    """Install the limiter with no counters, which only keeps a job with whole GPUs off the others.

    Every reader of the ledger, of any version, takes a job with counters for one that has a slice.
    """
    make_folder((folder / GRANT_FILE).parent)
    create(folder / GRANT_FILE, encode_slices(slices, core_policy).encode(), 0o444)
    create_with_room(folder / VARIABLES_FILE, _VARIABLES_BYTES, PRIVATE)
    for library in (INHERIT, LIMITER):
        if not (NATIVE_DIR / library).exists():  # The loader would only warn, and the job would have no limit.
            raise AliquotError(f"{NATIVE_DIR / library} is missing. Install Aliquot again.")
        (folder / library).symlink_to(NATIVE_DIR / library)
    return folder / LIMITER


def rewrite_grant(folder: Path, slices: tuple[Slice, ...]) -> None:
    """Have the grant show the sizes in force. The caller holds the job's resize lock."""
    before = (folder / GRANT_FILE).read_text()
    after = with_slices(before, slices)
    if after != before:
        (folder / _GRANT_DRAFT).unlink(missing_ok=True)
        create(folder / _GRANT_DRAFT, after.encode(), 0o444)
        (folder / _GRANT_DRAFT).rename(folder / GRANT_FILE)


def install_inheritance(folder: Path, variables: Mapping[str, str]) -> list[Path]:
    """Have the job's processes pass the limiter and these variables on. Return all that is to be preloaded."""
    libraries = [folder / LIMITER, folder / INHERIT]
    entries = {"LD_PRELOAD": ":".join(map(str, libraries)), **variables}
    content = b"".join(os.fsencode(f"{name}={value}\0") for name, value in entries.items())
    with opened(folder / VARIABLES_FILE, os.O_WRONLY) as descriptor:
        os.write(descriptor, content)
        os.ftruncate(descriptor, len(content))
    return libraries


def remove_limiter(folder: Path) -> None:
    for name in _FILES:
        (folder / name).unlink(missing_ok=True)
    for name in (GRANT_FILE, COUNTERS_FILE):
        if (folder / name).parent.exists():
            (folder / name).parent.rmdir()
