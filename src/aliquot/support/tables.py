"""CSV as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import BinaryIO

from aliquot.support.decoding import decode_text
from aliquot.support.errors import InputError, closest
from aliquot.support.text import printable

BLOCK_BYTES = 2**20
MAX_CELL_CHARACTERS = 2**24
_MAX_SNIFFED_CHARACTERS = 4096  # csv.Sniffer takes quadratic time over quotes.
_BLANK = " \t\r\n,;\x1a"  # all that a spreadsheet's empty row holds
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
# Text that already has apostrophes before a formula gets one more, so that two texts don't become one.
_FORMULA = re.compile(r"['\s]*[-+=@]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")  # all but tab and newline


def parse_rows(source: bytes | BinaryIO) -> Iterator[tuple[int, list[str]]]:
    """Yield the header and then the rows, each with its line's number. Blank rows and comments are left out.

    Every row is as long as the header. An open file is read a block at a time, so it may be of any size.
    """
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    lines = _Lines(source)
    first_line = next(lines, None)
    if first_line is None:
        return
    lines.delimiter = _delimiter_of(first_line)
    rows = _split_into_cells(first_line, lines)

    if all(_NUMBER.fullmatch(cell) for cell in _cells(first_line, lines.delimiter)):
        header = _header_in_comment(first_line, lines)
    else:
        header = _without_padding(next(rows), width=0)
    lines.width = len(header)
    yield lines.number, [cell.strip() for cell in header]

    for padded_row in rows:
        row = _without_padding(padded_row, len(header))
        if len(row) != len(header):
            raise InputError(f"line {lines.number} has {len(row)} cells, and the header has {len(header)}.")
        yield lines.number, row


def column_names(header: Sequence[str], known: Collection[str]) -> list[str]:
    """Return a header's names in lower case and with underscores, however they were written.

    Raise InputError if a known column appears twice, or is absent while another looks like a slip for it.
    """
    names = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in header]
    for column in known:
        if names.count(column) > 1:
            raise InputError(f"the column {column} appears twice. Remove one.")
    absent = [column for column in known if column not in names]
    for name in names:
        if name not in known and (meant := closest(name, absent, likeness=0.85)):
            raise InputError(f"unknown column {name[:80]}. Did you mean {meant}? If not, remove it.")
    return names


def spreadsheet_cell(value: object) -> str:
    """Return a cell that a spreadsheet won't run as a formula, and that can't drive a terminal. Numbers stay."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return str(value)
    text = _CONTROL_CHARACTER.sub(lambda match: printable(match[0]), str.__str__(value))
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        return "'" + text
    return text


class _Lines:
    """Hands the csv module a table's lines, without the comments and blank lines that lie between its rows."""

    def __init__(self, source: bytes | BinaryIO) -> None:
        self._lines = decoded_lines(source)
        self.number = 0  # of the last line that was read
        self.last_comment = ""
        self.inside_row = False  # A quoted cell may span lines, and they may look like anything.
        self.delimiter = ","
        self.width = 0  # of the header, once it is known

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        for line in self._lines:
            self.number += 1
            if self.inside_row:
                return line
            if self._is_comment(line):
                self.last_comment = line.removeprefix("#")
            elif line.strip(_BLANK) and not self._is_excels_hint(line):
                self.inside_row = True
                return line
        raise StopIteration

    def _is_comment(self, line: str) -> bool:
        if not line.startswith("#"):
            return False
        if line[1:2].isspace() or self.width == 1:
            return True
        return len(_cells(line, self.delimiter)) != self.width  # A row may start with a cell such as #ff0000.

    def _is_excels_hint(self, line: str) -> bool:
        return self.width == 0 and line.startswith("sep=")


def decoded_lines(source: bytes | BinaryIO) -> Iterator[str]:
    """Yield a table's lines with their endings, as the csv module takes them."""
    blocks = [source] if isinstance(source, bytes) else _blocks_of_whole_lines(source)
    for block in blocks:
        text = decode_text(block)
        if "\0" in text:  # A binary file has these, and so has UTF-16 that is cut into blocks.
            raise InputError("not CSV text: it has NUL characters. Save it as CSV in UTF-8.")
        yield from io.StringIO(text, newline="")


def _blocks_of_whole_lines(file: BinaryIO) -> Iterator[bytes]:
    while block := file.read(BLOCK_BYTES):
        yield block + file.readline()


def _delimiter_of(header: str) -> str:
    try:
        return csv.Sniffer().sniff(header[:_MAX_SNIFFED_CHARACTERS], delimiters=",;\t").delimiter
    except csv.Error:  # It has one column.
        return ","


def _split_into_cells(first_line: str, lines: _Lines) -> Iterator[list[str]]:
    all_lines = chain([first_line], lines)
    reader = csv.reader(all_lines, delimiter=lines.delimiter, skipinitialspace=lines.delimiter != "\t", strict=True)
    try:
        for row in reader:
            lines.inside_row = False
            yield row
    except csv.Error as error:
        raise InputError(f"line {lines.number}: {error}. Check its quotes.") from None


def _header_in_comment(first_line: str, lines: _Lines) -> list[str]:
    """Return the header of a table that starts with numbers. numpy.savetxt writes it as a comment above them."""
    header = _cells(lines.last_comment, lines.delimiter)
    if len(header) != len(_cells(first_line, lines.delimiter)):
        raise InputError(f"line {lines.number} is all numbers. Put a header above it.")
    return header


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter), [])


def _without_padding(row: list[str], width: int) -> list[str]:
    """Drop the empty cells that a spreadsheet adds beyond the table's last column."""
    while len(row) > width and not row[-1].strip():
        row.pop()
    return row
