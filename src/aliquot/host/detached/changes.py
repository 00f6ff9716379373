"""Lets a dispatcher sleep until one of its own jobs moves, or another user's gives up its room or its place."""

import ctypes
import os
import select
import signal
from collections.abc import Iterable
from contextlib import suppress

from aliquot.host.folders.home import Home

_LEFT = 0x40 | 0x200  # IN_MOVED_FROM and IN_DELETE
_CAME = 0x80  # IN_MOVED_TO
_RESIZED = 0x4  # IN_ATTRIB: whoever changes a job's size touches its stage's folder
_OWN_EVENTS = {"queued": _CAME | _LEFT, "active": _CAME | _LEFT | _RESIZED}
# A job that arrives or starts lets none of ours start.
_OTHERS_EVENTS = {"active": _LEFT | _RESIZED, "ended": _CAME}
_POLL_S = 0.1  # for a user who has no inotify instance or watch left, as editors often leave none

_libc = ctypes.CDLL(None)


class Changes:
    def __init__(self, own: Home) -> None:
        self._own = own
        self._events = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._watched: set[Home] = set()
        self._signals, signalled = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)

    def wait(self, homes: Iterable[Home], longest_s: float) -> None:
        """Return when such a move has been made or a child has ended, since the last return."""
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
        events = _OWN_EVENTS if home == self._own else _OTHERS_EVENTS
        for stage, mask in events.items():
            if _libc.inotify_add_watch(self._events, os.fsencode(home.path / stage), mask) < 0:
                return False
        return True
