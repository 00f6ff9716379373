"""dcgm-exporter's way of choosing devices: f, g, i, g:0,2-4 and so on."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from aliquot.support.errors import InputError

_ALL = (range(2**32),)
_ITEM = r"\d{1,9}(?:-\d{1,9})?"
_TERM = re.compile(rf"(?P<letter>[gi])(?::(?P<items>{_ITEM}(?:,{_ITEM})*))?")


class Selection(NamedTuple):
    """Wholes are GPUs, switches or CPUs. Their parts are MIG instances, links or cores."""

    flexible: bool = True
    wholes: tuple[range, ...] = _ALL
    parts: tuple[range, ...] = _ALL

    @classmethod
    def parse(cls, text: str) -> "Selection":
        if text == "f":
            return cls()
        chosen: dict[str, tuple[range, ...]] = {"g": (), "i": ()}
        for term in text.replace(" ", "").split("+"):
            match = _TERM.fullmatch(term)
            if not match:
                raise InputError(f"{text[:80]!r} chooses no devices. Write f, g, i, or a list such as g:0,2-4.")
            ranges = _ranges(match["items"]) if match["items"] else _ALL
            if not all(ranges):
                raise InputError(f"{text[:80]!r} has a range that runs backwards. Write the lower number first.")
            chosen[match["letter"]] += ranges
        return cls(flexible=False, wholes=chosen["g"], parts=chosen["i"])

    def has_whole(self, number: int) -> bool:
        return any(number in numbers for numbers in self.wholes)

    def has_part(self, number: int) -> bool:
        return any(number in numbers for numbers in self.parts)

    def has_any_of(self, whole: int, parts: Iterable[int]) -> bool:
        return self.has_whole(whole) or any(self.has_part(part) for part in parts)


def _ranges(items: str) -> tuple[range, ...]:
    ranges = []
    for item in items.split(","):
        first, _, last = item.partition("-")
        ranges.append(range(int(first), int(last or first) + 1))
    return tuple(ranges)
