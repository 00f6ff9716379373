"""Printing for people and for programs."""

import sys
from typing import TYPE_CHECKING

from aliquot.support.text import printable as printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table


def print_json(value: object) -> None:
    import json

    json.dump(value, sys.stdout, indent=2)
    print()


def console() -> "Console":
    from rich.console import Console

    # Into a pipe, lines stay whole for grep.
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000)


def table(*headings: str) -> "Table":
    from rich.table import Column, Table

    return Table(
        *(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False, header_style="bold"
    )


def age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.0f}s"


def disk_size(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:,.1f} MiB"
