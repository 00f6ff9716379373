"""Reads whether a pod opts in to right-sizing, and within which bounds."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from aliquot.podspec.claims import is_claimed
from aliquot.support.errors import InputError, located, one_of, suggestion
from aliquot.support.quantity import size_mib
from aliquot.support.text import comma_list

MODE_ANNOTATION = "aliquot.io/right-size"
BOUNDS_ANNOTATION = "aliquot.io/right-size-bounds"

Mode = Literal["auto", "initial", "report"]

_MODES: dict[str, Mode | None] = {"auto": "auto", "initial": "initial", "report": "report", "off": None}
_SIZES = ("min-memory", "max-memory")
# With less headroom, a job would be at its limit as soon as it was cut.
_PERCENTAGES = {"min-cores": (0, 100), "max-cores": (1, 100), "headroom": (10, 1000), "slowdown": (1, 1000)}
_MOST_CHARACTERS = 4096
_MOST_MIB = 2**31


class Bounds(Struct, frozen=True, omit_defaults=True):
    """Memory is in MiB, and the rest are percentages."""

    min_memory: int = 0
    max_memory: int | None = None
    min_cores: int | None = None
    max_cores: int | None = None
    headroom: int = 20
    slowdown: int | None = None


class Policy(NamedTuple):
    mode: Mode
    bounds: Bounds


def cuts_running_pods(annotations: Mapping[str, str]) -> bool:
    return _written_mode(annotations) == "auto"


def _written_mode(annotations: Mapping[str, str]) -> str:
    return annotations.get(MODE_ANNOTATION, "off").strip().lower()


def read_policy(annotations: Mapping[str, str], holder: str, holders: Collection[str]) -> Policy | None:
    """Return what the pod asks for one of its holders, or None if it doesn't opt in. Raise InputError if unclear."""
    written = _written_mode(annotations)
    if written not in _MODES:
        raise InputError(f"annotation {MODE_ANNOTATION} is {written[:40]!r}. Write {one_of(_MODES)}.")
    mode = _MODES[written]
    if mode is None:
        return None
    with located(f"annotation {BOUNDS_ANNOTATION}"):
        return Policy(mode, _read_bounds(annotations.get(BOUNDS_ANNOTATION, ""), holder, holders))


def _read_bounds(text: str, holder: str, holders: Collection[str]) -> Bounds:
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"it is longer than {_MOST_CHARACTERS} characters. Shorten it.")
    by_holder: dict[str, dict[str, int]] = {"": {}, holder: {}}
    for term in comma_list(text):
        place, _, value = term.partition("=")
        whose, _, name = place.strip().rpartition(".")
        # A written claim is read only after admission.
        if whose and whose not in holders and not is_claimed(whose):
            raise InputError(f"{whose[:63]!r} is no container that asks for a device.{suggestion(whose, holders)}")
        figures = by_holder.setdefault(whose, {})
        if name in figures:
            raise InputError(f"it has {place.strip()} twice. Keep one.")
        figures[name] = _read_figure(name, value.strip())

    figures = by_holder[""] | by_holder[holder]
    for what in ("memory", "cores"):
        if figures.get(f"min-{what}", 0) > figures.get(f"max-{what}", _MOST_MIB):
            raise InputError(f"min-{what} is more than max-{what}. Swap them.")
    return Bounds(**{name.replace("-", "_"): figure for name, figure in figures.items()})


def _read_figure(name: str, value: str) -> int:
    names = (*_SIZES, *_PERCENTAGES)
    if name not in names:
        raise InputError(f"{name[:40]!r} is no bound. Choose from {one_of(names)}, as in min-memory=8Gi.")
    with located(name):
        if name in _SIZES:
            return min(size_mib(value), _MOST_MIB)
        least, most = _PERCENTAGES[name]
        digits = value.removesuffix("%")
        if not (digits.isascii() and digits.isdecimal() and len(digits) < 9 and least <= int(digits) <= most):
            raise InputError(f"{value[:40]!r} is no percentage from {least} to {most}.")
        return int(digits)
