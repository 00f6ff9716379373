"""Arguments and results: their digests, and their form on disk."""

import hashlib
import io
import os
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

from aliquot.flow.tasks import Handle, Task
from aliquot.support.errors import InputError

PROTOCOL = 5
RESULT = ".result"
Step = tuple[str, Any]
Reference = str | tuple[str, Sequence[Step]]  # a path, or a task's folder and the way from its result to a part of it
_PLAIN = frozenset((str, int, float, bool, type(None), list, tuple, dict, bytes))


class _Pickler(pickle.Pickler):
    def __init__(self, file: Any, stand_in: Callable[[Any], Any]) -> None:
        super().__init__(file, PROTOCOL)
        self._stand_in = stand_in

    def persistent_id(self, value: Any) -> Any:
        """Return what is stored in the value's place, or None to store the value itself."""
        return None if type(value) in _PLAIN else self._stand_in(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: Any, resolve: Callable[[Any], Any]) -> None:
        super().__init__(file)
        self._resolve = resolve

    def persistent_load(self, stand_in: Any) -> Any:
        return self._resolve(stand_in)


class _Hasher:
    """A file for a pickler to write to, which keeps only a digest."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def write(self, data: Any) -> None:
        self.digest.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


def digest_of(facts: object) -> str:
    """Digest plain data through its repr."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def fingerprint(value: Any, code: Callable[[str, str], str], other: Callable[[Any], Any]) -> str:
    """Digest any value that can be pickled, alike in every process.

    `code` gives the stand-in for a function or a class, from its module and name. `other` gives that for a path or
    a handle.
    """

    def stand_in(item: Any) -> Any:
        if isinstance(item, Task):
            item = item.body
        if isinstance(item, FunctionType | type):
            return code(item.__module__ or "", item.__qualname__)
        if isinstance(item, set | frozenset):
            return sorted(fingerprint(member, code, other) for member in item)
        if isinstance(item, Path | Handle):
            return other(item)
        return None

    hasher = _Hasher()
    pickler = _Pickler(hasher, stand_in)
    pickler.fast = True  # Otherwise two equal strings would differ from one string used twice.
    pickler.dump(value)
    return hasher.digest.hexdigest()


def freeze(value: Any) -> tuple[bytes, list[Path | Handle]]:
    """Pickle a value with numbers in place of its paths and handles, and return those beside it."""
    found: list[Path | Handle] = []

    def stand_in(item: Any) -> int | None:
        if not isinstance(item, Path | Handle):
            return None
        found.append(item)
        return len(found) - 1

    buffer = io.BytesIO()
    _Pickler(buffer, stand_in).dump(value)
    return buffer.getvalue(), found


def thaw(data: bytes, references: Sequence[Reference]) -> Any:
    """Unpickle what `freeze` gave, with a path or a task's result in place of each number."""
    results: dict[str, Any] = {}

    def resolve(number: int) -> Any:
        reference = references[number]
        if isinstance(reference, str):
            return Path(reference)
        folder, steps = reference
        if steps:
            kind, name = steps[0]
            if kind == "file":
                return Path(folder, name)
        if folder not in results:
            results[folder] = load_result(folder)
        value = results[folder]
        for _, key in steps:
            try:
                value = value[key]
            except (LookupError, TypeError):
                raise InputError(f"the result in {os.path.relpath(folder)} has no part [{key!r}].") from None
        return value

    return _Unpickler(io.BytesIO(data), resolve).load()


def thaw_as_given(data: bytes, found: Sequence[Path | Handle]) -> Any:
    """Unpickle what `freeze` gave, with the paths and handles that it had."""
    return _Unpickler(io.BytesIO(data), found.__getitem__).load()


def dump_result(value: Any, file: Any, place: Callable[[Path], str]) -> None:
    """Pickle a task's result, with each path stored as the text that `place` gives for it."""
    _Pickler(file, lambda item: place(item) if isinstance(item, Path) else None).dump(value)


def load_result(folder: str) -> Any:
    """Read a task's result. Its paths are stored relative to the folder, which may since have moved."""
    with open(os.path.join(folder, RESULT), "rb") as file:
        return _Unpickler(file, lambda path: Path(folder, path)).load()
