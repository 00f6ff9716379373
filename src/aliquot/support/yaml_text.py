"""Parses well-indented YAML, within limits. It is apart from documents.py since PyYAML is slow to import."""

from typing import Any

import yaml

from aliquot.support.errors import InputError
from aliquot.support.nesting import MAX_DEPTH, TOO_DEEP

MAX_VALUES = 2_000_000
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class _Loader(yaml.CSafeLoader):
    """Leaves scalars as text for `convert` to type, so that the label `gpu: on` doesn't become True."""

    yaml_implicit_resolvers = {
        first: [resolver for resolver in resolvers if resolver[0] in _KEPT_TAGS]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                continue
            if key.value in seen:
                raise InputError(f"line {key.start_mark.line + 1}: {key.value[:80]} appears twice. Remove one.")
            seen.add(key.value)
        return super().construct_mapping(node, deep)


class Unquoted(str):
    """A YAML scalar that had no quotes, and so may be meant as a number or a boolean."""


class _MarkingLoader(_Loader):
    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        return text if node.style else Unquoted(text)


def load_yaml(text: str, mark_unquoted: bool) -> list[Any]:
    loader = _MarkingLoader if mark_unquoted else _Loader
    try:
        _check_limits(text)
        return list(yaml.load_all(text, loader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"line {line}: {error.problem}. Check the indentation, quotes and brackets there.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError):  # PyYAML lets these out for a misused !!tag.
        raise InputError("not YAML or JSON text. Check that this is the file you meant.") from None


def _check_limits(text: str) -> None:
    """Measure before building anything: libyaml's composer recurses, and aliases multiply."""
    values = 0
    opened: list[tuple[str | None, int]] = []  # each open collection's anchor, and the count of values before it
    anchored: dict[str | None, int] = {}  # how many values each anchor stands for
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            anchored[anchor] = values - start
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise InputError(f"line {_line(event)}: *{event.anchor} contains itself. Remove it.")
            values += anchored.get(event.anchor, 0)
        values += 1
        if len(opened) > MAX_DEPTH:
            raise InputError(f"line {_line(event)}: {TOO_DEEP}")
        if values > MAX_VALUES:
            raise InputError(f"more than {MAX_VALUES:,} values once aliases are expanded. Split it into several files.")


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
