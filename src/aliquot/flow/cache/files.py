"""Digests of input files and folders."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from aliquot.flow.cache.values import digest_of
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import InputError

DIGESTS_VERSION = 1
_LARGE_BYTES = 2**30  # Larger files count by size and time, to spare a login node.
_SETTLED_NS = 2 * 10**9  # A younger file could change again without its times changing.
_SLOW_S = 0.05  # A scan that takes longer is not repeated at once.

DescribeFile = Callable[[str, os.stat_result], str]


class Files:
    """Digests inputs, and remembers in the file `memo` those that have not changed since an earlier run."""

    def __init__(self, memo: Path, work_name: str) -> None:
        self._memo = memo
        self._skipped = frozenset((work_name, ".git", "__pycache__"))  # inside an input folder
        self._changed = False
        self._known: dict[str, list[str]] = {}  # by path: what its stat was, and its digest then
        self._slow_scans: dict[Path, tuple[float, str]] = {}  # by path: until when it holds, and the digest
        with suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads(memo.read_bytes())
            if saved["version"] == DIGESTS_VERSION:
                self._known = saved["files"]

    def save(self) -> None:
        if self._changed:
            with suppress(OSError):
                write_atomically(self._memo, json.dumps({"version": DIGESTS_VERSION, "files": self._known}).encode())

    def digest(self, path: Path) -> str:
        """Digest a file's or a folder's content. One that is slow to scan is scanned at most a tenth of the time."""
        began = time.monotonic()
        good_until, digest = self._slow_scans.get(path, (0, ""))
        if began < good_until:
            return digest
        try:
            digest = digest_of(list(self._entries(str(path), self._content)))
        except OSError as error:
            advice = "Check it."
            if isinstance(error, FileNotFoundError):
                advice = "A Path is an input: pass a place to write as a str."
            raise InputError(f"{error.filename}: {error.strerror}. {advice}") from None
        took_s = time.monotonic() - began
        if took_s > _SLOW_S:
            self._slow_scans[path] = (began + 10 * took_s, digest)
        return digest

    def times(self, paths: Iterable[Path]) -> str:
        """Digest the files' sizes and times, which change with any write, even one that is undone."""
        try:
            return digest_of([list(self._entries(str(path), _signature)) for path in sorted(paths)])
        except OSError:
            return "missing"

    def _entries(
        self, path: str, describe: DescribeFile, name: str = "", ancestors: frozenset[tuple[int, int]] = frozenset()
    ) -> Iterator[tuple[str, str]]:
        """Yield the relative name and the description of `path` and of all that is under it."""
        if name and not os.path.exists(path):
            yield name, "a broken link"
            return
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            yield name, describe(path, status)
            return
        yield name, ""
        inode = (status.st_dev, status.st_ino)
        if stat.S_ISDIR(status.st_mode) and inode not in ancestors:  # A link may lead back up.
            for entry in sorted(set(os.listdir(path)) - self._skipped):
                yield from self._entries(f"{path}/{entry}", describe, f"{name}/{entry}", ancestors | {inode})

    def _content(self, path: str, status: os.stat_result) -> str:
        if status.st_size > _LARGE_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        signature = _signature(path, status)
        if path in self._known:
            known_signature, known_digest = self._known[path]
            if known_signature == signature:
                return known_digest
        settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if settled:
            self._known[path] = [signature, digest]
            self._changed = True
        return digest


def _signature(_path: str, status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
