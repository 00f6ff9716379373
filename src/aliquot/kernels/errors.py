"""Errors and notices that point at the user's own code."""

import sys
from functools import cache
from typing import NamedTuple

from aliquot.support.errors import AliquotError


class Place(NamedTuple):
    """A piece of one line of a kernel or a device function."""

    file: str
    line: int
    function: str
    text: str
    start: int = 0
    end: int = 0
    caller: "Place | None" = None

    def explain(self, message: str) -> str:
        """Return the message with this place's line, its piece underlined, and the calls that led here."""
        indent = len(self.text) - len(self.text.lstrip())
        lines = [f"{self.file}:{self.line}: in {self.function}: {message}", f"    {self.text.strip()}"]
        if self.end > self.start:
            lines.append(" " * (4 + self.start - indent) + "^" * (self.end - self.start))
        place = self
        while place.caller:
            place = place.caller
            lines.append(f"  called from {place.function}, {place.file}:{place.line}")
        return "\n".join(lines)


class KernelError(AliquotError):
    """A kernel that can't be compiled, or can't be launched with these arguments."""


class KernelIndexError(KernelError, IndexError):
    """An index out of bounds, which debug mode finds."""


class RefusalError(Exception):
    """What is wrong, from code that doesn't know where. It becomes a KernelError."""


@cache
def notice(message: str) -> None:
    """Print a message, but only once in a process."""
    print(f"aliquot: {message}", file=sys.stderr)
