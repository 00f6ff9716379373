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
        return None if type(value) in _PLAIN else self._stand_in(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: Any, real: Callable[[Any], Any]) -> None:
        super().__init__(file)
        self._real = real

    def persistent_load(self, stand_in: Any) -> Any:
        return self._real(stand_in)


class _Hasher:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def write(self, data: Any) -> None:
        self.digest.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


def fingerprint(value: Any, code: Callable[[str, str], str], other: Callable[[Any], Any]) -> str:
    """The same in every process. `code` stands in for a function or a class, and `other` for a path or a handle."""

    def stand_in(item: Any) -> Any:
        if isinstance(item, Task):
            item = item.body
        if isinstance(item, FunctionType | type):
            return code(item.__module__ or "", item.__qualname__)
        if isinstance(item, set | frozenset):
            return sorted(fingerprint(member, code, other) for member in item)
        return other(item) if isinstance(item, Path | Handle) else None

    pickler = _Pickler(hasher := _Hasher(), stand_in)
    pickler.fast = True  # Otherwise two equal strings would differ from one string used twice.
    pickler.dump(value)
    return hasher.digest.hexdigest()


def freeze(value: Any) -> tuple[bytes, list[Path | Handle]]:
    """Pickled, with its paths and handles numbered and left out."""
    found: list[Path | Handle] = []

    def stand_in(item: Any) -> int | None:
        if not isinstance(item, Path | Handle):
            return None
        found.append(item)
        return len(found) - 1

    _Pickler(buffer := io.BytesIO(), stand_in).dump(value)
    return buffer.getvalue(), found


def thaw(data: bytes, references: Sequence[Reference]) -> Any:
    results: dict[str, Any] = {}

    def real(number: int) -> Any:
        if isinstance(reference := references[number], str):
            return Path(reference)
        folder, steps = reference
        if steps and steps[0][0] == "file":
            return Path(folder, steps[0][1])
        if folder not in results:
            results[folder] = load_result(folder)
        value = results[folder]
        for _, key in steps:
            try:
                value = value[key]
            except (LookupError, TypeError):
                raise InputError(f"the result in {os.path.relpath(folder)} has no part [{key!r}].") from None
        return value

    return _Unpickler(io.BytesIO(data), real).load()


def dump_result(value: Any, file: Any, place: Callable[[Path], str]) -> None:
    _Pickler(file, lambda item: place(item) if isinstance(item, Path) else None).dump(value)


def load_result(folder: str) -> Any:
    """Its paths are kept relative to the folder, which may since have moved."""
    with open(os.path.join(folder, RESULT), "rb") as file:
        return _Unpickler(file, lambda path: Path(folder, path)).load()


def as_json(value: Any) -> Any:
    """As near to it as JSON can hold."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    return value if value is None or isinstance(value, str | int | float) else str(value)
