"""How every command reads numbers, durations and sizes. Each reader is an option's `type`."""

import re
from collections.abc import Callable

from click import BadParameter, get_current_context

from aliquot.cli.text import say
from aliquot.support.errors import InputError

_UNIT_S = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER_AND_UNIT = r"(?P<number>[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?) *(?P<unit>ms|[smhd]?)"


def whole(least: int, most: int | None = None, unit: str = "") -> Callable[[object], int]:
    """Return a reader of whole numbers in a range. The unit, such as %, may be written or left out."""
    allowed = f"{least} or more" if most is None else f"from {least} to {most}"

    def read(written: object) -> int:
        try:
            number = int(str(written).strip().removesuffix(unit))
        except ValueError:
            raise BadParameter(f"{str(written)[:40]!r} is no whole number. Give {allowed}.") from None
        if number < least or (most is not None and number > most):
            raise BadParameter(f"{number} is out of range. Give {allowed}.")
        return number

    return read


def job_number(written: object) -> int:
    text = str(written).strip()
    if not re.fullmatch(r"[0-9]{1,15}", text):
        raise BadParameter(f"{text[:40]!r} is no job's number. Give one from aliquot jobs --all.")
    return int(text)


def duration(least: str, most: str = "3650d", unit: str = "s") -> Callable[[object], float]:
    """Return a reader of durations such as 90s or 1h30m. A bare number is in `unit`, and so is the result."""

    def read(written: object) -> float:
        text = str(written).strip()
        seconds = _seconds(text, unit)
        if not _seconds(least, unit) <= seconds <= _seconds(most, unit):
            raise BadParameter(f"{text[:40]} is out of range. Give from {least} to {most}.")
        return seconds / _UNIT_S[unit]

    return read


def time_limit(option: str, least: str) -> Callable[[object], float]:
    """Return a reader of durations that says how it takes a bare number, by which Slurm's users mean minutes."""
    read_duration = duration(least)

    def read(written: object) -> float:
        seconds = read_duration(written)
        match = re.fullmatch(_NUMBER_AND_UNIT, str(written).strip().lower())
        is_completing = get_current_context().resilient_parsing
        if match and not match["unit"] and not is_completing:
            number = match["number"]
            say(f"{option} {number} is in seconds. Write {number}m for minutes, or {number}s to leave out this note.")
        return seconds

    return read


def _seconds(text: str, bare_unit: str) -> float:
    if match := re.fullmatch(_NUMBER_AND_UNIT, text.lower()):
        unit = match["unit"] or bare_unit
        return float(match["number"]) * _UNIT_S[unit]
    from aliquot.support.quantity import duration_s

    try:
        return duration_s(text)
    except InputError:
        raise BadParameter(f"{text[:40]!r} is no duration. Write one such as 90s, 5m or 1h30m.") from None


def size(written: object) -> int:
    """Read a size as a task would write it, such as 8GB, or else as a pod would, such as 3k. Return MiB."""
    from aliquot.support.quantity import device_memory_mib, parse_quantity, size_mib

    text = str(written).strip()
    try:
        if text.isdecimal() or re.search(r"[MGT]i?B?$", text, re.IGNORECASE):
            return size_mib(text)
        quantity = parse_quantity(text.replace("iB", "i"))
        is_whole = quantity.value.denominator == 1
        mib = device_memory_mib(quantity) if is_whole else 0
        if mib:
            return mib
    except InputError:
        pass
    raise BadParameter(f"{text[:40]!r} is no size. Write one such as 8Gi or 1.5Gi, or a whole number of MiB.")
