"""dcgm-exporter's counters file: which fields to export, and under what names."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from aliquot.support.decoding import decode_text
from aliquot.support.errors import InputError, located, suggestion
from aliquot.support.text import without_file_marks
from aliquot.vendors.nvidia.fields import FIELD_IDS

MAX_BYTES = 2**20

XID_COUNT = "DCGM_EXP_XID_ERRORS_COUNT"
CLOCK_EVENTS_COUNT = "DCGM_EXP_CLOCK_EVENTS_COUNT"
HEALTH_STATUS = "DCGM_EXP_GPU_HEALTH_STATUS"
P2P_STATUS = "DCGM_EXP_P2P_STATUS"

_COMPUTED = (XID_COUNT, CLOCK_EVENTS_COUNT, HEALTH_STATUS, P2P_STATUS)
_TYPES = ("gauge", "counter", "histogram", "summary", "label")
_SEPARATOR = re.compile(r"[,;\t][\t ]*[,;]?")
_PADDING = ',;"\t \xa0'


class Row(NamedTuple):
    name: str
    type: str
    help: str
    id: int | None  # None for what the exporter computes


Counters = tuple[Row, ...]


def parse_counters(data: bytes) -> Counters:
    if len(data) > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES // 2**20} MiB. Check that this is the file you meant.")
    rows: dict[str, Row] = {}
    for number, record in _records(without_file_marks(decode_text(data))):
        with located(f"line {number}"):
            row = _row(record)
        rows.setdefault(row.name, row)
    if not rows:
        raise InputError("it names no field. Write a line for each, such as: DCGM_FI_DEV_GPU_UTIL, gauge, Busy time.")
    return tuple(rows.values())


def _records(text: str) -> Iterator[tuple[int, str]]:
    """Not the csv module: there a stray quote in a comment or a help text swallows the rows after it."""
    lines = enumerate(re.split(r"\r\n|\r|\n", text), 1)
    for number, line in lines:
        bare = line.strip(_PADDING)
        if not bare or bare.startswith("#") or (number == 1 and bare == "sep="):
            continue
        parts = [line]
        unclosed = _cells(line)[2].startswith('"') and line.count('"') % 2
        while unclosed:
            _, more = next(lines, (0, None))
            if more is None or (name := _cells(more)[0]) in FIELD_IDS or name in _COMPUTED:
                raise InputError(f"line {number}: the help text's quote is never closed. Close it.")
            parts.append(more)
            unclosed = not more.count('"') % 2
        yield number, "\n".join(parts)


def _cells(record: str) -> tuple[str, str, str]:
    name, kind, text = [*_SEPARATOR.split(record.strip(), 2), "", ""][:3]
    return name.strip(_PADDING), kind.strip(_PADDING).lower(), text.strip().rstrip(",;\t ")


def _row(record: str) -> Row:
    name, kind, text = _cells(record)
    if name not in FIELD_IDS and name not in _COMPUTED:
        hint = suggestion(name, (*FIELD_IDS, *_COMPUTED)) or " Write FIELD_NAME, type, help."
        raise InputError(f"{name[:80]!r} is not a DCGM field.{hint}")
    if kind not in _TYPES or (kind == "label" and name in _COMPUTED):
        hint = "" if kind in _TYPES else suggestion(kind, _TYPES)
        raise InputError(
            f"{name} can't have the type {kind[:40]!r}.{hint or ' Write gauge or counter after the name.'}"
        )
    if len(text) > 1 and text[0] == text[-1] == '"':
        text = text[1:-1].replace('""', '"').strip()
    return Row(name, kind, text, FIELD_IDS.get(name))


class CountersSource:
    """Holds the last good contents of a file or ConfigMap."""

    def __init__(self, name: str, read: Callable[[], bytes]) -> None:
        self._name, self._read = name, read
        self._data = b""
        self.current: Counters = ()

    def refresh(self) -> Counters:
        data = self._read()
        if data != self._data or not self.current:
            with located(self._name):
                self.current, self._data = parse_counters(data), data
        return self.current
