"""Lets a dispatcher sleep until any user's job arrives, starts or ends."""

import ctypes
import os
import select
import signal
from collections.abc import Iterable
from contextlib import suppress

from aliquot.host.folders.home import Home

_MOVED_OR_REMOVED = 0x40 | 0x80 | 0x200  # IN_MOVED_FROM, IN_MOVED_TO and IN_DELETE
_POLL_S = 0.1  # for a user who has no inotify instance or watch left, as editors often leave none

_libc = ctypes.CDLL(None)


class Changes:
    def __init__(self) -> None:
        self._events = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._watched: set[Home] = set()
        self._signals, signalled = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)

    def wait(self, homes: Iterable[Home], longest_s: float) -> None:
        """Return when a job's folder has moved or a child has ended, since the last return."""
        for home in homes:
            if home in self._watched:
                continue
            if self._watch(home):
                self._watched.add(home)
                longest_s = 0  # Something may have happened there before we were watching.
            else:
                longest_s = min(longest_s, _POLL_S)
        descriptors = [descriptor for descriptor in (self._events, self._signals) if descriptor >= 0]
        ready, _, _ = select.select(descriptors, [], [], longest_s)
        for descriptor in ready:
            with suppress(BlockingIOError):
                os.read(descriptor, 64 * 1024)

    def _watch(self, home: Home) -> bool:
        paths = [os.fsencode(home.path / stage) for stage in ("queued", "active")]
        return all(_libc.inotify_add_watch(self._events, path, _MOVED_OR_REMOVED) >= 0 for path in paths)
