"""Standard streams that are closed, or that can't be written."""

import io
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class OutputError(OSError):
    """Stdout can't be written, for another reason than that its reader has left."""


class _Output(io.FileIO):
    """A failed write doesn't say which file it was to, so stdout's get an error of their own."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise OutputError(error.errno, error.strerror) from None


def prepare_streams() -> None:
    """Call this before any file is opened, since it would take a closed stream's number and get its text."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # It gets the lowest free number. It isn't inherited, so a job finds the stream closed, as it was given.
            nothing = os.open(os.devnull, os.O_RDWR)
            setattr(sys, name, os.fdopen(nothing, mode, errors="backslashreplace", closefd=False))
    given = sys.stdout
    if isinstance(given, io.TextIOWrapper):
        output = _Output(given.fileno(), "w", closefd=False)
        sys.stdout = io.TextIOWrapper(
            output if given.write_through else io.BufferedWriter(output),
            encoding=given.encoding,
            errors=given.errors,
            line_buffering=given.line_buffering,
            write_through=given.write_through,
        )


def drop_unwritable_text() -> None:
    """Python would try it again as it exits, and then print the error and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
