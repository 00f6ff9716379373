"""Reads and writes a file that a job has mapped, and may truncate, lock or fill with anything. It is never mapped."""

import errno
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    """Give a descriptor of a plain file. A link is not followed, and neither a pipe nor a lease blocks us."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Not a plain file", str(path))
        yield descriptor
    finally:
        os.close(descriptor)


def read(descriptor: int, size: int, offset: int) -> bytes:
    """What lies past the file's end reads as zeros. Later reads and writes happen after this one."""
    data = os.pread(descriptor, size, offset)
    _fence()
    return data.ljust(size, b"\0")


def write(descriptor: int, data: bytes, offset: int) -> None:
    """Only a single byte is sure to change at one instant. Later reads and writes happen after this one."""
    written = os.pwrite(descriptor, data, offset)
    _fence()
    if written < len(data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _fence() -> None:
    """Keep the processor from reordering the kernel's copies, as a system call alone is not promised to.

    A release that is followed by an acquire is a full barrier, on both x86-64 and aarch64.
    """
    lock = threading.Lock()
    lock.acquire()
    lock.release()
    lock.acquire()
