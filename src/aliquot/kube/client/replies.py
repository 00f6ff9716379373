"""Decodes what the API server sends, so that one odd object can't stop a list or a watch."""

import logging
import re
from contextlib import suppress
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

import msgspec

T = TypeVar("T")

_MAX_DEPTH = 64
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_fields_of = cache(msgspec.structs.fields)
_log = logging.getLogger(__name__)


class _Name(msgspec.Struct):
    name: str


class _Named(msgspec.Struct):
    metadata: _Name


def decode_reply(body: bytes | msgspec.Raw, shape: type[T]) -> T:
    """Decode JSON as `shape`. Raise msgspec.DecodeError if it is malformed or has another shape."""
    try:
        return msgspec.json.decode(body, type=shape)
    except (RecursionError, UnicodeDecodeError):
        # Users write managedFields, which Kubernetes nests deeper than Python can.
        shallow = _without_deep_values(bytes(body))
        # Go's own JSON encoder also writes U+FFFD for a byte that is not UTF-8.
        return msgspec.json.decode(shallow.decode(errors="replace"), type=shape)


def decode_object(body: msgspec.Raw, shape: type[T]) -> T | None:
    """Decode one object, leaving out the fields that have the wrong type. Return None if a required one is lost.

    Part of an object is better than none, since a pod that we ignored could be holding devices.
    """
    try:
        return decode_reply(body, shape)
    except msgspec.DecodeError as error:
        problem = str(error)[:200]
    name = "an object"
    try:
        name = decode_reply(body, _Named).metadata.name[:253]
        item: T = _decode_leniently(body, shape)
    except msgspec.DecodeError:
        _log.warning("ignoring %s: %s", name, problem)
        return None
    _log.warning("ignoring part of %s: %s", name, problem)
    return item


def _decode_leniently(body: msgspec.Raw, annotation: Any) -> Any:
    """Decode a value whole, or else a struct field by field and an array element by element.

    A map, such as a pod's annotations, is read whole or not at all: with some of its entries it could mislead.
    """
    try:
        return decode_reply(body, annotation)
    except msgspec.ValidationError:
        shape = _without_none(annotation)
        collection = get_origin(shape)
        if collection in (list, tuple):
            return collection(_readable_elements(body, get_args(shape)[0]))
        if collection is None and isinstance(shape, type) and issubclass(shape, msgspec.Struct):
            return shape(**_readable_fields(body, shape))
        raise


def _readable_fields(body: msgspec.Raw, shape: type[msgspec.Struct]) -> dict[str, Any]:
    undecoded = decode_reply(body, dict[str, msgspec.Raw])
    values = {}
    for field in _fields_of(shape):
        if field.encode_name in undecoded:
            with suppress(msgspec.ValidationError):
                values[field.name] = _decode_leniently(undecoded[field.encode_name], field.type)
        if field.required and field.name not in values:
            raise msgspec.ValidationError(f"{field.encode_name} is missing or unreadable")
    return values


def _readable_elements(body: msgspec.Raw, annotation: Any) -> list[Any]:
    elements = []
    for undecoded in decode_reply(body, list[msgspec.Raw]):
        with suppress(msgspec.ValidationError):
            elements.append(_decode_leniently(undecoded, annotation))
    return elements


def _without_none(annotation: Any) -> Any:
    """Return X for `X | None`, and any other annotation as it is."""
    if get_origin(annotation) is UnionType:
        members = [member for member in get_args(annotation) if member is not NoneType]
        if len(members) == 1:
            return members[0]
    return annotation


def _without_deep_values(body: bytes) -> bytes:
    """Return the JSON with null in place of whatever is nested too deeply."""
    kept = []
    keep_from = 0
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _MAX_DEPTH:
                kept.append(body[keep_from : token.start()] + b"null")
        elif token[0] in (b"]", b"}"):
            if depth == _MAX_DEPTH:
                keep_from = token.end()
            depth -= 1
    if depth < _MAX_DEPTH:
        kept.append(body[keep_from:])
    return b"".join(kept)
