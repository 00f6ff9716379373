"""A node's files, seen from the node itself or from a pod that mounts its root."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

from aliquot.support.documents import convert, load_documents, load_toml
from aliquot.support.errors import InputError, located

_MAX_LINKS = 40  # as in Linux
_PROGRAM_DIRS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


class HostFiles:
    """Every path given and returned is the node's own, except by `local`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def resolve(self, path: str) -> PurePosixPath:
        """Follow links within the root: the kernel would take /var/run -> /run to the pod's own /run."""
        resolved = PurePosixPath("/")
        links = 0
        remaining = list(PurePosixPath(path).parts)
        while remaining:
            part = remaining.pop(0)
            step = resolved.parent if part == ".." else resolved / part
            target = _link_target(self.root / str(step).lstrip("/"))
            if target and links < _MAX_LINKS:
                links += 1
                remaining = [*target.parts, *remaining]
            else:
                resolved = step
        return resolved

    def local(self, path: str) -> Path:
        """Return where this process finds the node's file."""
        return self.root / str(self.resolve(path)).lstrip("/")

    def exists(self, path: str) -> bool:
        return os.path.exists(self.local(path))

    def changed_at(self, path: str) -> float:
        """Return the file's modification time. Raise InputError if it has gone."""
        try:
            return self.local(path).stat().st_mtime
        except OSError as error:
            raise InputError(f"{path} can't be read: {error.strerror}") from None

    def glob(self, pattern: str) -> list[str]:
        """Return the files that match, in name order."""
        folder = PurePosixPath(pattern).parent
        while "*" in str(folder):
            folder = folder.parent
        base = self.local(str(folder))
        rest = str(PurePosixPath(pattern).relative_to(folder))
        try:
            paths = sorted(str(folder / found.relative_to(base)) for found in base.glob(rest))
        except (OSError, ValueError) as error:
            raise InputError(f"{pattern} can't be listed: {error}") from None
        return [path for path in paths if os.path.isfile(self.local(path))]

    def program(self, name: str) -> str | None:
        """Return a program's real path, if it is at that path or in one of the usual folders."""
        candidates = [name] if "/" in name else [f"{folder}/{name}" for folder in _PROGRAM_DIRS]
        for path in candidates:
            if self.exists(path):
                return str(self.resolve(path))
        return None

    def read(self, path: str) -> bytes | None:
        """Return a file's content, or None if there is no such file. Raise InputError if it can't be read."""
        try:
            return self.local(path).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise InputError(f"{path} can't be read: {error.strerror}") from None

    def toml(self, path: str) -> dict[str, Any]:
        data = self.read(path)
        with located(path):
            return load_toml(data or b"")

    def json(self, path: str) -> dict[str, Any]:
        data = self.read(path)
        with located(path):
            return parse_json_object(data or b"")


def parse_json_object(text: bytes | str) -> dict[str, Any]:
    """An empty text counts as an empty object."""
    documents = load_documents(text) or [{}]
    if len(documents) > 1:
        raise InputError("more than one document. Check its brackets.")
    return convert(documents[0], dict[str, Any])


def _link_target(path: Path) -> Path | None:
    try:
        return path.readlink()
    except (OSError, ValueError):
        return None
