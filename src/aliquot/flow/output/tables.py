"""Joins CSV files a row at a time."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from aliquot.support.errors import InputError, located
from aliquot.support.tables import parse_rows

Part = tuple[dict[str, Any], Path]  # a task's parameters, and its folder or one file in that


def combine(parts: Sequence[Part], out: Path) -> None:
    """Write into `out` one file for each name of a CSV file in the tasks' folders."""
    keys = list(dict.fromkeys(key for parameters, _ in parts for key in parameters))
    by_name: dict[str, list[Part]] = defaultdict(list)
    for parameters, folder in parts:
        files = sorted(path for path in folder.glob("*.csv") if not path.name.startswith("."))
        if not files:
            raise InputError(
                f"{folder} has no .csv file. A task that runs in scratch space must declare it as an output."
            )
        for path in files:
            by_name[path.name].append((parameters, path))
    for name, sources in by_name.items():
        with open(out / name, "w", newline="", encoding="utf-8", errors="surrogateescape") as file:
            csv.writer(file).writerows(_joined(keys, sources))


def _joined(keys: list[str], sources: Sequence[Part]) -> Iterator[list[Any]]:
    """Yield one header, and every file's rows after its task's parameters. Columns keep the first file's order."""
    header: list[str] | None = None
    for parameters, path in sources:
        rows = read_rows(path)
        columns = next(rows, None)
        if columns is None:
            continue
        if header is None:
            _check_no_clash(keys, columns, path)
            header = columns
            yield keys + header
        order = _column_order(columns, header)
        if order is None:
            _, first_path = sources[0]
            raise InputError(f"{path} has the columns {', '.join(columns)}, and {first_path} has {', '.join(header)}.")
        values = [parameters.get(key) for key in keys]
        for row in rows:
            yield values + [row[index] for index in order]


def _check_no_clash(keys: list[str], columns: list[str], path: Path) -> None:
    for key in keys:
        if key in columns:
            raise InputError(
                f"{path}: {key} is both a column and an argument. Rename one, or leave it out with columns=."
            )


def _column_order(columns: list[str], header: list[str]) -> Sequence[int] | None:
    """Return where each of the header's columns is among `columns`, or None if they can't be matched."""
    if columns == header:
        return range(len(columns))
    has_repeats = len(set(columns)) != len(columns)
    if has_repeats or sorted(columns) != sorted(header):
        return None
    return [columns.index(name) for name in header]


def read_rows(path: Path) -> Iterator[list[str]]:
    with open(path, "rb") as file, located(str(path)):
        yield from (row for _, row in parse_rows(file))
