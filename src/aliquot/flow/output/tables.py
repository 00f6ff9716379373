"""Joins CSV files a row at a time."""

import csv
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from aliquot.flow.output.rows import Report, read_rows
from aliquot.support.errors import InputError
from aliquot.support.tables import spreadsheet_cell
from aliquot.support.text import plural, printable

Part = tuple[dict[str, Any], Path]  # a task's labels, and its folder or one file in that


class _Doubts:
    """The lines that could be read another way. A sweep's files are alike, so each kind is told once."""

    def __init__(self) -> None:
        self._first_places: dict[tuple[str, str], str] = {}
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(self, path: Path, line_number: int, decision: str) -> None:
        kind = (path.name, decision)
        if kind not in self._first_places:
            self._first_places[kind] = f"{os.path.abspath(path)}: line {line_number}"
        self._counts[kind] += 1

    def messages(self) -> Iterator[str]:
        for (name, decision), place in self._first_places.items():
            message = f"{place} {decision}."
            if others := self._counts[name, decision] - 1:
                message += f" The same goes for {plural(others, 'more line')} of the files named {name}."
            yield printable(message)


def combine(parts: Sequence[Part], out: Path, renamable: Collection[str] = ()) -> list[str]:
    """Write into `out` one file for each name of a CSV file in the tasks' folders, and return what to warn of.

    A label in `renamable` makes way for a column of the same name. Any other such label is refused.
    """
    keys = list(dict.fromkeys(key for labels, _ in parts for key in labels))
    by_name: dict[str, list[Part]] = defaultdict(list)
    for labels, folder in parts:
        files = sorted(path for path in folder.glob("*.csv") if not path.name.startswith("."))
        if not files:
            raise InputError(
                f"{folder} has no .csv file. A task that runs in scratch space must declare it as an output."
            )
        for path in files:
            by_name[path.name].append((labels, path))
    doubts = _Doubts()
    for name, sources in by_name.items():
        with open(out / name, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(_joined(keys, renamable, sources, doubts.add))
    return list(doubts.messages())


def _joined(
    keys: list[str], renamable: Collection[str], sources: Sequence[Part], report: Report
) -> Iterator[list[str]]:
    """Yield one header, and every file's rows after its task's labels. Columns keep the first file's order."""
    header: list[str] | None = None
    header_path = None
    for labels, path in sources:
        rows = read_rows(path, report)
        columns = next(rows, None)
        if columns is None:
            continue
        if header is None:
            header = columns
            header_path = path
            yield _label_names(keys, renamable, header, path) + header
        order = _column_order(columns, header)
        if order is None:
            raise InputError(f"{path} has the columns {', '.join(columns)}, and {header_path} has {', '.join(header)}.")
        cells = [spreadsheet_cell(labels.get(key)) for key in keys]
        for row in rows:
            yield cells + [row[index] for index in order]


def _label_names(keys: list[str], renamable: Collection[str], columns: list[str], path: Path) -> list[str]:
    names = []
    for key in keys:
        name = key
        if key in columns and key not in renamable:
            raise InputError(
                f"{path}: {key} is both a column and an argument. Rename one, or leave it out with columns=."
            )
        while name in columns or (name != key and name in keys):
            name = f"argument.{name}"
        names.append(spreadsheet_cell(name))
    return names


def _column_order(columns: list[str], header: list[str]) -> Sequence[int] | None:
    """Return where each of the header's columns is among `columns`, or None if they can't be matched."""
    order = _exact_order(columns, header)
    if order is None:
        return _exact_order(_bare(columns), _bare(header))
    return order


def _exact_order(columns: list[str], header: list[str]) -> Sequence[int] | None:
    if columns == header:
        return range(len(columns))
    has_repeats = len(set(columns)) != len(columns)
    if has_repeats or sorted(columns) != sorted(header):
        return None
    return [columns.index(name) for name in header]


def _bare(names: list[str]) -> list[str]:
    """Return the names without spaces around them, or the mark of a header that was written as a comment."""
    return [name.removeprefix("# ").strip() for name in names]
