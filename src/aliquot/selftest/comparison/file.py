"""Reads a recording's file, which has one row of JSON on each line."""

import operator
import re
from functools import reduce
from typing import Any

import msgspec

from aliquot.selftest.recording.contents import Recording
from aliquot.selftest.recording.rows import RECORDING_VERSION, ROW_TYPES, Finished, Header, Row
from aliquot.selftest.registry import selftest_classes
from aliquot.support.decoding import decode_text
from aliquot.support.documents import MAX_BYTES
from aliquot.support.errors import InputError

_REMEDY = "Give the file as aliquot selftest --out wrote it."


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
    decoder = msgspec.json.Decoder(_any_row())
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


def _any_row() -> Any:
    """Return the union of every kind of row, for msgspec."""
    row_types: list[type[Row]] = list(ROW_TYPES)
    for selftest_class in selftest_classes():
        row_types += selftest_class.row_types
    return reduce(operator.or_, row_types)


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
