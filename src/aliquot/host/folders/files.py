"""Reads files that another user may have made, and writes those that must work on a full disk."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from aliquot.host.state import exact_modes

PUBLIC = 0o644
PRIVATE = 0o600

_MOST_ID_DIGITS = 15  # JSON keeps such a number exact.
_MOST_LISTED = 100_000
_WARY = os.O_NOFOLLOW | os.O_NONBLOCK


@contextmanager
def opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    """Give a descriptor of the file. A link is not followed, and a pipe does not block us."""
    descriptor = os.open(path, flags | _WARY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_start(path: Path | str, most_bytes: int) -> bytes:
    """Return the start of a file, or nothing if it can't be read."""
    try:
        descriptor = os.open(path, os.O_RDONLY | _WARY)  # `opened` costs as much as the reading.
        try:
            return os.pread(descriptor, most_bytes, 0)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def create(path: Path, content: bytes, mode: int) -> None:
    with exact_modes():
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    with open(descriptor, "wb") as file:
        file.write(content)


def create_with_room(path: Path, size: int, mode: int) -> None:
    """Make a file of zeros that has its blocks already, so that it can be written once the disk is full."""
    create(path, b"", mode)
    with opened(path, os.O_RDWR) as descriptor:
        os.posix_fallocate(descriptor, 0, size)


def make_folder(path: Path) -> None:
    """Make a folder that everyone may read, and only we may write."""
    with exact_modes():
        path.mkdir(0o755, exist_ok=True)


def flush_to_disk(path: Path) -> None:
    with opened(path) as descriptor:
        os.fsync(descriptor)


def job_ids_in(folder: Path) -> list[int]:
    """Return the names in a folder that are jobs' numbers. A folder that can't be read has none."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in islice(entries, _MOST_LISTED)]
    except OSError:
        return []
    return [int(name) for name in names if name.isascii() and name.isdigit() and len(name) <= _MOST_ID_DIGITS]
