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

_STDIN = 0
_KEY = re.compile(rb"\x1b\[[0-9]*.|.")  # an escape sequence, or one byte
_UP = b"\x1b[A"
_DOWN = b"\x1b[B"
_PAGE_UP = b"\x1b[5~"
_PAGE_DOWN = b"\x1b[6~"


class _Screen:
    def __init__(self, frame: Frame, printable: Callable[[str], str]) -> None:
        self.frame = frame
        self._printable = printable
        self._first_line = 0  # of the body
        self._body_height = 1

    def press(self, key: bytes) -> None:
        if key in (b"j", _DOWN):
            self._first_line += 1
        elif key in (b"k", _UP):
            self._first_line -= 1
        elif key in (b" ", _PAGE_DOWN):
            self._first_line += self._body_height
        elif key in (b"b", _PAGE_UP):
            self._first_line -= self._body_height

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        recent, outage = self.frame
        view = View(options.max_width, self._printable)
        heading = view.heading(recent, outage)
        body = view.body(recent)
        height = max(1, options.size.height - len(heading) - 1)  # The last line is the footer.
        first = max(0, min(self._first_line, len(body) - height))
        self._body_height = height
        self._first_line = first

        shown = body[first : first + height]
        blank = [Text()] * (height - len(shown))
        footer = "q quits"
        if len(body) > height:
            footer += f" · ↑ ↓ space b scroll · lines {first + 1} to {first + height} of {len(body)}"
        for line in (*heading, *shown, *blank, Text(footer, "dim")):
            line.truncate(options.max_width)
            yield line


def watch(first: Frame, later: Iterable[Frame], console: Console, printable: Callable[[str], str]) -> None:
    """Show each frame as it comes, until q, Ctrl-C or SIGTERM."""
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
        for frame in later:
            screen.frame = frame
            live.refresh()


@contextmanager
def _keys(press: Callable[[bytes], None]) -> Iterator[None]:
    if not os.isatty(_STDIN):
        yield
        return

    def listen() -> None:
        with suppress(OSError):
            while typed := os.read(_STDIN, 256):
                for key in _KEY.findall(typed):
                    press(key)

    before = termios.tcgetattr(_STDIN)
    try:
        tty.setcbreak(_STDIN)
        threading.Thread(target=listen, daemon=True).start()
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSAFLUSH, before)
