"""Printing for people and for programs."""

import io
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from aliquot.support.text import printable as printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table


def say(text: str) -> None:
    """Tell the user something, apart from the command's output."""
    with suppress(OSError):  # A job that was left to queue may have lost its terminal.
        os.write(2, f"aliquot: {printable(text)}\n".encode())


def print_json(value: object) -> None:
    import json

    json.dump(value, sys.stdout, indent=2)
    print()


def console() -> "Console":
    from rich.console import Console

    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may have letters that the locale lacks.
    width = None if sys.stdout.isatty() else 1000  # Into a pipe, lines stay whole for grep.
    return Console(markup=False, emoji=False, highlight=False, width=width)


def table(*headings: str) -> "Table":
    from rich.table import Column, Table

    columns = [Column(heading, overflow="fold") for heading in headings]
    return Table(*columns, box=None, pad_edge=False, header_style="bold")


def age(seconds: float) -> str:
    """Return a time in the largest unit of which it has two or more, such as 90s or 3h."""
    for unit, unit_s in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds // unit_s:.0f}{unit}"
    return f"{seconds:.0f}s"


def disk_size(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:,.1f} MiB"


def describe_freed(size_bytes: int, dry_run: bool) -> str:
    """Return the last line of a command that cleans up."""
    verb = "Would free" if dry_run else "Freed"
    return f"{verb} {disk_size(size_bytes)}."
