"""Kubernetes quantities, what they mean as device memory, and sizes and durations in settings."""

import math
import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from aliquot.support.errors import InputError

if TYPE_CHECKING:
    from fractions import Fraction

MIB = 2**20

RawQuantity = str | int | float

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_POWERS_OF_1000 = {letter: power for power, letter in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}
_QUANTITY = (
    r"(?P<number>[+-]?(?:[0-9]{1,24}(?:\.[0-9]{0,24})?|\.[0-9]{1,24}))"
    rf"(?:[eE](?P<exponent>[+-]?[0-9]{{1,2}})|(?P<suffix>{'|'.join(_BINARY | _POWERS_OF_1000)}))"
)

_MIB_PER_UNIT = {"M": 1, "G": 2**10, "T": 2**20}
_SIZE = r"(?i)(?P<number>\d{1,12}(?:\.\d{1,6})?) *(?:(?P<unit>[MGT])i?B?)?"

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SLURM_DURATION = r"(?:(?P<d>\d{1,4})-)?(?P<h>\d{1,4}):(?P<m>\d\d):(?P<s>\d\d)"
_DURATION_PART = r"(\d{1,7}(?:\.\d{1,6})?) *(min|s|m|h|d) *"


class Quantity(NamedTuple):
    value: "Fraction"
    suffix: str
    text: str

    def whole(self) -> int:
        if self.value.denominator != 1:
            raise InputError(f"{self.text} is not a whole number, and Kubernetes accepts no other for a device.")
        return int(self.value)

    def is_unusual_for_memory(self) -> bool:
        """Whether its writer may expect another size than it means, as with 2000m, 16Ki and 16G."""
        return self.suffix in ("m", "Ki") or (self.value >= 10**6 and self.suffix not in _BINARY)


@lru_cache(maxsize=4096, typed=True)
def parse_quantity(raw: RawQuantity) -> Quantity:
    from fractions import Fraction  # here, since it is slow to import and `aliquot run` reads no quantity

    text = str(raw).strip()
    match = re.fullmatch(_QUANTITY, text)
    if not match:
        raise InputError(f"{text[:40]!r} is not a quantity. Write a number such as 2, 3000 or 16Gi.")
    suffix = match["suffix"] or ""
    exponent = int(match["exponent"] or 0)
    multiplier = _BINARY[suffix] if suffix in _BINARY else Fraction(1000) ** _POWERS_OF_1000[suffix]
    value = Fraction(match["number"]) * Fraction(10) ** exponent * multiplier
    if value < 0:
        raise InputError(f"{text} is negative. Write 0 or more.")
    return Quantity(value, suffix, text)


def device_memory_mib(quantity: Quantity, factor: int = 1) -> int:
    """Read a memory resource: a plain number counts `factor` MiB, and a size such as 16Gi counts bytes.

    The API server respells decimal numbers (3000 as 3k, 4000M as 4G) before a webhook sees them, so their
    meaning has to follow from the value alone.
    """
    value = quantity.whole()
    if quantity.suffix in _BINARY and value >= MIB:
        return math.ceil(quantity.value / MIB)
    if value < 10**6 or quantity.suffix in _BINARY:
        return value * factor
    if value >= 10**8 and (value % 10**6 == 0 or value % MIB == 0):
        return math.ceil(quantity.value / MIB)
    raise InputError(
        f"{quantity.text} is too large to be MiB and unlikely as bytes. Write MiB, such as 16384, or a size, "
        "such as 16Gi."
    )


def size_mib(written: object) -> int:
    """Read a size in MiB. A bare number is MiB, and as in Slurm and Nextflow, G and GB mean GiB."""
    match = re.fullmatch(_SIZE, str(written).strip())
    if not match or float(match["number"]) == 0:
        raise InputError(f'{str(written)[:40]!r} is no size. Write one such as "512Mi" or "4Gi".')
    unit = match["unit"] or "M"
    return math.ceil(float(match["number"]) * _MIB_PER_UNIT[unit.upper()])


def duration_s(written: object) -> int:
    """Read a duration in seconds, from units such as 1h30m or from Slurm's days-hours:minutes:seconds."""
    text = str(written).strip().lower()
    parts = []
    if match := re.fullmatch(_SLURM_DURATION, text):
        parts = [(number, unit) for unit, number in match.groupdict("0").items()]
    elif re.fullmatch(f"(?:{_DURATION_PART}){{1,4}}", text):
        parts = re.findall(_DURATION_PART, text)
    seconds = math.ceil(sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts))
    if seconds == 0:
        raise InputError(f'{text[:40]!r} is no duration. Write one such as "90s", "1h30m" or "2-00:00:00".')
    return seconds
