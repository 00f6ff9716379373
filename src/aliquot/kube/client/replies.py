"""Decodes what the API server sends, so that one odd object can't stop a list or a watch."""

import logging
import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_MAX_DEPTH = 64
_MAX_REPAIRS = 20
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_log = logging.getLogger(__name__)


def decode_reply(body: bytes | msgspec.Raw, shape: type[T]) -> T:
    """Raises msgspec.DecodeError. Users write managedFields, which Kubernetes nests deeper than Python can."""
    try:
        return msgspec.json.decode(body, type=shape)
    except (RecursionError, UnicodeDecodeError):
        return msgspec.json.decode(_flattened(bytes(body)).decode(errors="replace"), type=shape)


def decode_object(body: msgspec.Raw, shape: type[T]) -> T | None:
    """Without the fields that have the wrong type, since a pod that we ignored could be holding devices."""
    try:
        return decode_reply(body, shape)
    except msgspec.DecodeError as error:
        problem = str(error)[:200]
    name, item = "an object", None
    with suppress(msgspec.DecodeError, LookupError, TypeError):
        raw = decode_reply(body, dict[str, Any])
        name = f"{raw['metadata']['name']!s:.253}"
        item = _repaired(raw, shape)
    _log.warning("%s %s: %s", "ignoring" if item is None else "ignoring part of", name, problem)
    return item


def _repaired(raw: dict[str, Any], shape: type[T]) -> T | None:
    for _ in range(_MAX_REPAIRS):
        try:
            return msgspec.convert(raw, shape)
        except msgspec.ValidationError as error:
            place = str(error).partition(" - at `$")[2].partition("[...]")[0]
        steps = [int(step) if step.isdecimal() else step for step in re.findall(r"\w+", place)]
        if not steps:
            break
        parent: Any = raw
        for step in steps[:-1]:
            parent = parent[step]
        del parent[steps[-1]]
    return None


def _flattened(body: bytes) -> bytes:
    """With null in place of whatever is nested too deeply."""
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(body):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _MAX_DEPTH:
                kept.append(body[start : token.start()] + b"null")
        elif token[0] in (b"]", b"}"):
            if depth == _MAX_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join(kept) + (body[start:] if depth < _MAX_DEPTH else b"")
