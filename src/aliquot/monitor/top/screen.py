"""Keeps `aliquot top` on a terminal's screen, and takes its keys."""

import os
import re
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from aliquot.monitor.page.history import Recent
from aliquot.monitor.top.view import View

Frame = tuple[Recent, str]  # the figures, and why they are old if they are

_LINES = {b"j": 1, b"\x1b[B": 1, b"k": -1, b"\x1b[A": -1}
_PAGES = {b" ": 1, b"\x1b[6~": 1, b"b": -1, b"\x1b[5~": -1}


class _Screen:
    def __init__(self, frame: Frame, printable: Callable[[str], str]) -> None:
        self.frame, self._printable = frame, printable
        self._first, self._room = 0, 1

    def press(self, key: bytes) -> None:
        self._first += _LINES.get(key, 0) + self._room * _PAGES.get(key, 0)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        (recent, outage), view = self.frame, View(options.max_width, self._printable)
        heading, body = view.heading(recent, outage), view.body(recent)
        self._room = room = max(1, options.size.height - len(heading) - 1)
        self._first = first = max(0, min(self._first, len(body) - room))
        shown = body[first : first + room]
        place = f" · ↑ ↓ space b scroll · lines {first + 1} to {first + room} of {len(body)}" * (len(body) > room)
        for line in (*heading, *shown, *[Text()] * (room - len(shown)), Text(f"q quits{place}", "dim")):
            line.truncate(options.max_width)
            yield line


def watch(first: Frame, later: Iterable[Frame], console: Console, printable: Callable[[str], str]) -> None:
    """Until q, Ctrl-C or SIGTERM."""
    screen = _Screen(first, printable)
    live = Live(screen, console=console, screen=True, refresh_per_second=1)

    def press(key: bytes) -> None:
        if key in (b"q", b"Q"):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        else:
            screen.press(key)
            live.refresh()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _keys(press), live:
        live.refresh()
        for screen.frame in later:
            live.refresh()


@contextmanager
def _keys(press: Callable[[bytes], None]) -> Iterator[None]:
    if not os.isatty(0):
        yield
        return

    def listen() -> None:
        with suppress(OSError):
            while typed := os.read(0, 256):
                for key in re.findall(rb"\x1b\[[0-9]*.|.", typed):
                    press(key)

    before = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        threading.Thread(target=listen, daemon=True).start()
        yield
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)
