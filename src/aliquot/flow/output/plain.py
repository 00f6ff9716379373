"""Results as plain data, with nothing left out."""

import base64
import json
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Set, ValuesView
from typing import Any

from aliquot.flow.output.arrays import as_lists, is_array
from aliquot.flow.output.fields import fields_of, is_instance, public_attributes, text_of
from aliquot.flow.output.frames import as_table, is_frame
from aliquot.support.errors import AliquotError
from aliquot.support.text import printable

Place = tuple[Any, ...]  # the keys that lead from a result to a part of it

_JSON_TYPES = frozenset((str, float, bool, type(None)))
_MOST_INTEGER_BITS = 14_000  # Python neither prints nor reads an integer of over 4,300 digits.
_MOST_DEPTH = 100
_LONGEST_RANGE = 10**7


class _Unwritable(Exception):
    """Its text says why, of the value at hand."""


class Converter(ABC):
    """Makes JSON's values of a result. A subclass says what becomes of a part that can't be written."""

    def __init__(self) -> None:
        self._enclosing: set[int] = set()  # the ids of the values that are being converted

    def convert(self, value: Any, place: Place) -> Any:
        if type(value) in _JSON_TYPES or (type(value) is int and value.bit_length() <= _MOST_INTEGER_BITS):
            return value
        if id(value) in self._enclosing:
            return self.unwritable(place, "it contains itself")
        if len(self._enclosing) > _MOST_DEPTH:
            return self.unwritable(place, f"it is nested more than {_MOST_DEPTH} deep")
        self._enclosing.add(id(value))
        try:
            return self.convert_object(value, place)
        except (AliquotError, OSError):
            raise
        except _Unwritable as error:
            return self.unwritable(place, str(error))
        except Exception as error:  # The value's own library may raise anything.
            first_line = str(error).strip().partition("\n")[0].rstrip(".")
            return self.unwritable(place, f"its {type(value).__name__} raised {type(error).__name__}: {first_line}")
        finally:
            self._enclosing.remove(id(value))

    @abstractmethod
    def unwritable(self, place: Place, reason: str) -> Any:
        """Return what stands in the place of such a part, or raise InputError."""

    def convert_object(self, value: Any, place: Place) -> Any:
        if isinstance(value, int) and value.bit_length() > _MOST_INTEGER_BITS:
            return hex(value)
        if isinstance(value, str | int | float):
            return value
        if _is_missing(value):
            return None
        if (text := text_of(value)) is not None:
            return text
        if isinstance(value, bytes | bytearray):
            return {"base64": base64.b64encode(value).decode()}
        if is_frame(value):
            return self.convert(as_table(value), place)
        if is_array(value):
            return self.convert(as_lists(value), place)
        if isinstance(value, Mapping):
            return self._convert_mapping(value, place)
        if isinstance(value, range) and len(value) > _LONGEST_RANGE:
            raise _Unwritable(f"it is a range of {len(value):,} numbers")
        if isinstance(value, tuple) and hasattr(value, "_fields") and public_attributes(value):
            # SciPy's results unpack as tuples, and hold more than that gives.
            named = dict(zip(value._fields, value, strict=True))
            return self._convert_mapping(named | public_attributes(value), place)
        if isinstance(value, list | tuple | deque | range | ValuesView) or is_instance(
            value, "omegaconf", "ListConfig"
        ):
            return [self.convert(item, (*place, index)) for index, item in enumerate(value)]
        if isinstance(value, Set):
            return _sorted([self.convert(member, place) for member in value])
        if (fields := fields_of(value)) is not None:
            return self._convert_mapping(fields, place)
        raise _Unwritable(f"no format is known for its type, {type(value).__name__}")

    def _convert_mapping(self, mapping: Mapping[Any, Any], place: Place) -> Any:
        """Return an object, or a list of pairs if as text the keys would be cut short or two would be one."""
        names = [_key_as_text(key) for key in mapping]
        items = [self.convert(item, (*place, key)) for key, item in mapping.items()]
        if None not in names and len(set(names)) == len(names):
            return dict(zip(names, items, strict=True))
        return [[self.convert(key, place), item] for key, item in zip(mapping, items, strict=True)]


def _is_missing(value: Any) -> bool:
    is_pandas = is_instance(value, "pandas.api.typing", "NAType", "NaTType")
    return is_pandas or is_instance(value, "numpy.ma.core", "MaskedConstant")


def _key_as_text(key: Any) -> str | None:
    if key is None or isinstance(key, str | int | float) or is_instance(key, "numpy", "number", "bool"):
        return str(key)
    if isinstance(key, tuple):
        is_whole = all(_key_as_text(part) is not None and not callable(part) for part in key)
        return str(key) if is_whole else None
    return text_of(key)


def _sorted(members: list[Any]) -> list[Any]:
    """Put a set's members in an order that is the same in every run."""
    try:
        return sorted(members)
    except TypeError:
        return sorted(members, key=json.dumps)


def describe(place: Place) -> str:
    """Write a place as the Python that reaches it, such as best['model'][0]."""
    name, *keys = place
    return printable(str(name) + "".join(f"[{key!r}]" for key in keys))


class _Printer(Converter):
    def __init__(self) -> None:
        super().__init__()
        self.problems: list[str] = []

    def unwritable(self, place: Place, reason: str) -> Any:
        self.problems.append(f"{describe(place or ('the value',))} is left out of the JSON: {printable(reason)}.")
        return {"unwritable": reason}


def as_json(value: Any) -> Any:
    """Return the value as JSON holds it. A part that it can't hold is marked in its place, and named on stderr."""
    printer = _Printer()
    converted = printer.convert(value, ())
    if printer.problems:
        first, *others = printer.problems
        more = f" So are {len(others)} more parts." if others else ""
        print(f"aliquot: {first}{more}", file=sys.stderr)
    return converted
