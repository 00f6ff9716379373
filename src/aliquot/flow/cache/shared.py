"""Files that many attempts have in common, each named by the digest of its content."""

import hashlib
import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from aliquot.support.atomic import write_atomically

T = TypeVar("T")
_ENCODER = json.JSONEncoder(separators=(",", ":"))


def name_of(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class Shared:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._saved: set[str] = set()

    def save(self, data: bytes, name: str | None = None) -> str:
        """Return the file's name. It is written once in each run, which also mends one that has been damaged."""
        name = name or name_of(data)
        if name not in self._saved:
            write_atomically(self.folder / name, data)
            self._saved.add(name)
        return name

    def read(self, name: str) -> bytes:
        data = (self.folder / name).read_bytes()
        if name_of(data) != name:
            raise ValueError(f"{self.folder / name} is damaged")
        return data


# These go through json, since msgspec refuses a file's name that is not UTF-8.
def encode(value: Any) -> bytes:
    return _ENCODER.encode(msgspec.to_builtins(value)).encode()


def decode(data: bytes, type_: type[T]) -> T:
    return msgspec.convert(json.loads(data.decode()), type_)
