"""Lays rows out as lines that are never folded, and have no padding at their ends."""

import sys
from collections.abc import Mapping, Sequence

from rich.cells import cell_len, set_cell_size

from aliquot.support.text import printable

Row = Mapping[str, str]  # cells by their column's heading

_GAP = "  "
_ELLIPSIS = "..."


def lines_of(columns: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """Return the heading, and then a line for each row."""
    grid = [list(columns)] + [[as_shown(row.get(column, "")) for column in columns] for row in rows]
    widths = [max(map(cell_len, cells)) for cells in zip(*grid, strict=True)]
    lines = []
    for *cells, last in grid:
        padded = [set_cell_size(cell, width) for cell, width in zip(cells, widths, strict=False)]
        lines.append(_GAP.join([*padded, last]).rstrip())
    return lines


def cut(text: str, width: int) -> str:
    if cell_len(text) <= width:
        return text
    return set_cell_size(text, max(0, width - len(_ELLIPSIS))).rstrip() + _ELLIPSIS


def as_shown(text: str) -> str:
    """Spell out control characters, and letters that the locale lacks."""
    encoding = sys.stdout.encoding
    return printable(text).encode(encoding, errors="backslashreplace").decode(encoding)
