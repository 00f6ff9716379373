"""A recording's rows about Ascend chips."""

from msgspec import Struct

from aliquot.selftest.recording.rows import Integer, Row


class Chip(Row, frozen=True, tag="chip"):
    """What DCMI says of one Ascend chip."""

    physical_id: Integer
    name: str
    variant: str
    version: str
    memory_mib: Integer | None
    ai_cores: Integer | None
    ai_cpus: Integer | None
    health: Integer


class MadeVnpu(Struct, frozen=True):
    template: str
    ai_cores: Integer
    memory_mib: Integer | None
    group: Integer | None


class Vnpus(Row, frozen=True, tag="vnpus"):
    """What came of filling an idle chip with one template."""

    chip: str  # Aliquot's word for its kind
    template: str
    asked: Integer
    made: list[MadeVnpu]
    refusal: str | None


ROW_TYPES = (Chip, Vnpus)
