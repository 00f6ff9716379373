"""Joins CSV files a row at a time."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from aliquot.support.errors import InputError, located
from aliquot.support.tables import parse_rows


def combine(parts: Sequence[tuple[dict[str, Any], Path]], out: Path) -> None:
    keys = list(dict.fromkeys(key for parameters, _ in parts for key in parameters))
    by_name: dict[str, list[tuple[dict[str, Any], Path]]] = defaultdict(list)
    for parameters, folder in parts:
        if not (files := sorted(path for path in folder.glob("*.csv") if not path.name.startswith("."))):
            raise InputError(
                f"{folder} has no .csv file. A task that runs in scratch space must declare it as an output."
            )
        for path in files:
            by_name[path.name].append((parameters, path))
    for name, sources in by_name.items():
        with open(out / name, "w", newline="", encoding="utf-8", errors="surrogateescape") as file:
            csv.writer(file).writerows(_joined(keys, sources))


def _joined(keys: list[str], sources: Sequence[tuple[dict[str, Any], Path]]) -> Iterator[list[Any]]:
    header: list[str] | None = None
    for parameters, path in sources:
        rows = read_rows(path)
        if (own := next(rows, None)) is None:
            continue
        if header is None:
            if clashes := [key for key in keys if key in own]:
                raise InputError(
                    f"{path}: {clashes[0]} is both a column and an argument. Rename one, or leave it out with columns=."
                )
            yield keys + (header := own)
        if sorted(own) != sorted(header) or (own != header and len(set(own)) != len(own)):
            raise InputError(f"{path} has the columns {', '.join(own)}, and {sources[0][1]} has {', '.join(header)}.")
        order = range(len(own)) if own == header else [own.index(column) for column in header]
        first = [parameters.get(key) for key in keys]
        yield from (first + [row[at] for at in order] for row in rows)


def read_rows(path: Path) -> Iterator[list[str]]:
    with open(path, "rb") as file, located(str(path)):
        yield from (row for _, row in parse_rows(file))
