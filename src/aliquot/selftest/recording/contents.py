"""A recording that has been read. No I/O."""

from typing import NamedTuple, TypeVar

from aliquot.selftest.recording.rows import Finished, Header, PartBegan, PartEnded, Row

SomeRow = TypeVar("SomeRow")


class Recording(NamedTuple):
    header: Header
    rows: list[Row]

    def all(self, kind: type[SomeRow]) -> list[SomeRow]:
        return [row for row in self.rows if isinstance(row, kind)]

    @property
    def parts(self) -> list[str]:
        return [row.part for row in self.all(PartBegan)]

    def cut_short(self) -> str | None:
        """Say where the recording stops, if that is before its end."""
        if isinstance(self.rows[-1], Finished):
            return None
        if not self.parts:
            return "it stops before the first of its parts"
        last_part = self.parts[-1]
        if PartEnded(last_part) in self.rows:
            return f"it stops after the part {last_part}"
        return f"it stops in the part {last_part}"
