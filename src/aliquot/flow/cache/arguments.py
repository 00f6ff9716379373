"""A call's arguments, pickled in pieces, so that a large one that many calls share is held and stored once."""

import hashlib
import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from aliquot.flow.cache.shared import name_of
from aliquot.flow.cache.values import PROTOCOL, Freezer, digest_of, fingerprint, fingerprint_cyclic
from aliquot.flow.tasks import Handle

_LARGE_BYTES = 4096
_SCALARS = (int, float, bool, type(None))
_ENDS_BYTES = 64


class Blob(NamedTuple):
    name: str
    data: bytes


Pieces = tuple[bytes | Blob, ...]


def joined(pieces: Pieces) -> bytes:
    return b"".join(piece.data if isinstance(piece, Blob) else piece for piece in pieces)


class _Writer:
    def __init__(self, write: Callable[[bytes | memoryview], object]) -> None:
        self._write = write

    def write(self, data: Any) -> None:
        """A pickler writes a large string or array in one call, apart from what is around it."""
        self._write(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


class Arguments:
    def __init__(self) -> None:
        self._blobs: dict[str, Blob] = {}
        self._latest: dict[tuple[int, bytes, bytes], Blob] = {}  # by its size and its two ends

    def freeze(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> tuple[Pieces, list[Path | Handle]]:
        """Return what `values.thaw_arguments` takes, and the paths and handles that are left out of it."""
        values = [(len(arguments), list(named)), *arguments, *named.values()]
        if all(map(_is_scalar, values[1:])):  # as in most sweeps
            return (b"".join([pickle.dumps(value, PROTOCOL) for value in values]),), []
        pieces: list[bytes | Blob] = []
        freezer = Freezer(_Writer(lambda data: pieces.append(self._held(data))))
        for value in values:
            freezer.dump(value)  # Each starts a new piece. An object that is in two of them is still one object.
        return tuple(pieces), freezer.found

    def _held(self, data: bytes | memoryview) -> bytes | Blob:
        if len(data) < _LARGE_BYTES:
            return bytes(data)
        name = self._name(data)
        if name not in self._blobs:
            self._blobs[name] = Blob(name, bytes(data))
        self._latest[_outward_look(data)] = self._blobs[name]
        return self._blobs[name]

    def _name(self, data: bytes | memoryview) -> str:
        """Comparing is ten times as quick as digesting."""
        likely = self._latest.get(_outward_look(data))
        return likely.name if likely and likely.data.startswith(data) else name_of(data)

    def digest(self, value: Any, code: Callable[[str, str], str], other: Callable[[Any], Any]) -> str:
        """Digest one argument, alike in every process. See `values.fingerprint`."""
        if _is_scalar(value):
            return digest_of(value)
        try:
            return self._digest_with(fingerprint, value, code, other)
        except (ValueError, RecursionError):
            return self._digest_with(fingerprint_cyclic, value, code, other)

    def _digest_with(self, method: Callable[..., object], value: Any, *stand_ins: Callable[..., Any]) -> str:
        digest = hashlib.sha256()

        def add(data: bytes | memoryview) -> None:
            digest.update(data if len(data) < _LARGE_BYTES else self._name(data).encode())

        method(value, *stand_ins, _Writer(add))
        return digest.hexdigest()


def _is_scalar(value: Any) -> bool:
    return type(value) in _SCALARS or (type(value) is str and len(value) < _LARGE_BYTES)


def _outward_look(data: bytes | memoryview) -> tuple[int, bytes, bytes]:
    return len(data), bytes(data[:_ENDS_BYTES]), bytes(data[-_ENDS_BYTES:])
