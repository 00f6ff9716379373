"""Digests of input files and folders."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from aliquot.flow.workdir.work import WORK_NAME
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import InputError

DIGESTS_VERSION = 1
_LARGE_BYTES = 2**30  # Larger files count by size and time, to spare a login node.
_SETTLED_NS = 2 * 10**9  # A younger file could change again without its times changing.
_SLOW_S = 0.05
_SKIPPED = frozenset((WORK_NAME, ".git", "__pycache__"))


class Files:
    def __init__(self, memo: Path) -> None:
        self._memo, self._changed = memo, False
        self._known: dict[str, list[str]] = {}  # by path: what its stat was, and its digest then
        self._scans: dict[Path, tuple[float, str]] = {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (saved := json.loads(memo.read_bytes()))["version"] == DIGESTS_VERSION:
                self._known = saved["files"]

    def save(self) -> None:
        if self._changed:
            with suppress(OSError):
                write_atomically(self._memo, json.dumps({"version": DIGESTS_VERSION, "files": self._known}).encode())

    def digest(self, path: Path) -> str:
        """A folder that is slow to scan is scanned for at most a tenth of the time."""
        began = time.monotonic()
        good_until, digest = self._scans.get(path, (0, ""))
        if began >= good_until:
            try:
                digest = hashlib.sha256(
                    repr(list(self._entries(str(path), "", frozenset(), self._content))).encode()
                ).hexdigest()
            except OSError as error:
                advice = (
                    "A Path is an input: pass a place to write as a str."
                    if isinstance(error, FileNotFoundError)
                    else "Check it."
                )
                raise InputError(f"{error.filename}: {error.strerror}. {advice}") from None
            if (took_s := time.monotonic() - began) > _SLOW_S:
                self._scans[path] = began + 10 * took_s, digest
        return digest

    def times(self, paths: Iterable[Path]) -> str:
        """Changes with any write, even one that is undone."""
        with suppress(OSError):
            return hashlib.sha256(
                repr([list(self._entries(str(path), "", frozenset(), _signature)) for path in sorted(paths)]).encode()
            ).hexdigest()
        return "missing"

    def _entries(
        self, path: str, name: str, above: frozenset[tuple[int, int]], of_file: Callable[[str, os.stat_result], str]
    ) -> Iterator[tuple[str, str]]:
        if name and not os.path.exists(path):
            yield name, "a broken link"
            return
        status = os.stat(path)
        yield name, of_file(path, status) if stat.S_ISREG(status.st_mode) else ""
        if stat.S_ISDIR(status.st_mode) and (here := (status.st_dev, status.st_ino)) not in above:
            for entry in sorted(set(os.listdir(path)) - _SKIPPED):
                yield from self._entries(f"{path}/{entry}", f"{name}/{entry}", above | {here}, of_file)

    def _content(self, path: str, status: os.stat_result) -> str:
        if status.st_size > _LARGE_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        signature = _signature(path, status)
        if (known := self._known.get(path)) and known[0] == signature:
            return known[1]
        settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if settled:
            self._known[path], self._changed = [signature, digest], True
        return digest


def _signature(_path: str, status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
