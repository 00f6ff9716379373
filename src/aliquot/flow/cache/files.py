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
LARGE_BYTES = 2**30  # Larger files count by size and time, to spare a login node.
_SETTLED_NS = 2 * 10**9  # A younger file could change again without its times changing.
_CHUNK_BYTES = 2**16
_NEVER_INPUTS = frozenset(("flow-work", ".git", "__pycache__"))
_MADE_BY_RUNS = frozenset(("deliverables", ".aliquot"))

DescribeFile = Callable[[str, os.stat_result], str]


def is_ours_in(folder: str, name: str, root: str) -> bool:
    """Return whether an entry of a folder is no part of it as an input. `root` is where the run was started."""
    if name in _NEVER_INPUTS:
        return True
    if name not in _MADE_BY_RUNS:
        return False
    # Other folders have these too, where a run was started in them or a project is kept.
    return folder == root or name == ".aliquot" or os.path.isdir(f"{folder}/flow-work")


def sha256_of(path: str) -> str:
    """Digest a file's content. For a small one, Python's file objects would cost more than the reading."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        digest = hashlib.sha256()
        while chunk := os.read(descriptor, _CHUNK_BYTES):
            digest.update(chunk)
        return digest.hexdigest()
    finally:
        os.close(descriptor)


class Files:
    """Digests inputs, and remembers in the file `memo` those that have not changed since an earlier run."""

    def __init__(self, memo: Path, root: Path) -> None:
        self._memo = memo
        self._root = str(root)
        self._changed = False
        self._known: dict[str, list[str]] = {}  # by path: what its stat was, and its digest then
        with suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads(memo.read_bytes())
            if saved["version"] == DIGESTS_VERSION:
                self._known = saved["files"]

    def save(self) -> None:
        if self._changed:
            with suppress(OSError):
                write_atomically(self._memo, json.dumps({"version": DIGESTS_VERSION, "files": self._known}).encode())

    def digest(self, path: Path) -> str:
        """Digest a file's or a folder's content."""
        try:
            return digest_of(list(self._entries(str(path), self.content)))
        except OSError as error:
            advice = "Check it."
            if isinstance(error, FileNotFoundError):
                advice = "A Path is an input: pass a place to write as a str."
            raise InputError(f"{error.filename}: {error.strerror}. {advice}") from None

    def names_in(self, folder: str) -> list[str]:
        return sorted(name for name in os.listdir(folder) if not is_ours_in(folder, name, self._root))

    def is_part_of(self, path: str, folder: str) -> bool:
        """Return whether a walk of the folder would come to the path."""
        while path != folder:
            if not path.startswith(folder):
                return False
            path, _, name = path.rpartition("/")
            if is_ours_in(path, name, self._root):
                return False
        return True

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
        try:
            status = os.stat(path)
        except OSError:
            if not name:
                raise
            yield name, "a broken link"
            return
        if stat.S_ISREG(status.st_mode):
            yield name, describe(path, status)
            return
        yield name, ""
        inode = (status.st_dev, status.st_ino)
        if stat.S_ISDIR(status.st_mode) and inode not in ancestors:  # A link may lead back up.
            for entry in self.names_in(path):
                yield from self._entries(f"{path}/{entry}", describe, f"{name}/{entry}", ancestors | {inode})

    def content(self, path: str, status: os.stat_result) -> str:
        """Digest a file that has this status."""
        if status.st_size > LARGE_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        return self.remembered(path, path, status, sha256_of)

    def remembered(self, key: str, path: str, status: os.stat_result, digest_file: Callable[[str], str]) -> str:
        """Return what `digest_file` gives for a file, which is kept under `key` for as long as it has this status."""
        signature = _signature(path, status)
        if key in self._known:
            known_signature, known_digest = self._known[key]
            if known_signature == signature:
                return known_digest
        settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
        digest = digest_file(path)
        if settled:
            self._known[key] = [signature, digest]
            self._changed = True
        return digest


def _signature(_path: str, status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
