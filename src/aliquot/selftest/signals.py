"""Lets the selftest clean up when it is told to stop."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def exit_on_signals() -> None:
    """The first signal raises SystemExit. Later ones are ignored, so that they can't cut the clean-up short."""

    def leave(number: int, frame: FrameType | None) -> None:
        for each in _ENDING:
            signal.signal(each, signal.SIG_IGN)
        sys.exit(128 + number)

    for number in _ENDING:
        if signal.getsignal(number) != signal.SIG_IGN:  # as SIGHUP is under nohup
            signal.signal(number, leave)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Signals that arrive in the block take effect after it."""
    # A mask would not do: a driver's own thread could take the signal, and Python would then run the handler here.
    received: list[int] = []

    def put_off(number: int, frame: FrameType | None) -> None:
        received.append(number)

    handlers = {}
    for each in _ENDING:
        handlers[each] = signal.signal(each, put_off)
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        for number in received:
            signal.raise_signal(number)
