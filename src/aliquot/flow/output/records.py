"""Splits a program's CSV file into records, before anything is known of its header or its comments."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from aliquot.support.errors import InputError
from aliquot.support.tables import MAX_CELL_CHARACTERS, decoded_lines

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan?|inf(inity)?)", re.IGNORECASE)
_COMPLEX_NUMBER = re.compile(r"\([-+.\deinfa]+j\)")  # as numpy.savetxt writes one
_EXCELS_HINT = re.compile(r"sep=([,;\t])[\r\n]+")
_DOS_END_OF_FILE = "\x1a"


class Dialect(NamedTuple):
    delimiter: str
    has_quoting: bool = True


class Record(NamedTuple):
    """A row, a comment or a blank line."""

    number: int  # of its first line
    line: str  # its first line, as written
    cells: list[str]
    spans_lines: bool = False

    @property
    def starts_with_hash(self) -> bool:
        return self.line.startswith("#")

    @property
    def has_comment_mark(self) -> bool:
        """Whether it starts as the comments of Stan and numpy.savetxt do, with a space after the #."""
        return self.line.startswith("# ") or self.line.rstrip("\r\n") == "#"

    @property
    def is_empty(self) -> bool:
        return not any(cell.strip() for cell in self.cells)

    @property
    def is_plain(self) -> bool:
        """Whether it can be neither a comment nor a blank line."""
        return not self.starts_with_hash and not self.is_empty

    @property
    def is_numbers(self) -> bool:
        """Whether every cell is a number. One in quotes is text."""
        return '"' not in self.line and all(map(is_number, self.cells))


def is_number(cell: str) -> bool:
    text = cell.strip()
    return bool(_NUMBER.fullmatch(text) or _COMPLEX_NUMBER.fullmatch(text))


def possible_dialects(path: Path) -> list[Dialect]:
    """Return the dialects that split the file's first row into several cells, with the likeliest first."""
    stray_quotes = {}
    for delimiter in _delimiters_in_first_row(path):
        cells = _first_row(path, delimiter)
        if len(cells) > 1:
            stray_quotes[delimiter] = "".join(cells).count('"')
    dialects = []
    for delimiter in sorted(stray_quotes, key=stray_quotes.__getitem__):
        dialects.append(Dialect(delimiter))
        if delimiter == "\t":  # Many programs write tabs and never quote, so that a quote is like any character.
            dialects.append(Dialect(delimiter, has_quoting=False))
    return dialects or [Dialect(",")]


def _delimiters_in_first_row(path: Path) -> list[str]:
    line = next(_from_first_row(path), "")
    if line.count('"') % 2:  # The row may go on below.
        return [",", "\t", ";"]
    words = line.split(" ")
    if len(words) > 1 and all(map(is_number, words)):  # numpy.savetxt's default
        return [" "]
    return [delimiter for delimiter in ",\t;" if delimiter in line]


def _first_row(path: Path, delimiter: str) -> list[str]:
    try:
        return next(csv.reader(_from_first_row(path), delimiter=delimiter), [])
    except csv.Error:  # The reading proper says what is wrong, and where.
        return []


def _from_first_row(path: Path) -> Iterator[str]:
    """Yield the lines from the first that is no comment and not blank. If there is none, yield the last comment."""
    lines = (line for _, line in _numbered_lines(path))
    last_comment = ""
    for line in lines:
        if line.startswith("#"):
            last_comment = line
        elif line.strip(" \t\r\n,;"):
            yield line
            yield from lines
            return
    yield last_comment


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    with open(path, "rb") as file:
        for number, line in enumerate(decoded_lines(file), start=1):
            is_hint = number == 1 and _EXCELS_HINT.fullmatch(line)
            if not is_hint and line != _DOS_END_OF_FILE:
                yield number, line


class Records:
    """Iterates over a file's records. It holds only a block of the file at a time."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self._lines = _numbered_lines(path)
        self._dialect = dialect
        self._put_back: deque[tuple[int, str]] = deque()

    def __iter__(self) -> "Records":
        return self

    def __next__(self) -> Record:
        numbered = self._next_line()
        if numbered is None:
            raise StopIteration
        number, line = numbered
        if self._dialect.has_quoting and '"' in line:
            return self._quoted_record(number, line)
        return Record(number, line, line.rstrip("\r\n").split(self._dialect.delimiter))

    def _next_line(self) -> tuple[int, str] | None:
        if self._put_back:
            return self._put_back.popleft()
        return next(self._lines, None)

    def _quoted_record(self, number: int, line: str) -> Record:
        taken: list[tuple[int, str]] = []

        def lines() -> Iterator[str]:
            yield line
            while numbered := self._next_line():
                taken.append(numbered)
                yield numbered[1]

        try:
            cells = next(csv.reader(lines(), delimiter=self._dialect.delimiter, strict=True))
        except csv.Error as error:
            if not line.startswith("#"):
                raise InputError(f"line {number}: {error}. Check its quotes.") from None
            # A comment's quotes need not pair up, and the lines below it are none of its own.
            self._put_back.extendleft(reversed(taken))
            return Record(number, line, [line.rstrip("\r\n")])
        return Record(number, line, cells, spans_lines=bool(taken))
