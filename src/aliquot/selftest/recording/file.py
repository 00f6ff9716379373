"""A recording on disk: one row of JSON on each line, written as soon as it is known."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from aliquot.drivers.errors import DriverError
from aliquot.selftest.processes import ChildError
from aliquot.selftest.recording.rows import RECORDING_VERSION, Finished, Header, NotRecorded, PartBegan, PartEnded, Row
from aliquot.selftest.results import CannotLookError
from aliquot.support.decoding import decode_text
from aliquot.support.documents import MAX_BYTES
from aliquot.support.errors import InputError

R = TypeVar("R")

_REMEDY = "Give the file as aliquot selftest --out wrote it."


class Recorder:
    """Writes a recording's rows. With no path, it keeps nothing."""

    def __init__(self, path: Path | None) -> None:
        self._path = path or Path(os.devnull)
        with self._explained():
            self._file = self._path.open("wb")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"--out: {self._path}: {error.strerror}. Give a file that can be written.") from None

    def save(self, row: Row) -> None:
        with self._explained():
            self._file.write(msgspec.json.encode(row) + b"\n")
            self._file.flush()

    def close(self) -> None:
        with suppress(OSError):  # `save` has reported it.
            self._file.close()

    @contextmanager
    def attempting(self, subject: str) -> Iterator[None]:
        """If the driver refuses, or a worker ends, that is recorded, and the recording goes on after the block."""
        try:
            yield
        except (DriverError, ChildError, CannotLookError) as error:
            self.save(NotRecorded(subject, str(error)))


class Recording(NamedTuple):
    header: Header
    rows: list[Row]

    def all(self, kind: type[R]) -> list[R]:
        return [row for row in self.rows if isinstance(row, kind)]

    @property
    def parts(self) -> list[str]:
        return [row.part for row in self.all(PartBegan)]

    def cut_short(self) -> str | None:
        """Say where the recording stops, if that is before its end."""
        if isinstance(self.rows[-1], Finished):
            return None
        if not self.parts:
            return "it stops before the first of its parts"
        last_part = self.parts[-1]
        if PartEnded(last_part) in self.rows:
            return f"it stops after the part {last_part}"
        return f"it stops in the part {last_part}"


class _AnyVersion(msgspec.Struct):
    kind: str
    version: int


def parse_recording(data: bytes) -> Recording:
    if len(data) > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES // 2**20} MiB, which no recording is. {_REMEDY}")
    every_line = re.split(r"\r\n?|\n", decode_text(data))
    lines = [(number, line) for number, line in enumerate(every_line, 1) if line.strip()]
    if not lines:
        raise InputError(f"it is empty. {_REMEDY}")
    _check_version(*lines[0])
    decoder = msgspec.json.Decoder(Row)
    rows: list[Row] = []
    for number, line in lines:
        if rows and isinstance(rows[-1], Finished):
            raise InputError(f"line {number}: there is more after the recording's end. {_REMEDY}")
        try:
            row = decoder.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            is_last_line = number == len(every_line)
            is_broken_json = not isinstance(error, msgspec.ValidationError)
            if rows and is_last_line and is_broken_json:
                break  # The writer was stopped in this line, and `cut_short` says so.
            raise InputError(f"line {number}: {str(error)[:200]}. {_REMEDY}") from None
        if rows and isinstance(row, Header):
            raise InputError(f"line {number}: a second recording starts here. Give one at a time.")
        rows.append(row)
    assert isinstance(rows[0], Header)
    return Recording(rows[0], rows)


def _check_version(number: int, line: str) -> None:
    wrong_start = f"line {number}: this is not the first row of a recording"
    try:
        first = msgspec.json.decode(line, type=_AnyVersion)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{wrong_start} ({str(error)[:200]}). {_REMEDY}") from None
    if first.kind != Header.__struct_config__.tag:
        raise InputError(f"{wrong_start}. {_REMEDY}")
    if first.version != RECORDING_VERSION:
        raise InputError(f"the recording has version {first.version}. Upgrade Aliquot to read it.")
