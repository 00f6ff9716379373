"""A workflow's parameters from a YAML, TOML or JSON file, typed as on the command line."""

import dataclasses
import re
import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from aliquot.flow.settings.parameters import Given, check_names, from_text, spelled, type_of
from aliquot.flow.tasks import Workflow
from aliquot.support.documents import MAX_BYTES, load_documents, load_toml
from aliquot.support.errors import InputError, located, suggestion
from aliquot.support.yaml_text import Unquoted

# YAML 1.2's rules, by which `no` is a word and 1e-3 a number.
_INTEGER = re.compile(r"[-+]?[0-9]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)
_EXACT_FLOATS = 2**53


def read_parameters(path: Path, workflow: Workflow) -> dict[str, Given]:
    given = {}
    with located(str(path)):
        document = _load(path)
        if not document:  # as a failed export leaves it
            raise InputError("it sets no parameter. Check that this is the file you meant.")
        for key, written in document.items():
            name = str(key).replace("-", "_")
            check_names(workflow, [name])
            if name in given:
                raise InputError(f"{name} appears twice. Remove one.")
            with located(name):
                type_ = type_of(workflow, name)
                value = _typed(written, type_)
            given[name] = Given(value, spelled(value, type_))
    return given


def _load(path: Path) -> dict[Any, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the path.") from None
    if path.suffix.lower() == ".toml":
        return load_toml(data)
    documents = load_documents(data, keep_nulls=True, mark_unquoted=True)
    if len(documents) > 1:
        raise InputError(f"it holds {len(documents)} documents, and a run takes one. Give each a file.")
    document = documents[0] if documents else {}
    if not isinstance(document, dict):
        raise InputError("it doesn't map names to values. Write lines such as `seeds: 3`, or name a TOML file *.toml.")
    return document


def _typed(written: Any, type_: Any) -> Any:
    origin = typing.get_origin(type_) or type_
    arguments = typing.get_args(type_)
    if type_ is Any:
        return _as_written(written)
    if origin in (typing.Union, types.UnionType):
        return _one_of(written, arguments)
    if origin is typing.Annotated:
        return _typed(written, arguments[0])
    if written is None or (written == "" and type_ is bool):
        raise InputError("it has no value. Give one, or remove it.")
    if isinstance(written, list):
        return _typed_list(written, origin, arguments)
    if isinstance(written, dict):
        return _typed_mapping(written, origin, arguments)
    if isinstance(written, float) and origin in (str, Path):
        raise InputError(f"{written} is a number, and text is needed. Put it in quotes.")
    if type_ in (int, float):
        written = _as_written(written)
    if type_ is int and isinstance(written, float) and written.is_integer() and abs(written) < _EXACT_FLOATS:
        return int(written)  # such as 1e6
    return from_text(str(written).lower() if isinstance(written, bool) else str(written), type_)


def _one_of(written: Any, choices: Sequence[Any]) -> Any:
    if written is None and type(None) in choices:
        return None
    natural = _as_written(written)
    if type(natural) in choices:
        return natural
    errors = []
    for choice in choices:
        if choice is type(None):
            continue
        try:
            return _typed(written, choice)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _typed_list(written: list[Any], origin: Any, arguments: Sequence[Any]) -> Any:
    if origin not in (list, tuple, set, frozenset, Sequence):
        raise InputError(f"it is a list, and the workflow takes one {_name(origin)}. Give one value.")
    item_types = [arguments[0] if arguments else Any] * len(written)
    if origin is tuple and len(arguments) > 1 and arguments[1] is not Ellipsis:
        if len(arguments) != len(written):
            raise InputError(f"it takes {len(arguments)} items, and has {len(written)}. Correct it.")
        item_types = list(arguments)
    items = []
    for number, (item, item_type) in enumerate(zip(written, item_types, strict=True), 1):
        with located(f"item {number}"):
            items.append(_typed(item, item_type))
    return items if origin is Sequence else origin(items)


def _typed_mapping(written: dict[Any, Any], origin: Any, arguments: Sequence[Any]) -> Any:
    if isinstance(origin, type) and dataclasses.is_dataclass(origin):
        return _typed_dataclass(written, origin)
    if origin not in (dict, Mapping):
        raise InputError(f"it is a mapping, and the workflow takes a {_name(origin)}. Check the indentation.")
    key_type, item_type = arguments or (Any, Any)
    mapping = {}
    for key, item in written.items():
        with located(str(key)[:60]):
            mapping[_typed(key, key_type)] = _typed(item, item_type)
    return mapping


def _typed_dataclass(written: dict[Any, Any], shape: type) -> Any:
    field_types = typing.get_type_hints(shape)
    fields = {}
    for key, item in written.items():
        name = str(key)
        if name not in field_types:
            hint = f"{suggestion(name, field_types)} It has {', '.join(field_types)}."
            raise InputError(f"{shape.__name__} has no field {name[:60]}.{hint}")
        with located(name):
            fields[name] = _typed(item, field_types[name])
    try:
        return shape(**fields)
    except (TypeError, ValueError) as error:
        raise InputError(f"{error}. Correct it.") from None


def _as_written(written: Any) -> Any:
    """Return a value for which the workflow names no type. It gets the one that the file's format gives it."""
    if isinstance(written, list):
        return [_as_written(item) for item in written]
    if isinstance(written, dict):
        return {_as_written(key): _as_written(item) for key, item in written.items()}
    if not isinstance(written, Unquoted):
        return written
    if written.lower() in ("true", "false"):
        return written.lower() == "true"
    if _INTEGER.fullmatch(written):
        return from_text(written, int)
    if _FLOAT.fullmatch(written):
        return float(written)
    if _NOT_FINITE.fullmatch(written):
        return float(written.replace(".", ""))
    return str(written)


def _name(type_: Any) -> str:
    return str(getattr(type_, "__name__", type_))
