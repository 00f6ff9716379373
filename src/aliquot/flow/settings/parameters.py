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

_TRUTHS = {**dict.fromkeys(("true", "yes", "1", "on"), True), **dict.fromkeys(("false", "no", "0", "off"), False)}


def split_words(words: Sequence[str]) -> dict[str, str | None]:
    """--name value, --name=value, name=value, or a bare --name."""
    given: dict[str, str | None] = {}
    rest = list(words)
    while rest:
        word = rest.pop(0)
        name, equals, text = word.removeprefix("--").partition("=")
        if not name or not (equals or word.startswith("--")):
            raise InputError(f"{word[:60]!r} follows no parameter's name. Write --name value.")
        if (name := name.replace("-", "_")) in given:
            raise InputError(f"--{name} is given twice. Separate a list's items with commas.")
        given[name] = text if equals else rest.pop(0) if rest and not rest[0].startswith("--") else None
    return given


def parse_parameters(workflow: Workflow, given: dict[str, str | None]) -> dict[str, Any]:
    """With the defaults too. A type comes from the annotation, or else from the default."""
    parameters = {
        name: parameter
        for name, parameter in inspect.signature(workflow.function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    for name in given.keys() - parameters.keys():
        known = f" It takes {', '.join(f'--{each}' for each in parameters) or 'none'}."
        raise InputError(f"{workflow.name} has no parameter {name[:60]}.{suggestion(name, parameters)}{known}")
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
    if (annotation := parameter.annotation) is not parameter.empty:
        return (
            eval(annotation, inspect.unwrap(workflow.function).__globals__)
            if isinstance(annotation, str)
            else annotation
        )
    default = parameter.default
    if isinstance(default, list | tuple | range):
        return types.GenericAlias(tuple if isinstance(default, tuple) else list, type(default[0]) if default else str)
    return str if default is None or default is parameter.empty else type(default)


def _convert(text: str | None, kind: Any) -> Any:
    origin, inner = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return _convert(text, next(each for each in inner if each is not type(None)))
    if kind is bool and (text or "true").lower() in _TRUTHS:
        return _TRUTHS[(text or "true").lower()]
    if text is None:
        raise InputError("it needs a value. For one that starts with --, write --name=value.")
    if origin in (list, tuple, Sequence):
        items = [_convert(item.strip(), inner[0] if inner else str) for item in text.split(",") if item.strip()]
        return tuple(items) if origin is tuple else items
    if origin is typing.Literal:
        if text not in (choices := {str(choice): choice for choice in inner}):
            raise InputError(f"{text[:60]!r} is not one of {', '.join(choices)}.")
        return choices[text]
    if isinstance(kind, type) and issubclass(kind, Path):
        return Path(text).expanduser()
    try:
        if kind is bool or (origin is dict and not isinstance(json.loads(text), dict)):
            raise ValueError
        return json.loads(text) if origin is dict else text if kind is Any else kind(text)
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{text[:60]!r} is no {getattr(origin, '__name__', origin)}. Correct it.") from None
