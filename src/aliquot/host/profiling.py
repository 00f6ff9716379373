"""Whether this machine's profiling counters are to be left to Nsight, and until when."""

import os
import time

import msgspec

from aliquot.host.ledger.client import ServiceClient
from aliquot.host.ledger.presence import has_service
from aliquot.host.state import ledger_dir, ledger_path, reporting_errors
from aliquot.support.atomic import write_atomically

PAUSE_VERSION = 1

_NAME = "profiling-paused.json"
_MOST_BYTES = 512


class Pause(msgspec.Struct):
    version: int
    until: float | None = None  # seconds since 1970


def pause(duration_s: float | None) -> None:
    _change(True, duration_s)


def resume() -> None:
    _change(False, None)


def store(is_paused: bool, duration_s: float | None) -> None:
    if not is_paused:
        with reporting_errors(ledger_path()):
            (ledger_path() / _NAME).unlink(missing_ok=True)
        return
    path = ledger_dir() / _NAME
    until = None if duration_s is None else time.time() + duration_s
    with reporting_errors(path.parent):
        write_atomically(path, msgspec.json.encode(Pause(PAUSE_VERSION, until)), 0o644)


def _change(is_paused: bool, duration_s: float | None) -> None:
    if has_service():
        ServiceClient().set_profiling(is_paused, duration_s)
    else:
        store(is_paused, duration_s)


def current_pause() -> Pause | None:
    try:
        # Anyone may write here, and a pipe of this name must not block us.
        descriptor = os.open(ledger_path() / _NAME, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with open(descriptor, "rb") as file:
            found = msgspec.json.decode(file.read(_MOST_BYTES) or b"", type=Pause)
    except (OSError, msgspec.DecodeError):
        return None
    has_ended = found.until is not None and found.until <= time.time()
    return None if has_ended else found
