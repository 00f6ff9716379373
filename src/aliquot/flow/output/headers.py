"""Finds the header among a table's first records. A line that starts with # may be the header, or a comment."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from aliquot.flow.output.records import Record, is_number
from aliquot.support.errors import InputError

_INTEGER = re.compile(r"-?\d+")


class Header(NamedTuple):
    record: Record
    names: list[str]
    is_comment: bool = False  # as numpy.savetxt writes a header
    doubt: str = ""  # what to tell the user, if the file could be read another way


def find_header(records: Sequence[Record]) -> Header | None:
    """Return the header, or None if the records are all blank."""
    filled = [record for record in records if not record.is_empty]
    if not filled:
        return None
    plain = [record for record in filled if record.is_plain]
    if not plain:
        return _among_hash_lines(filled)
    first, *rest = plain
    above = filled[: filled.index(first)]
    candidates = _last_of_width(above, len(first.cells))

    if first.is_numbers:
        return _above_numbers(candidates) if candidates else _of_numbers(first, rest)
    if not any(map(is_number, first.cells)):
        has_comments = len(candidates) < len(above)
        if has_comments or _names_numbers(first, rest):
            return Header(first, first.cells)
        candidates = [record for record in candidates if not _is_prose(record)]
    if not candidates:
        return Header(first, first.cells)
    return _as_written(candidates[0])


def _last_of_width(records: Sequence[Record], width: int) -> list[Record]:
    """Return the records at the end that could name this many columns."""
    found = []
    for record in reversed(records):
        # A spreadsheet fills a comment's row with empty cells.
        is_padded = width > 1 and record.has_comment_mark and not any(record.cells[1:])
        if len(record.cells) != width or is_padded:
            break
        found.append(record)
    return found[::-1]


def _among_hash_lines(records: Sequence[Record]) -> Header:
    """Return the header of a file whose every line starts with #, such as numpy.savetxt's for an empty array."""
    candidates = _last_of_width(records, len(records[-1].cells)) or [records[-1]]
    return _above_numbers(candidates)


def _as_written(record: Record) -> Header:
    doubt = "starts with #, and was taken as the header" if record.has_comment_mark else ""
    return Header(record, record.cells, doubt=doubt)


def _above_numbers(candidates: Sequence[Record]) -> Header:
    for record in candidates:
        if not record.has_comment_mark:
            return _as_written(record)
    last = candidates[-1]
    first_name, *other_names = last.cells
    names = [first_name.removeprefix("# "), *other_names]
    return Header(last, [name.strip() for name in names], is_comment=True)


def _of_numbers(first: Record, rest: Sequence[Record]) -> Header:
    """Take numbers as the header only where they can hardly be a row, since that row would be lost."""
    names = first.cells
    counts_columns = names == [str(number) for number in range(len(names))]  # pandas' default
    are_integers = all(map(_INTEGER.fullmatch, names))
    below = [cell for record in rest for cell in record.cells]
    is_unlike_rows = bool(below) and are_integers and not any(map(_INTEGER.fullmatch, below))
    if not counts_columns and not is_unlike_rows:
        raise InputError(
            f"line {first.number} is all numbers. Put a header with as many cells above it, "
            "or if it is the header, put its names in quotes."
        )
    return Header(first, names, doubt="is all numbers, and was taken as the header")


def _names_numbers(first: Record, rest: Sequence[Record]) -> bool:
    """Return whether some cell of `first` is text at the top of a column of numbers."""
    for index, name in enumerate(first.cells):
        column = [record.cells[index] for record in rest if index < len(record.cells)]
        filled = [cell for cell in column if cell]
        if name and filled and all(map(is_number, filled)):
            return True
    return False


def _is_prose(record: Record) -> bool:
    """Return whether it reads as a sentence, which has spaces after its commas, or several words if it has none."""
    if not record.has_comment_mark:
        return False
    if len(record.cells) == 1:
        return len(record.line[1:].split()) != 1
    return any(cell.startswith(" ") for cell in record.cells[1:])
