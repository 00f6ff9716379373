"""Finds the keys of a document that are misspelt, misplaced or in another letter case.

A `Layout` says which keys belong at one place. `KeyCheck` compares a loaded document with it.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from aliquot.support.errors import InputError, closest, one_of

MAX_STRAYS = 20  # No more are looked for in one document, or shown in one message.
_MAX_KEYS_LISTED = 10


class Layout:
    """The keys that a mapping may have. Given a list, it describes each item."""

    def __init__(self) -> None:
        self.keys: dict[str, Layout | None] = {}  # Each has its value's layout, or None if that is not checked.
        self.in_any_case: dict[str, str] = {}  # the keys whose letter case is free, under their lower case
        self.values: Layout | None = None  # for a mapping whose keys the user chooses, such as names
        self.items: Layout | None = None  # where a list is allowed too, and its items have other keys
        self.strict = False  # whether a stray key here is always an error


class StrayKey(NamedTuple):
    place: str  # of the mapping that has it, such as spec.containers[0]
    key: str
    guess: str  # a sentence on what was probably meant, or nothing
    layout: Layout

    def __str__(self) -> str:
        prefix = f"{self.place}: " if self.place else ""
        return f"{prefix}unknown key {self.key[:80]}. {self.guess or self._general_advice()}"

    def _general_advice(self) -> str:
        if 0 < len(self.layout.keys) <= _MAX_KEYS_LISTED:
            return f"Remove it, or use {one_of(self.layout.keys)}."
        return "Correct it or remove it."


class KeyCheck:
    """`strays` are a document's unknown keys. In `respelled`, keys whose case is free have their usual case."""

    def __init__(self, document: Any, layout: Layout | None, *, fold_case: bool = True) -> None:
        self._fold_case = fold_case
        self.strays: list[StrayKey] = []
        self.respelled = self._visit(document, layout, "", ())

    def _visit(self, value: Any, layout: Layout | None, place: str, outer: tuple[Layout, ...]) -> Any:
        if layout is None:
            return value
        if isinstance(value, list):
            of_items = layout.items or layout
            return [self._visit(item, of_items, f"{place}[{index}]", outer) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value  # Typing the document will refuse it.

        respelled = {}
        for written, item in value.items():
            key = self._usual_spelling(written, layout, value)
            if key not in layout.keys and layout.values is None and len(self.strays) < MAX_STRAYS:
                self.strays.append(StrayKey(place, str(key), _guess(str(key), layout, outer), layout))
            inner = layout.keys.get(key, layout.values)
            if inner is None:
                respelled[key] = item
            else:
                inner_place = f"{place}.{key}" if place else str(key)
                respelled[key] = self._visit(item, inner, inner_place, (*outer, layout))
        return respelled

    def _usual_spelling(self, written: Any, layout: Layout, mapping: dict[Any, Any]) -> Any:
        if not (self._fold_case and layout.in_any_case):
            return written
        usual = layout.in_any_case.get(str(written).lower())
        if usual is None or usual in mapping:  # Of two spellings of one key, the usual one counts.
            return written
        first_spelling = next(key for key in mapping if str(key).lower() == usual.lower())
        return usual if written == first_spelling else written


def refusal(problems: Sequence[object]) -> InputError:
    """Return one error that names several stray keys."""
    return InputError(" ".join(str(problem) for problem in problems[:MAX_STRAYS]))


def _guess(key: str, layout: Layout, outer: tuple[Layout, ...]) -> str:
    for known in layout.keys:
        if known.lower() == key.lower():
            return f"Did you mean {known}?"
    homes = list(_keys_that_hold(key, layout))
    if homes:
        return f"Did you mean to put it under {one_of(homes[:3])}?"
    if outer and key in outer[-1].keys:
        return "Did you mean to put it one level further out?"
    if similar := closest(key, layout.keys):
        return f"Did you mean {similar}?"
    homes = [f"{name}.{home}" for name, inner in _inner_layouts(layout) for home in _keys_that_hold(key, inner)]
    if homes:
        return f"Did you mean to put it under {one_of(homes[:3])}?"
    if any(key in each.keys for each in outer):
        return "Did you mean to put it further out?"
    return ""


def _keys_that_hold(key: str, layout: Layout) -> Iterable[str]:
    return (name for name, inner in _inner_layouts(layout) if key in inner.keys)


def _inner_layouts(layout: Layout) -> Iterator[tuple[str, Layout]]:
    return ((name, inner) for name, inner in layout.keys.items() if inner is not None)
