"""How a job ended, in a file that can be written on a full disk.

The file is made when the job is submitted. It has three lines of a fixed length, each blank until it is overwritten
with JSON. Each line has its own writer, so they need no lock.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from aliquot.host.folders.files import PUBLIC, create, opened, read_start
from aliquot.support.text import printable

StopReason = Literal["cancelled", "timed-out", "idle", "evicted", "skipped", "lost"]

_LINE_BYTES = 512
_MOST_NOTE_BYTES = 200  # Even with every quote escaped, a line has room for it.


class Stop(Struct, frozen=True):
    """Written by whoever decides that the job must end."""

    reason: StopReason
    note: str
    at: float


class Exit(Struct, frozen=True):
    """Written by the parent of the job's command."""

    status: int
    at: float


class Peak(Struct, frozen=True):
    """The most memory that the job held of any one device."""

    memory_mib: int


class Outcome(NamedTuple):
    stop: Stop | None = None
    exit: Exit | None = None
    peak: Peak | None = None


_LINES = (Stop, Exit, Peak)
_BLANK = (b" " * (_LINE_BYTES - 1) + b"\n") * len(_LINES)
_Line = TypeVar("_Line", Stop, Exit, Peak)


def stop_now(reason: StopReason, note: str) -> Stop:
    return Stop(reason, printable(note).encode()[:_MOST_NOTE_BYTES].decode(errors="ignore"), time.time())


def create_outcome(path: Path) -> None:
    create(path, _BLANK, PUBLIC)


def read_outcome(path: Path | str) -> Outcome | None:
    data = read_start(path, _LINE_BYTES * len(_LINES))
    if not data:
        return None
    if data == _BLANK:
        return Outcome()
    return Outcome(_decoded(data, Stop), _decoded(data, Exit), _decoded(data, Peak))


def write_line(path: Path, line: Stop | Exit | Peak) -> None:
    with opened(path, os.O_WRONLY) as descriptor:
        os.pwrite(descriptor, _padded(msgspec.json.encode(line)), _LINES.index(type(line)) * _LINE_BYTES)


def _padded(text: bytes) -> bytes:
    return text.ljust(_LINE_BYTES - 1) + b"\n"


def _decoded(data: bytes, kind: type[_Line]) -> _Line | None:
    start = _LINES.index(kind) * _LINE_BYTES
    with suppress(msgspec.DecodeError, ValueError):
        return msgspec.json.decode(data[start : start + _LINE_BYTES], type=kind)
    return None
