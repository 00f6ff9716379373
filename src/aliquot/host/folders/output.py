"""The file that a detached job writes its output to.

The job writes to it directly, so its output doesn't depend on any process of ours. Room is set aside beyond the file's
end, so that a job that prints goes on when the disk fills.
"""

import ctypes
import errno
import os
from contextlib import suppress
from pathlib import Path

from aliquot.host.folders.files import PRIVATE, create, opened
from aliquot.support.quantity import MIB

_LEAST_ROOM_BYTES = 64 * 1024
_MOST_ROOM_BYTES = 16 * MIB
_SHARE_OF_FREE_SPACE = 1 / 16  # so that on a small disk the jobs don't take it all
_KEEP_SIZE = 1  # FALLOC_FL_KEEP_SIZE

_fallocate = ctypes.CDLL(None, use_errno=True).fallocate
_fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)


def create_output(path: Path) -> None:
    """Raise OSError if the disk has no room for a first few screens."""
    create(path, b"", PRIVATE)
    with opened(path, os.O_WRONLY) as descriptor:
        _set_aside(descriptor, _LEAST_ROOM_BYTES)


def renew_room(path: Path) -> None:
    with suppress(OSError), opened(path, os.O_WRONLY) as descriptor:
        disk = os.fstatvfs(descriptor)
        affordable_bytes = int(disk.f_bavail * disk.f_frsize * _SHARE_OF_FREE_SPACE)
        _set_aside(descriptor, max(_LEAST_ROOM_BYTES, min(_MOST_ROOM_BYTES, affordable_bytes)))


def release_room(path: Path) -> None:
    with suppress(OSError), opened(path, os.O_WRONLY) as descriptor:
        os.ftruncate(descriptor, os.fstat(descriptor).st_size)


def tell(path: Path, text: str) -> None:
    """Add a message of Aliquot's own, as it would reach the stderr of a job in the foreground."""
    with suppress(OSError), opened(path, os.O_WRONLY | os.O_APPEND) as descriptor:
        os.write(descriptor, f"aliquot: {text}\n".encode(errors="backslashreplace"))


def _set_aside(descriptor: int, size: int) -> None:
    if _fallocate(descriptor, _KEEP_SIZE, os.fstat(descriptor).st_size, size) == 0:
        return
    number = ctypes.get_errno()
    if number != errno.EOPNOTSUPP:
        raise OSError(number, os.strerror(number))
