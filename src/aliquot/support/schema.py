"""What a msgspec type says about a file: which keys it has, and which values are a key's choices."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

from msgspec import Struct, inspect

from aliquot.support.keys import Layout

_STEP = re.compile(r"\[[^\]]*\]|[^.\[]+")  # a key or an index, in a place such as nodes[0].name


class ForeignSection(Struct):
    """A mapping in another program's format, of which Aliquot reads a part."""

    unused_keys: ClassVar[tuple[str, ...]] = ()  # They are right for that program, so they are not strays.

    @classmethod
    def accepts_any_case(cls, key: str) -> bool:
        return False


def layout_of(shape: Any) -> Layout | None:
    """Return the keys of a type, or None if it holds no Struct."""
    return _layout(inspect.type_info(shape))


def choices_at(shape: Any, place: str) -> list[str]:
    """Return the values that a Literal or an Enum allows, at a place as msgspec's errors write it."""
    types = list(_alternatives(inspect.type_info(shape)))
    for step in _STEP.findall(place):
        types = [inner for outer in types for inner in _step_into(outer, step)]
    choices: list[Any] = []
    for found in types:
        if isinstance(found, inspect.LiteralType):
            choices += found.values
        elif isinstance(found, inspect.EnumType):
            choices += [member.value for member in found.cls]
    return [str(choice) for choice in choices if choice != ""]


def _layout(info: inspect.Type) -> Layout | None:
    if isinstance(info, inspect.StructType):
        return _struct_layout(info)
    if isinstance(info, inspect.CollectionType):
        return _layout(info.item_type)
    if isinstance(info, inspect.DictType):
        layout = Layout()
        layout.values = _layout(info.value_type)
        return layout if layout.values else None
    if isinstance(info, inspect.UnionType):
        return _union_layout(info)
    return None


def _struct_layout(info: inspect.StructType) -> Layout:
    layout = Layout()
    layout.strict = info.forbid_unknown_fields
    layout.keys = {field.encode_name: _layout(field.type) for field in info.fields}
    if issubclass(info.cls, ForeignSection):
        layout.keys |= dict.fromkeys(info.cls.unused_keys)
        layout.in_any_case = {key.lower(): key for key in layout.keys if info.cls.accepts_any_case(key)}
    return layout


def _union_layout(info: inspect.UnionType) -> Layout | None:
    """msgspec lets a union have one kind of mapping and one kind of list, and the two may differ in their keys."""
    mapping, items = None, None
    for alternative in info.types:
        if isinstance(alternative, inspect.CollectionType):
            items = _layout(alternative)
        else:
            mapping = mapping or _layout(alternative)
    if mapping is None:
        return items
    mapping.items = items
    return mapping


def _step_into(info: inspect.Type, step: str) -> Iterator[inspect.Type]:
    if isinstance(info, inspect.StructType):
        for field in info.fields:
            if field.encode_name == step:
                yield from _alternatives(field.type)
    elif isinstance(info, inspect.CollectionType):
        yield from _alternatives(info.item_type)
    elif isinstance(info, inspect.DictType):
        yield from _alternatives(info.value_type)


def _alternatives(info: inspect.Type) -> tuple[inspect.Type, ...]:
    return info.types if isinstance(info, inspect.UnionType) else (info,)
