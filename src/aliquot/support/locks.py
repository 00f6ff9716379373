"""Write locks, by which a process shows that it lives. Only someone who may write a file can hold one on it."""

import fcntl
import os
import struct

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


def lock_for_life(descriptor: int) -> None:
    """Lock a file until the last copy of this descriptor is closed, in whatever process that is."""
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0))


def writer_of(descriptor: int, byte: int) -> int | None:
    """Return the process that has a write lock on a byte, if one does. A lock for life gives -1."""
    # Only a write lock conflicts with a read lock, so the read locks that other users can take count for nothing.
    question = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, byte, 1, 0)
    lock_type, _, _, _, pid = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_GETLK, question))
    return None if lock_type == fcntl.F_UNLCK else int(pid)


def try_to_lock(descriptor: int, byte: int) -> bool:
    """Lock a byte until this descriptor is closed, against other threads too. Return False if it is locked already."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0))
    except (BlockingIOError, PermissionError):
        return False
    return True


def unlock(descriptor: int, byte: int) -> None:
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_UNLCK, os.SEEK_SET, byte, 1, 0))
