"""Loads YAML, JSON and TOML as people save them, within limits of size and nesting, and types the result."""

import contextlib
import json
import re
from typing import Any, TypeVar

import msgspec

from aliquot.support.decoding import decode_text
from aliquot.support.errors import InputError, choice_advice
from aliquot.support.keys import KeyCheck, StrayKey, refusal
from aliquot.support.nesting import MAX_DEPTH, TOO_DEEP
from aliquot.support.schema import choices_at, layout_of
from aliquot.support.text import with_unix_newlines, without_file_marks

MAX_BYTES = 16 * 2**20
MAX_TOML_BYTES = 2**20

T = TypeVar("T")

_INDENT = re.compile(r"^[ \t\xa0]+", re.MULTILINE)
_NOT_SPACE = re.compile(r"\S")
# A key or a table's name with more parts than MAX_DEPTH. tomllib would take quadratic time over it.
_TOO_MANY_DOTS = rf"(?m)^[ \t\[]*+(?:[^.=#\n]*+\.){{{MAX_DEPTH}}}[^=\n]*+(?:=|(?<=\])$)"
_KEY_AND_SEPARATOR = r"(?m)^[ \t\xa0-]*+[\w./-]++[ \xa0]*+[:=][ \xa0]*+"
_QUOTES = "'\""
_PLAIN_WORDS = {
    "`": "",
    "Object ": "",
    "object": "a mapping",
    "array": "a list",
    " | null": "",
    "got str": "got other text",
}


def load_documents(data: bytes | str, *, keep_nulls: bool = False, mark_unquoted: bool = False) -> list[Any]:
    """Return every document in a YAML or JSON text. By default keys set to null are left out, as Kubernetes does."""
    if len(data) > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES // 2**20} MiB. Split it into several files.")
    text = data if isinstance(data, str) else without_file_marks(decode_text(data))
    documents = _load_json(text)
    if documents is None:
        documents = _load_indented_yaml(_with_plain_spaces_at_keys(text), mark_unquoted)
    documents = [document for document in documents if document is not None]
    if keep_nulls:
        return documents
    return [_without_nulls(document) for document in documents]


def load_toml(data: bytes) -> dict[str, Any]:
    import tomllib

    if len(data) > MAX_TOML_BYTES:
        raise InputError(f"larger than {MAX_TOML_BYTES // 2**20} MiB. Check that this is the file you meant.")
    text = with_unix_newlines(without_file_marks(decode_text(data)))
    text = _with_plain_spaces_at_keys(_reindent(text, tab_width=None))
    if re.search(_TOO_MANY_DOTS, text):
        raise InputError(TOO_DEEP)
    try:
        return dict(_without_nulls(tomllib.loads(text)))
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except ValueError as error:
        raise InputError(f"{error}. Check the quotes and brackets there.") from None


def convert(value: Any, shape: type[T]) -> T:
    """Give a loaded document its type. Raise InputError with the place of what is wrong.

    Unknown keys are refused where a Struct forbids them, and passed over elsewhere. That suits objects from an API
    server, and files that another program owns. For other files, see `read_settings`.
    """
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise _explained(str(error), value, shape) from None


def read_settings(document: Any, shape: type[T], *, fold_case: bool = True) -> tuple[T, list[StrayKey]]:
    """Give a loaded document its type, and return the unknown keys that were passed over, to be warned of."""
    check = KeyCheck(document, layout_of(shape), fold_case=fold_case)
    try:
        return convert(check.respelled, shape), check.strays
    except InputError as error:
        # A key that is said to be missing may be there, misspelt.
        unmentioned = [stray for stray in check.strays if not stray.layout.strict]
        raise refusal([error, *unmentioned]) from None


def _explained(message: str, value: Any, shape: Any) -> InputError:
    """Put one of msgspec's messages into a user's words."""
    problem, _, place = message.partition(" - at `$")
    place = place.strip("`.")
    prefix = f"{place}: " if place else ""

    if problem.startswith("Object contains unknown field"):
        strays = KeyCheck(value, layout_of(shape), fold_case=False).strays
        if forbidden := [stray for stray in strays if stray.layout.strict]:
            return refusal(forbidden)
    if problem.startswith("Invalid enum value") and (choices := choices_at(shape, place)):
        written = problem.removeprefix("Invalid enum value ")[:80]
        return InputError(f"{prefix}invalid value {written}. {choice_advice(written.strip(_QUOTES), choices)}")

    for jargon, plain in _PLAIN_WORDS.items():
        problem = problem.replace(jargon, plain)
    return InputError(f"{prefix}{problem[0].lower()}{problem[1:200]}. Correct it.")


def _load_json(text: str) -> list[Any] | None:
    """Return one JSON value, or several in a row as `jq` prints them. Return None if the text is not JSON."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
    documents = []
    position = 0
    while start := _NOT_SPACE.search(text, position):
        if start[0] not in "{[":
            return None
        try:
            document, position = decoder.raw_decode(text, start.start())
        except RecursionError:
            raise InputError(TOO_DEEP) from None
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


def _load_indented_yaml(text: str, mark_unquoted: bool) -> list[Any]:
    from aliquot.support.yaml_text import load_yaml

    has_only_spaces = all(not indent[0].strip(" ") for indent in _INDENT.finditer(text))
    if has_only_spaces:
        return load_yaml(text, mark_unquoted)
    with contextlib.suppress(InputError):
        return load_yaml(_reindent(text, tab_width=None), mark_unquoted)
    # YAML forbids tabs in indentation. Accept them where the width of a tab can't change the meaning.
    readings = []
    for width in (2, 4, 8):
        with contextlib.suppress(InputError):
            readings.append(load_yaml(_reindent(text, width), mark_unquoted))
    if not readings:
        return load_yaml(_reindent(text, tab_width=2), mark_unquoted)  # for its error
    if any(reading != readings[0] for reading in readings):
        line = next(number for number, row in enumerate(text.splitlines(), 1) if re.match(r"[ \xa0]*\t", row))
        raise InputError(f"line {line}: the meaning depends on how wide a tab is. Indent with spaces.")
    return readings[0]


def _with_plain_spaces_at_keys(text: str) -> str:
    """Replace the no-break spaces between keys and their values, which pasting from a web page leaves."""
    if "\xa0" not in text:
        return text
    return re.sub(_KEY_AND_SEPARATOR, lambda match: match[0].replace("\xa0", " "), text)


def _reindent(text: str, tab_width: int | None) -> str:
    def fixed(indent: re.Match[str]) -> str:
        spaces = indent[0].replace("\xa0", " ")  # Pasting from a web page leaves no-break spaces.
        return spaces.expandtabs(tab_width) if tab_width else spaces

    return _INDENT.sub(fixed, text)


def _without_nulls(value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise InputError(TOO_DEEP)
    if isinstance(value, dict):
        return {key: _without_nulls(item, depth + 1) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item, depth + 1) for item in value]
    return value
