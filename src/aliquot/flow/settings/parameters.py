"""A workflow's parameters, from words on the command line."""

import inspect
import json
import types
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aliquot.flow.tasks import Workflow
from aliquot.support.errors import InputError, located, suggestion

ALL_TASKS = "*"  # what --force stands for with no name
_BOOLEANS = {"true": True, "yes": True, "1": True, "on": True, "false": False, "no": False, "0": False, "off": False}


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


def parse_parameters(workflow: Workflow, given: dict[str, str | None]) -> dict[str, Any]:
    """Return a value for each of the workflow's parameters: the one that was given, or its default."""
    parameters = {
        name: parameter
        for name, parameter in inspect.signature(workflow.function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    for name in given:
        if name not in parameters:
            flags = ", ".join(f"--{known}" for known in parameters)
            hint = f"{suggestion(name, parameters)} It takes {flags or 'none'}."
            raise InputError(f"{workflow.name} has no parameter {name[:60]}.{hint}")
    values = {}
    for name, parameter in parameters.items():
        if name in given:
            with located(f"--{name}"):
                values[name] = _convert(given[name], _type_of(workflow, parameter))
        elif parameter.default is parameter.empty:
            raise InputError(f"{workflow.name} needs --{name}.")
        else:
            values[name] = parameter.default
    return values


def _type_of(workflow: Workflow, parameter: inspect.Parameter) -> Any:
    """Return the parameter's annotation, or else its default's type, or else str."""
    annotation = parameter.annotation
    if isinstance(annotation, str):
        return eval(annotation, inspect.unwrap(workflow.function).__globals__)
    if annotation is not parameter.empty:
        return annotation
    default = parameter.default
    if default is None or default is parameter.empty:
        return str
    if isinstance(default, list | tuple | range):
        container = tuple if isinstance(default, tuple) else list
        item_type = type(default[0]) if default else str
        return types.GenericAlias(container, item_type)
    return type(default)


def _convert(text: str | None, type_: Any) -> Any:
    origin = typing.get_origin(type_) or type_  # list, for list[int]
    arguments = typing.get_args(type_)
    if origin in (typing.Union, types.UnionType):
        return _convert(text, next(each for each in arguments if each is not type(None)))
    if type_ is bool and not text:
        return True
    if text is None:
        raise InputError("it needs a value. For one that starts with --, write --name=value.")
    if origin in (list, tuple, Sequence):
        item_type = arguments[0] if arguments else str
        items = [_convert(item.strip(), item_type) for item in text.split(",") if item.strip()]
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
