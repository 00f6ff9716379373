"""A workflow's parameters, from words on the command line or from a call in Python."""

import dataclasses
import hashlib
import inspect
import json
import pickle
import types
import typing
from collections.abc import Iterable, Sequence
from datetime import date
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from aliquot.flow.tasks import Workflow
from aliquot.support.errors import InputError, located, suggestion
from aliquot.support.text import plural

_BOOLEANS = {"true": True, "yes": True, "1": True, "on": True, "false": False, "no": False, "0": False, "off": False}


class Given(NamedTuple):
    value: Any
    text: str  # It names the run's deliverables, and tells its runs from those with other values.


def take_option(name: str, words: Sequence[str], workflow: Workflow) -> tuple[list[str | None], list[str]]:
    """Return each value of the command's own option `--name`, with None for a bare one, and the other words.

    A workflow that has a parameter of that name keeps them all.
    """
    if name in inspect.signature(workflow.function).parameters:
        return [], list(words)
    values: list[str | None] = []
    others = []
    rest = list(words)
    while rest:
        word = rest.pop(0)
        flag, equals, text = word.partition("=")
        if flag != f"--{name}":
            others.append(word)
        elif equals:
            values.append(text)
        elif rest and not _starts_parameter(rest[0], workflow):
            values.append(rest.pop(0))
        else:
            values.append(None)
    return values, others


def _starts_parameter(word: str, workflow: Workflow) -> bool:
    name, equals, _ = word.partition("=")
    is_known = name.replace("-", "_") in inspect.signature(workflow.function).parameters
    return word.startswith("--") or (bool(equals) and is_known)


def split_words(words: Sequence[str]) -> dict[str, str | None]:
    """Return each parameter's text from `--name value`, `--name=value` or `name=value`. A bare one has None."""
    given: dict[str, str | None] = {}
    rest = list(words)
    while rest:
        word = rest.pop(0)
        name, equals, text = word.removeprefix("--").partition("=")
        if not name or not (equals or word.startswith("--")):
            raise InputError(f"{word[:60]!r} follows no parameter's name. Write --name value.")
        name = name.replace("-", "_")
        if name in given:
            raise InputError(f"--{name} is given twice. Separate a list's items with commas.")
        if equals:
            given[name] = text
        elif rest and not rest[0].startswith("--"):
            given[name] = rest.pop(0)
        else:
            given[name] = None
    return given


def parse_words(workflow: Workflow, words: Sequence[str]) -> dict[str, Given]:
    texts = split_words(words)
    check_names(workflow, texts, prefix="--")
    given = {}
    for name, text in texts.items():
        with located(f"--{name}"):
            given[name] = Given(from_text(text, type_of(workflow, name)), "true" if text is None else text)
    return given


def bind_arguments(workflow: Workflow, arguments: Sequence[Any], named: dict[str, Any]) -> dict[str, Given]:
    """Return the parameters of a call from Python."""
    known = _parameters(workflow)
    check_names(workflow, named)
    if len(arguments) > len(known):
        raise InputError(f"{workflow.name} takes {plural(len(known), 'argument')}, and got {len(arguments)}.")
    values = dict(zip(known, arguments, strict=False))
    if twice := values.keys() & named.keys():
        raise InputError(f"{workflow.name} got {min(twice)} twice. Remove one.")
    given = {}
    for name, argument in (values | named).items():
        try:
            type_ = type_of(workflow, name)
        except InputError:  # It is imported only for type checkers, and the value needs no reading.
            type_ = Any
        value = _as_declared(argument, type_)
        given[name] = Given(value, spelled(value, type_))
    return given


def _as_declared(value: Any, type_: Any) -> Any:
    """Make a Path of text, and a float of an int, where the command line would. Both then have the same results."""
    type_ = _without_none(type_)
    arguments = typing.get_args(type_)
    if type(value) in (list, tuple) and len(arguments) == 1:
        return type(value)(_as_declared(item, arguments[0]) for item in value)
    if isinstance(value, str) and isinstance(type_, type) and issubclass(type_, Path):
        return Path(value).expanduser()
    if type(value) is int and type_ is float:
        return float(value)
    return value


def with_defaults(workflow: Workflow, given: dict[str, Given]) -> dict[str, Any]:
    """Return a value for each of the workflow's parameters: the one that was given, or its default."""
    values = {}
    for name, parameter in _parameters(workflow).items():
        if name in given:
            values[name] = given[name].value
        elif parameter.default is parameter.empty:
            raise InputError(f"{workflow.name} needs --{name}.")
        else:
            values[name] = parameter.default
    return values


def check_names(workflow: Workflow, names: Iterable[str], prefix: str = "") -> None:
    known = _parameters(workflow)
    for name in names:
        if name not in known:
            listed = ", ".join(prefix + each for each in known)
            hint = f"{suggestion(name, known)} It takes {listed or 'none'}."
            raise InputError(f"{workflow.name} has no parameter {name[:60]}.{hint}")


def _parameters(workflow: Workflow) -> dict[str, inspect.Parameter]:
    return {
        name: parameter
        for name, parameter in inspect.signature(workflow.function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def type_of(workflow: Workflow, name: str) -> Any:
    """Return the parameter's annotation, or else its default's type, or else Any."""
    parameter = _parameters(workflow)[name]
    annotation = parameter.annotation
    default = parameter.default
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, inspect.unwrap(workflow.function).__globals__)
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise InputError(f"its annotation can't be read: {error}. Import the type at the top.") from None
    if annotation is not parameter.empty:
        return typing.Optional[annotation] if default is None else annotation  # noqa: UP045
    if default is None or default is parameter.empty:
        return Any
    if isinstance(default, list | tuple | range):
        container = tuple if isinstance(default, tuple) else list
        return types.GenericAlias(container, type(default[0])) if default else container
    return type(default)


def _without_none(type_: Any) -> Any:
    """Return X for `X | None`."""
    if typing.get_origin(type_) not in (typing.Union, types.UnionType):
        return type_
    others = [each for each in typing.get_args(type_) if each is not type(None)]
    return others[0] if len(others) == 1 else type_


def spelled(value: Any, type_: Any) -> str:
    """Return text that tells the value from any other: what the command line would take, where that is plain."""
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, str):
        return value if type_ is str or not _is_json(value) else json.dumps(value)
    container = typing.get_origin(_without_none(type_)) or _without_none(type_)
    if isinstance(value, list | tuple) and value and container in (list, tuple, Sequence):
        items = [spelled(item, Any) for item in value]
        if all(item and "," not in item for item in items):
            return ",".join(items)
    if hasattr(value, "shape") and value.shape != ():
        return _as_digest(value)
    try:
        return json.dumps(value, default=_as_plain, separators=(",", ":"), ensure_ascii=False)
    except (TypeError, ValueError):  # It holds itself, or has keys that JSON can't.
        return _as_digest(value)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _as_plain(value: Any) -> Any:
    if isinstance(value, Path | range | date | Enum):
        return str(value)
    if isinstance(value, set | frozenset):
        return sorted(spelled(item, Any) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {type(value).__name__: {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}}
    if getattr(value, "shape", None) == ():  # one of NumPy's numbers
        return value.item()
    return _as_digest(value)


def _as_digest(value: Any) -> str:
    """An array's or a frame's repr leaves out most of it."""
    return f"{type(value).__name__}-{hashlib.sha256(pickle.dumps(value)).hexdigest()[:12]}"


def from_text(text: str | None, type_: Any) -> Any:
    origin = typing.get_origin(type_) or type_  # list, for list[int]
    arguments = typing.get_args(type_)
    if origin in (typing.Union, types.UnionType):
        return from_text(text, next(each for each in arguments if each is not type(None)))
    if type_ is bool and not text:
        return True
    if text is None:
        raise InputError("it needs a value. For one that starts with --, write --name=value.")
    if origin in (list, tuple, Sequence):
        item_type = arguments[0] if arguments else str
        items = [from_text(item.strip(), item_type) for item in text.split(",") if item.strip()]
        return tuple(items) if origin is tuple else items
    if origin is typing.Literal:
        choices = {str(choice): choice for choice in arguments}
        if text not in choices:
            raise InputError(f"{text[:60]!r} is not one of {', '.join(choices)}.")
        return choices[text]
    if isinstance(type_, type) and issubclass(type_, Path):
        return Path(text).expanduser()
    if type_ is Any:
        return text
    try:
        if type_ is bool:
            return _boolean(text)
        if origin is dict:
            return _json_object(text)
        return type_(text)
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{text[:60]!r} is no {getattr(origin, '__name__', origin)}. Correct it.") from None


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError(text)
    return _BOOLEANS[text.lower()]


def _json_object(text: str) -> dict[str, Any]:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise ValueError(text)
    return value
