"""CSV as people and spreadsheets save it."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from aliquot.support.errors import InputError

_MOST_CELL_CHARACTERS = 2**24


def parse_rows(raw: BinaryIO) -> Iterator[tuple[int, list[str]]]:
    """The header, then rows as long as it, each after its line's number. Blank rows and comments are left out."""
    csv.field_size_limit(_MOST_CELL_CHARACTERS)
    encoding = "utf-16" if raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    raw.seek(0)
    with io.TextIOWrapper(raw, newline="", encoding=encoding, errors="surrogateescape") as file:
        number, between_rows, width, comment, delimiter = 0, True, 0, "", ","

        def cells(line: str, delimiter: str) -> list[str]:
            return next(csv.reader([line], delimiter=delimiter), [])

        def lines() -> Iterator[str]:
            nonlocal number, between_rows, comment
            for line in file:
                number += 1
                if (
                    between_rows
                    and line.startswith("#")
                    and (line[1:2].isspace() or len(cells(line, delimiter)) != width or width == 1)
                ):
                    comment = line[1:]
                elif not between_rows or (line.strip(" \t\r\n,;\x1a") and (width or not line.startswith("sep="))):
                    between_rows = False
                    yield line

        if (first := next(source := lines(), None)) is None:
            return
        delimiter = max(",;\t", key=lambda each: len(cells(first, each)))
        if all(map(_is_number, numbers := cells(first, delimiter))):  # numpy.savetxt writes its header as a comment.
            if len(header := cells(comment, delimiter)) != len(numbers):
                raise InputError(f"line {number} is all numbers. Put a header above it.")
            width = len(header)
            yield number, [cell.strip() for cell in header]
        try:
            for row in csv.reader(
                chain([first], source), delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True
            ):
                between_rows = True
                while len(row) > width and not row[-1].strip():
                    row.pop()
                if not width:
                    row, width = [cell.strip() for cell in row], len(row)
                if len(row) != width:
                    raise InputError(f"line {number} has {len(row)} cells, and the header has {width}.")
                yield number, row
        except (csv.Error, UnicodeError) as error:
            raise InputError(f"line {number}: {error}. Check its quotes.") from None


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", cell))
