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
_MOST_NAMED = 10_000
_PLAIN = frozenset((str, int, float, bool, type(None), list, tuple, dict, bytes))

unpickled_names: set[tuple[str, str]] = set()  # the modules and names of the functions and classes in what was read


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

    def find_class(self, module: str, name: str) -> Any:
        unpickled_names.add((module, name))
        return super().find_class(module, name)


class _Hasher:
    """A file for a pickler to write to, which keeps only a digest."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def write(self, data: Any) -> None:
        self.digest.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


def digest_of(facts: object) -> str:
    """Digest plain data through its repr."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def fingerprint(value: Any, code: Callable[[str, str], str], other: Callable[[Any], Any], file: Any = None) -> str:
    """Digest a value that can be pickled and has no cycle, alike in every process.

    `code` gives the stand-in for a function or a class, from its module and name. `other` gives that for a path or
    a handle. With a `file`, what would be digested is written to that.
    """

    def stand_in(item: Any) -> Any:
        if isinstance(item, set | frozenset):
            members = sorted(fingerprint(member, code, other) for member in item)
            return [type(item).__name__, members] if file else members  # The first release's digests had no type.
        return _stand_in(item, code, other)

    hasher = _Hasher()
    pickler = _Pickler(file or hasher, stand_in)
    pickler.fast = True  # Otherwise two equal strings would differ from one string used twice.
    pickler.dump(value)
    return hasher.digest.hexdigest()


def fingerprint_cyclic(value: Any, code: Callable[[str, str], str], other: Callable[[Any], Any], file: Any) -> None:
    """As `fingerprint`, for a value that holds itself. An object that comes again is written as a reference."""
    texts: dict[str, str] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, item: Any) -> Any:
            if type(item) is str:
                return texts.setdefault(item, item)  # Equal strings become one, so that they are written alike.
            if isinstance(item, set | frozenset) and all(isinstance(member, str | int) for member in item):
                return [type(item).__name__, sorted(map(repr, item))]
            return _stand_in(item, code, other)

    Pickler(file, PROTOCOL).dump(value)


def _stand_in(item: Any, code: Callable[[str, str], str], other: Callable[[Any], Any]) -> Any:
    if isinstance(item, Task):
        item = item.body
    if isinstance(item, FunctionType | type):
        return code(item.__module__ or "", item.__qualname__)
    return other(item) if isinstance(item, Path | Handle) else None


class Freezer(_Pickler):
    """Pickles values with numbers in place of their paths and handles, and lists those in `found`."""

    def __init__(self, file: Any) -> None:
        found: list[Path | Handle] = []

        def number(item: Any) -> int | None:
            if not isinstance(item, Path | Handle):
                return None
            found.append(item)
            return len(found) - 1

        super().__init__(file, number)
        self.found = found


def freeze(value: Any) -> tuple[bytes, list[Path | Handle]]:
    buffer = io.BytesIO()
    freezer = Freezer(buffer)
    freezer.dump(value)
    return buffer.getvalue(), freezer.found


def thaw(data: bytes, references: Sequence[Reference]) -> Any:
    """Unpickle what `freeze` gave, with a path or a task's result in place of each number."""
    return _Unpickler(io.BytesIO(data), resolver(references)).load()


def thaw_arguments(data: bytes, resolve: Callable[[int], Any]) -> tuple[list[Any], dict[str, Any]]:
    """Unpickle what `Arguments.freeze` gave, with what `resolve` gives in place of each number."""
    unpickler = _Unpickler(io.BytesIO(data), resolve)
    count, names = unpickler.load()
    arguments = [unpickler.load() for _ in range(count)]
    return arguments, {name: unpickler.load() for name in names}


def resolver(references: Sequence[Reference]) -> Callable[[int], Any]:
    """Return a function that gives the path or the result that has a number."""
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

    return resolve


def dump_result(value: Any, file: Any, place: Callable[[Path], str]) -> list[str]:
    """Pickle a task's result, with each path stored as the text that `place` gives for it.

    Return its strings that may be paths too.
    """
    maybe_paths: list[str] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, item: Any) -> str | None:
            if type(item) is str and item.startswith("/") and len(maybe_paths) < _MOST_NAMED:
                maybe_paths.append(item)
            return place(item) if isinstance(item, Path) else None

    Pickler(file, PROTOCOL).dump(value)
    return maybe_paths


def load_result(folder: str) -> Any:
    """Read a task's result. Its paths are stored relative to the folder, which may since have moved."""
    with open(os.path.join(folder, RESULT), "rb") as file:
        return _Unpickler(file, lambda path: Path(folder, path)).load()
