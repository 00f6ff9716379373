"""Writes a recording: one row of JSON on each line, as soon as it is known."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from aliquot.drivers.errors import DriverError
from aliquot.selftest.processes import ChildError
from aliquot.selftest.recording.rows import NotRecorded, Row
from aliquot.selftest.results import CannotLookError
from aliquot.support.errors import InputError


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
