"""dcgm-exporter's counters file: which fields to export, and under what names."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from aliquot.support.decoding import decode_text
from aliquot.support.errors import InputError, choice_advice, located, suggestion
from aliquot.support.text import with_unix_newlines, without_file_marks
from aliquot.vendors.nvidia.fields import FIELD_IDS

MAX_BYTES = 2**20

XID_COUNT = "DCGM_EXP_XID_ERRORS_COUNT"
CLOCK_EVENTS_COUNT = "DCGM_EXP_CLOCK_EVENTS_COUNT"
HEALTH_STATUS = "DCGM_EXP_GPU_HEALTH_STATUS"
P2P_STATUS = "DCGM_EXP_P2P_STATUS"

_COMPUTED = (XID_COUNT, CLOCK_EVENTS_COUNT, HEALTH_STATUS, P2P_STATUS)
_METRIC_TYPES = ("gauge", "counter", "histogram", "summary")
_SEPARATOR = re.compile(r"[,;\t][\t ]*[,;]?")
_PADDING = ',;"\t \xa0'


class Row(NamedTuple):
    name: str
    type: str
    help: str
    id: int | None  # None for what the exporter computes


Counters = tuple[Row, ...]


def parse_counters(data: bytes | str) -> Counters:
    if len(data) > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES // 2**20} MiB. Check that this is the file you meant.")
    rows: dict[str, Row] = {}
    text = data if isinstance(data, str) else without_file_marks(decode_text(data))
    for number, record in _records(text):
        with located(f"line {number}"):
            row = _row(record)
        rows.setdefault(row.name, row)
    if not rows:
        raise InputError("it names no field. Write a line for each, such as: DCGM_FI_DEV_GPU_UTIL, gauge, Busy time.")
    return tuple(rows.values())


def _records(text: str) -> Iterator[tuple[int, str]]:
    """Yield each record after its first line's number. A quoted help text may span lines.

    The csv module won't do: there a stray quote in a comment or a help text swallows the rows after it.
    """
    lines = enumerate(with_unix_newlines(text).split("\n"), 1)
    for number, line in lines:
        bare = line.strip(_PADDING)
        is_excels_hint = number == 1 and bare == "sep="
        if not bare or bare.startswith("#") or is_excels_hint:
            continue
        if _cells(line).help.startswith('"') and _has_unpaired_quote(line):
            with located(f"line {number}"):
                rest = _lines_to_closing_quote(lines)
            yield number, "\n".join([line, *rest])
        else:
            yield number, line


def _lines_to_closing_quote(lines: Iterator[tuple[int, str]]) -> list[str]:
    taken = []
    for _, line in lines:
        if _is_field(_cells(line).name):
            break
        taken.append(line)
        if _has_unpaired_quote(line):
            return taken
    raise InputError("the help text's quote is never closed. Close it.")


def _has_unpaired_quote(line: str) -> bool:
    return line.count('"') % 2 == 1


def _is_field(name: str) -> bool:
    return name in FIELD_IDS or name in _COMPUTED


class _Cells(NamedTuple):
    name: str
    type: str
    help: str


def _cells(record: str) -> _Cells:
    cells = _SEPARATOR.split(record.strip(), maxsplit=2)
    name, metric_type, help_text = cells + [""] * (3 - len(cells))
    return _Cells(
        name=name.strip(_PADDING),
        type=metric_type.strip(_PADDING).lower(),
        help=help_text.strip().rstrip(",;\t "),
    )


def _row(record: str) -> Row:
    name, metric_type, help_text = _cells(record)
    if not _is_field(name):
        hint = suggestion(name, (*FIELD_IDS, *_COMPUTED)) or " Write FIELD_NAME, type, help."
        raise InputError(f"{name[:80]!r} is not a DCGM field.{hint}")
    allowed = _METRIC_TYPES if name in _COMPUTED else (*_METRIC_TYPES, "label")
    if metric_type not in allowed:
        raise InputError(f"{name} can't have the type {metric_type[:40]!r}. {choice_advice(metric_type, allowed)}")
    return Row(name, metric_type, _unquoted(help_text), FIELD_IDS.get(name))


def _unquoted(text: str) -> str:
    if len(text) > 1 and text.startswith('"') and text.endswith('"'):
        return text[1:-1].replace('""', '"').strip()
    return text


class CountersSource:
    """Holds the last good contents of a file or ConfigMap."""

    def __init__(self, name: str, read: Callable[[], bytes | str]) -> None:
        self._name = name
        self._read = read
        self._data: bytes | str = b""
        self.current: Counters = ()

    def refresh(self) -> Counters:
        data = self._read()
        if data != self._data or not self.current:
            with located(self._name):
                self.current = parse_counters(data)
            self._data = data
        return self.current
