"""Kubernetes quantities, and what they mean as device memory."""

import math
import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from aliquot.support.errors import InputError

MIB = 2**20

RawQuantity = str | int | float

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {letter: Fraction(1000) ** power for power, letter in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_QUANTITY = re.compile(r"([+-]?(?:[0-9]{1,24}(?:\.[0-9]{0,24})?|\.[0-9]{1,24}))(?:[eE]([+-]?[0-9]{1,2})|([a-zA-Z]*))")


class Quantity(NamedTuple):
    value: Fraction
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
    text = str(raw).strip()
    match = _QUANTITY.fullmatch(text)
    suffix = (match[3] or "") if match else ""
    if not match or (suffix not in _BINARY and suffix not in _DECIMAL):
        raise InputError(f"{text[:40]!r} is not a quantity. Write a number such as 2, 3000 or 16Gi.")
    value = Fraction(match[1]) * Fraction(10) ** int(match[2] or 0) * (_BINARY.get(suffix) or _DECIMAL[suffix])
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
        return math.ceil(Fraction(value, MIB))
    if value < 10**6 or quantity.suffix in _BINARY:
        return value * factor
    if value >= 10**8 and (value % 10**6 == 0 or value % MIB == 0):
        return math.ceil(Fraction(value, MIB))
    raise InputError(
        f"{quantity.text} is too large to be MiB and unlikely as bytes. Write MiB, such as 16384, or a size, "
        "such as 16Gi."
    )


def size_mib(written: object) -> int:
    """A bare number is MiB. As in Slurm and Nextflow, G and GB mean GiB."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d{1,6})?) *(?:([MGT])i?B?)?", str(written).strip(), re.IGNORECASE)
    if not match or not float(match[1]):
        raise InputError(f'{str(written)[:40]!r} is no size. Write one such as "512Mi" or "4Gi".')
    return math.ceil(float(match[1]) * (1 << 10 * "MGT".index((match[2] or "M").upper())))


def duration_s(written: object) -> int:
    text = str(written).strip().lower()
    if match := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,4}):(\d\d):(\d\d)", text):
        seconds = sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
    else:
        part = r"(\d{1,7}(?:\.\d{1,6})?) *(min|s|m|h|d) *"
        parts = re.findall(part, text) if re.fullmatch(f"(?:{part}){{1,4}}", text) else []
        seconds = math.ceil(sum(float(number) * _SECONDS[unit] for number, unit in parts))
    if not seconds:
        raise InputError(f'{text[:40]!r} is no duration. Write one such as "90s", "1h30m" or "2-00:00:00".')
    return seconds
