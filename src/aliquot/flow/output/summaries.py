"""Small stand-ins for calls' arguments, so that those of a whole sweep can be held at once and compared."""

import functools
import hashlib
import json
import os
import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aliquot.flow.cache.values import PROTOCOL, digest_of, fingerprint
from aliquot.flow.output.fields import fields_of, is_instance, text_of
from aliquot.flow.tasks import Handle, Runner

Scalar = str | int | float | None

_MOST_ENTRIES = 1000  # of a dict or an object that is looked into
_MOST_ITEMS = 16  # of a list that is looked into
_MOST_PARTS = 50_000  # of one argument, at every depth
_LONGEST_TEXT = 32_767  # A spreadsheet's cell holds no more.
_LONGEST_LIST = 300  # characters, for a list that is written out in one cell
_DIGEST_CHARACTERS = 12


@dataclass(frozen=True, slots=True)
class Summary:
    kind: str  # the name of the value's type
    identity: str  # the same for equal values of one kind
    cell: Scalar  # what a table shows of it, apart from its parts
    parts: Mapping[Any, "Summary"] = field(default_factory=dict)
    is_scalar: bool = False  # a number, short text, a path or None, which `cell` holds whole
    is_dict: bool = False
    handle: Handle | None = None  # Its parts are the arguments of its call, which are read only if they are needed.


class Summaries:
    """Summarises calls. It holds one call's arguments at a time, and a value that many share is looked into once."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._of_calls: dict[str, dict[str, Summary]] = {}
        self._of_values: dict[tuple[bytes, int], Summary] = {}
        self._of_scalars: dict[tuple[str, str], Summary] = {}
        self._enclosing: set[int] = set()  # the ids of the values that are being looked into

    def of_call(self, handle: Handle) -> dict[str, Summary]:
        """Return a summary of each argument by name, with the defaults, and with each of **kwargs by its own name."""
        digest = handle.call.digest
        if digest not in self._of_calls:
            arguments = self._arguments(handle)
            self._of_calls[digest] = {name: self._summary(value, _MOST_PARTS) for name, value in arguments.items()}
        return self._of_calls[digest]

    def parts_of(self, summary: Summary) -> Mapping[Any, Summary]:
        if summary.handle is None:
            return summary.parts
        return self.of_call(summary.handle)

    def _arguments(self, handle: Handle) -> dict[str, Any]:
        given = self._runner.arguments_of(handle)
        task = handle.call.task
        if task.kind != "python":
            return given
        arguments = {}
        for name, parameter in task.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                for keyword, value in given.get(name, {}).items():
                    # A positional-only parameter may have the same name.
                    arguments[f"{name}.{keyword}" if keyword in arguments else keyword] = value
            elif parameter.kind is parameter.VAR_POSITIONAL:
                arguments[name] = given.get(name, ())
            else:
                arguments[name] = given.get(name, parameter.default)
        return arguments

    def _summary(self, value: Any, room: int) -> Summary:
        """`room` is how many parts it may have, at every depth."""
        if _is_numpy_scalar(value):
            value = value.item()
        if isinstance(value, Handle):
            return _of_handle(value)
        if isinstance(value, Path):
            return Summary("Path", os.path.abspath(value), os.path.relpath(value), is_scalar=True)
        if _is_scalar(value):
            return self._of_scalar(value)
        if (text := text_of(value)) is not None:
            return Summary(type(value).__name__, text, text)
        if id(value) in self._enclosing:
            return Summary("cycle", "", "(cycle)")
        key = (_quick_digest(value), room)
        if key not in self._of_values:
            self._enclosing.add(id(value))
            self._of_values[key] = self._of_container(value, room)
            self._enclosing.remove(id(value))
        return self._of_values[key]

    def _of_scalar(self, value: Scalar) -> Summary:
        kind = type(value).__name__
        cell = _as_builtin(value)
        key = (kind, repr(cell))
        if key not in self._of_scalars:
            self._of_scalars[key] = Summary(kind, repr(cell), cell, is_scalar=True)
        return self._of_scalars[key]

    def _of_container(self, value: Any, room: int) -> Summary:
        kind = type(value).__name__
        if text := _short_list(value):
            return Summary(kind, digest_of((text, str(getattr(value, "dtype", "")))), text)
        entries = _entries(value)
        if entries is None or len(entries) > room:
            return _digested(value)
        share = room // max(len(entries), 2)
        parts = {self._key(key): self._summary(item, share) for key, item in entries.items()}
        identity = digest_of(sorted((repr(key), part.kind, part.identity) for key, part in parts.items()))
        is_dict = isinstance(value, dict)
        return Summary(kind, identity, None if is_dict else kind, parts, is_dict=is_dict)

    def _key(self, key: Any) -> Any:
        """Return a key that prints alike in every run."""
        return self._summary(key, room=0).cell


def _is_numpy_scalar(value: Any) -> bool:
    return is_instance(value, "numpy", "generic", "ndarray") and value.shape == () and value.dtype.kind in "biufU"


def _is_scalar(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_TEXT
    return value is None or isinstance(value, int | float)


def _as_builtin(value: Scalar) -> Scalar:
    """Return a subclass's value, such as an enum's, in a form that needs none of the user's code to unpickle."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    return int(value) if isinstance(value, int) else float(value)


def _of_handle(handle: Handle) -> Summary:
    steps = "".join(f"[{key!r}]" if step == "item" else f".file({key!r})" for step, key in handle.steps)
    return Summary("handle", handle.call.digest + steps, handle.call.task.name + steps, handle=handle)


def _entries(value: Any) -> dict[Any, Any] | None:
    """Return the parts of a value by name or by position, or None if it is too large or can't be looked into."""
    entries: dict[Any, Any] | None = None
    # The user's class may raise anything, as OmegaConf does for a missing value. A digest then stands for it.
    with suppress(Exception):
        if hasattr(type(value), "shape"):  # an array or a data frame
            return None
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            entries = dict(zip(value._fields, value, strict=True))
        elif _is_list(value):
            entries = dict(enumerate(value)) if len(value) <= _MOST_ITEMS else None
        elif isinstance(value, Mapping):
            entries = dict(value) if len(value) <= _MOST_ENTRIES else None
        elif isinstance(value, functools.partial):
            entries = {"func": value.func, "args": value.args, **value.keywords}
        else:
            entries = fields_of(value)
    return entries if entries is not None and len(entries) <= _MOST_ENTRIES else None


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or is_instance(value, "omegaconf", "ListConfig")


def _short_list(value: Any) -> str | None:
    """Return JSON for a short list, set or array that holds only numbers, text and more of these."""
    if isinstance(value, range | slice) or (isinstance(value, bytes) and len(value) <= _MOST_ITEMS):
        return repr(value)
    if not _is_list(value) and not isinstance(value, set | frozenset) and not is_instance(value, "numpy", "ndarray"):
        return None
    remaining = _LONGEST_LIST

    def plain(item: Any) -> Any:
        nonlocal remaining
        remaining -= 1
        if is_instance(item, "numpy", "ndarray", "generic") and item.size <= remaining and item.dtype.kind != "M":
            item = item.tolist()
        if _is_scalar(item) and remaining >= 0:
            return item
        if isinstance(item, Path):
            return os.path.relpath(item)
        if isinstance(item, set | frozenset) and len(item) <= remaining:
            return sorted(map(plain, item), key=json.dumps)
        if _is_list(item) and not hasattr(item, "_fields") and len(item) <= remaining:
            return [plain(each) for each in item]
        if (text := text_of(item)) is not None:
            return text
        raise ValueError

    with suppress(Exception):  # as for _entries
        text = json.dumps(plain(value), ensure_ascii=False)
        if len(text) <= _LONGEST_LIST:
            return text
    return None


def _digested(value: Any) -> Summary:
    """Stand for a value by a digest that is alike in every run, so that the table that shows it can be reused."""
    try:
        digest = fingerprint(value, lambda module, name: f"{module}.{name}", _reference)
    except (pickle.PickleError, TypeError, AttributeError, ValueError, RecursionError):
        digest = _quick_digest(value).hex()
    kind = type(value).__name__
    return Summary(kind, digest, f"{kind} {digest[:_DIGEST_CHARACTERS]}")


def _reference(item: Path | Handle) -> str:
    return os.path.relpath(item) if isinstance(item, Path) else _of_handle(item).identity


class _QuickPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Handle):
            return str, (_reference(value),)
        return NotImplemented


class _Sink:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def write(self, data: Any) -> None:
        self.digest.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


def _quick_digest(value: Any) -> bytes:
    """Digest a value many times faster than `fingerprint` does. Equal values may get different digests."""
    sink = _Sink()
    try:
        _QuickPickler(sink, PROTOCOL).dump(value)
    except (pickle.PickleError, TypeError, AttributeError, ValueError, RecursionError):
        # Only a default can't be pickled, and that is the same object at every call.
        return str(id(value)).encode()
    return sink.digest.digest()
