"""The file by which one process at a time changes a job's size, and which shows if one was killed at it."""

import fcntl
import os
import time
from pathlib import Path

from aliquot.host.folders.files import PRIVATE, opened

_PAUSE_S = 0.005


class ResizeLock:
    """Its mark is its length, which can be changed on a full disk. Only its owner can open it, and so lock it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def take(self, patience_s: float) -> int | None:
        """Return the locked descriptor, or None if another process keeps it."""
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, PRIVATE)
        give_up_at = time.monotonic() + patience_s
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return descriptor
            except BlockingIOError:
                if time.monotonic() > give_up_at:
                    os.close(descriptor)
                    return None
            time.sleep(_PAUSE_S)

    def mark(self, descriptor: int) -> None:
        """Say that the ledger, the limiter and the grant may differ."""
        os.ftruncate(descriptor, 1)

    def clear(self, descriptor: int) -> None:
        os.ftruncate(descriptor, 0)

    def is_marked(self) -> bool:
        try:
            return self.path.lstat().st_size > 0
        except OSError:
            return False

    def is_held(self) -> bool:
        try:
            with opened(self.path) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def is_abandoned(self) -> bool:
        return self.is_marked() and not self.is_held() and self.is_marked()
