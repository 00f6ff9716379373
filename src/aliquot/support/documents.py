"""YAML and JSON as people save them, within limits of size and nesting."""

import contextlib
import json
import re
from typing import Any, TypeVar

import msgspec
import yaml

from aliquot.support.decoding import decode_text as decode_text
from aliquot.support.errors import InputError
from aliquot.support.text import with_unix_newlines, without_file_marks

MAX_BYTES = 16 * 2**20
MAX_TOML_BYTES = 2**20
MAX_DEPTH = 64
MAX_VALUES = 2_000_000

T = TypeVar("T")

_INDENT = re.compile(r"^[ \t\xa0]+", re.MULTILINE)
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep. Check that this is the file you meant."


class _Loader(yaml.CSafeLoader):
    """Leaves scalars as text for `convert` to type, so that the label `gpu: on` doesn't become True."""

    yaml_implicit_resolvers = {
        first: [resolver for resolver in resolvers if resolver[0] in _KEPT_TAGS]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise InputError(f"line {key.start_mark.line + 1}: {key.value[:80]} appears twice. Remove one.")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_documents(data: bytes | str) -> list[Any]:
    """Every non-empty document in a YAML or JSON text. Keys set to null are left out, as Kubernetes does."""
    if len(data) > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES // 2**20} MiB. Split it into several files.")
    text = data if isinstance(data, str) else without_file_marks(decode_text(data))
    documents = _load_json(text)
    if documents is None:
        documents = _load_indented_yaml(text)
    return [_without_nulls(document, 0) for document in documents if document is not None]


def load_toml(data: bytes) -> dict[str, Any]:
    import tomllib

    if len(data) > MAX_TOML_BYTES:
        raise InputError(f"larger than {MAX_TOML_BYTES // 2**20} MiB. Check that this is the file you meant.")
    text = _reindent(with_unix_newlines(without_file_marks(decode_text(data))), None)
    # tomllib takes quadratic time over a long dotted key.
    if re.search(rf"(?m)^[ \t\[]*+(?:[^.=#\n]*+\.){{{MAX_DEPTH}}}[^=\n]*+(?:=|(?<=\])$)", text):
        raise InputError(_TOO_DEEP)
    try:
        return dict(_without_nulls(tomllib.loads(text), 0))
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except ValueError as error:
        raise InputError(f"{error}. Check the quotes and brackets there.") from None


def convert(value: Any, shape: type[T]) -> T:
    """Type a loaded document, naming the place of the first thing that is wrong."""
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        problem = problem.replace("`", "").replace("Object ", "").replace("object", "a mapping")
        problem = problem.replace("array", "a list").replace(" | null", "").replace("got str", "got other text")
        place = place.strip("`.")
        raise InputError(f"{place + ': ' if place else ''}{problem[0].lower()}{problem[1:200]}. Correct it.") from None


def _load_json(text: str) -> list[Any] | None:
    """One JSON value, or several in a row as `jq` prints them. None if the text is not JSON."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
    space = re.compile(r"\s*")
    documents, position = [], 0
    while (gap := space.match(text, position)) and gap.end() < len(text):
        if text[gap.end()] not in "{[":
            return None
        try:
            document, position = decoder.raw_decode(text, gap.end())
        except RecursionError:
            raise InputError(_TOO_DEEP) from None
        except ValueError:
            return None
        documents.append(document)
    return documents


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise InputError(f"{key[:80]} appears twice in one object. Remove one.")
        mapping[key] = value
    return mapping


def _load_indented_yaml(text: str) -> list[Any]:
    if not any(indent[0].strip(" ") for indent in _INDENT.finditer(text)):
        return _load_yaml(text)
    with contextlib.suppress(InputError):
        return _load_yaml(_reindent(text, None))
    # YAML forbids tabs in indentation. Accept them where the width of a tab can't change the meaning.
    readings = []
    for width in (2, 4, 8):
        with contextlib.suppress(InputError):
            readings.append(_load_yaml(_reindent(text, width)))
    if not readings:
        return _load_yaml(_reindent(text, 2))
    if any(reading != readings[0] for reading in readings):
        line = next(number for number, row in enumerate(text.splitlines(), 1) if re.match(r"[ \xa0]*\t", row))
        raise InputError(f"line {line}: the meaning depends on how wide a tab is. Indent with spaces.")
    return readings[0]


def _reindent(text: str, tab_width: int | None) -> str:
    def fixed(indent: re.Match[str]) -> str:
        spaces = indent[0].replace("\xa0", " ")  # Pasting from a web page leaves no-break spaces.
        return spaces.expandtabs(tab_width) if tab_width else spaces

    return _INDENT.sub(fixed, text)


def _load_yaml(text: str) -> list[Any]:
    try:
        _check_limits(text)
        return list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"line {line}: {error.problem}. Check the indentation, quotes and brackets there.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError):  # PyYAML lets these out for a misused !!tag.
        raise InputError("not YAML or JSON text. Check that this is the file you meant.") from None


def _check_limits(text: str) -> None:
    """Measure before building anything: libyaml's composer recurses, and aliases multiply."""
    values = 0
    opened: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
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
            raise InputError(f"line {_line(event)}: {_TOO_DEEP}")
        if values > MAX_VALUES:
            raise InputError(f"more than {MAX_VALUES:,} values once aliases are expanded. Split it into several files.")


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _without_nulls(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise InputError(_TOO_DEEP)
    if isinstance(value, dict):
        return {key: _without_nulls(item, depth + 1) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item, depth + 1) for item in value]
    return value
