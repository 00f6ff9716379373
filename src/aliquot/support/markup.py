"""What the HTML reports have in common. Text is escaped here."""

from collections.abc import Iterable
from html import escape


def page_top(title: str, style: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">\n'
        f"<title>{escape(title)}</title><style>{style}</style>\n<h1>{escape(title)}</h1>"
    )


def table_row(cells: Iterable[object], tag: str = "td") -> str:
    """Return a row with no closing tag, so that the caller can add cells that hold markup."""
    return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells)
