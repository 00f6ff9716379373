"""A node's files, seen from the node itself or from a pod that mounts its root."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

from aliquot.support.documents import load_toml
from aliquot.support.errors import InputError, located

_MAX_LINKS = 40  # as in Linux
_PROGRAM_DIRS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


class HostFiles:
    """Every path given and returned is the node's own, except by `local`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def resolve(self, path: str) -> PurePosixPath:
        """Follows links within the root: the kernel would take /var/run -> /run to the pod's own /run."""
        resolved, links = PurePosixPath("/"), 0
        remaining = list(PurePosixPath(path).parts)
        while remaining:
            part = remaining.pop(0)
            step = resolved.parent if part == ".." else resolved / part
            target = _link_target(self.root / str(step).lstrip("/"))
            if target and links < _MAX_LINKS:
                links += 1
                remaining[:0] = target.parts
            else:
                resolved = step
        return resolved

    def local(self, path: str) -> Path:
        """Where this process finds it."""
        return self.root / str(self.resolve(path)).lstrip("/")

    def exists(self, path: str) -> bool:
        return os.path.exists(self.local(path))

    def changed_at(self, path: str) -> float:
        """The file's modification time. Raises InputError if it has gone."""
        try:
            return self.local(path).stat().st_mtime
        except OSError as error:
            raise InputError(f"{path} can't be read: {error.strerror}") from None

    def glob(self, pattern: str) -> list[str]:
        """The files that match, in name order."""
        folder = PurePosixPath(pattern).parent
        while "*" in str(folder):
            folder = folder.parent
        base, rest = self.local(str(folder)), str(PurePosixPath(pattern).relative_to(folder))
        try:
            paths = sorted(str(folder / found.relative_to(base)) for found in base.glob(rest))
        except (OSError, ValueError) as error:
            raise InputError(f"{pattern} can't be listed: {error}") from None
        return [path for path in paths if os.path.isfile(self.local(path))]

    def program(self, name: str) -> str | None:
        """A program's real path, if it is at that path or in one of the usual folders."""
        candidates = [name] if "/" in name else [f"{folder}/{name}" for folder in _PROGRAM_DIRS]
        return next((str(self.resolve(path)) for path in candidates if self.exists(path)), None)

    def read(self, path: str) -> bytes | None:
        """None if there is no such file. Raises InputError if there may be one."""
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


def _link_target(path: Path) -> Path | None:
    try:
        return path.readlink()
    except (OSError, ValueError):
        return None
