"""dcgm-exporter's way of choosing devices: f, g, i, g:0,2-4 and so on."""

import re
from typing import NamedTuple

from aliquot.support.errors import InputError

_ALL = (range(2**32),)
_ITEM = r"\d{1,9}(?:-\d{1,9})?"
_TERM = re.compile(rf"([gi])(?::({_ITEM}(?:,{_ITEM})*))?")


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
            if not (match := _TERM.fullmatch(term)):
                raise InputError(f"{text[:80]!r} chooses no devices. Write f, g, i, or a list such as g:0,2-4.")
            ends = [item.split("-") for item in match[2].split(",")] if match[2] else []
            if any(int(pair[0]) > int(pair[-1]) for pair in ends):
                raise InputError(f"{text[:80]!r} has a range that runs backwards. Write the lower number first.")
            chosen[match[1]] += tuple(range(int(pair[0]), int(pair[-1]) + 1) for pair in ends) or _ALL
        return cls(False, chosen["g"], chosen["i"])

    def has_whole(self, number: int) -> bool:
        return any(number in numbers for numbers in self.wholes)

    def has_part(self, number: int) -> bool:
        return any(number in numbers for numbers in self.parts)
