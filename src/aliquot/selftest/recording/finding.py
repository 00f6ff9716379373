"""One figure from a recording, which can be set beside another recording's."""

from typing import NamedTuple


class Finding(NamedTuple):
    part: str
    subject: str
    value: float | str
    unit: str = ""
    # Two numbers are alike if they are within `margin` of each other, or if neither is `factor` times the other.
    margin: float = 0
    factor: float = 1

    def __str__(self) -> str:
        if isinstance(self.value, str):
            return self.value
        is_whole = self.value == round(self.value)
        digits = 0 if is_whole or abs(self.value) >= 100 else 1
        return f"{self.value:,.{digits}f}{self.unit}"

    def is_like(self, other: "Finding") -> bool:
        if isinstance(self.value, str) or isinstance(other.value, str):
            return self.value == other.value
        less, more = sorted((self.value, other.value))
        return more - less <= self.margin or more <= less * self.factor


class Headline(NamedTuple):
    """A conclusion about one recording as a whole."""

    key: str  # in the comparison's JSON
    value: str
    sentence: str  # for people, or "" if the recording has nothing on it
