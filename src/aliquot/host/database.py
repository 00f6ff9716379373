"""A versioned SQLite file that all of a machine's users share."""

import errno
import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from aliquot.host.folders.files import create, opened

MOST_REBUILDS = 3  # in a row. `rm -r` may still be at work during the first.


class Schema(NamedTuple):
    version: int
    statement: str  # creates its table
    is_durable: bool = True  # False for a file that can be rebuilt, and so need not wait for the disk


class NewerVersionError(sqlite3.DatabaseError):
    def __init__(self, version: int) -> None:
        super().__init__(f"its format is version {version}, from a newer Aliquot")
        self.version = version


@contextmanager
def writing(
    path: Path, schema: Schema, timeout_s: float, owned_mode: int | None = None
) -> Iterator[sqlite3.Connection]:
    """Give sole use of the file, which is made if need be. An exception undoes the changes.

    `owned_mode` is the mode of a file that no other process writes. It is not locked, so no reader can hold us up.
    """
    with suppress(FileExistsError):
        create(path, b"", owned_mode or 0o666)
    with opened(path, os.O_RDWR):  # SQLite would not say why it can't be opened.
        pass
    options = "mode=rw&nolock=1" if owned_mode else "mode=rw"
    with _connected(path, options, timeout_s) as database:
        database.execute(f"PRAGMA synchronous = {'NORMAL' if schema.is_durable else 'OFF'}")
        database.execute("BEGIN IMMEDIATE")
        if _is_new(database, schema):
            database.execute(schema.statement)
            database.execute(f"PRAGMA user_version = {schema.version}")
        yield database
        database.execute("COMMIT")


def read_rows(path: Path, schema: Schema, query: str, timeout_s: float) -> list[tuple[Any, ...]]:
    """Run a query, with no need of the right to write."""
    with _connected(path, "mode=ro", timeout_s) as database:
        if _is_new(database, schema):
            return []
        return database.execute(query).fetchall()


def is_damage(error: sqlite3.Error) -> bool:
    """Return whether the file's content is at fault, rather than its disk or its version."""
    return _code_of(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def is_lost(path: Path, error: sqlite3.Error | FileNotFoundError) -> bool:
    """Return whether a failure to write means that the file is damaged, or that it or its folder has been deleted."""
    return isinstance(error, FileNotFoundError) or is_damage(error) or not path.exists()


def is_busy(error: sqlite3.Error) -> bool:
    return _code_of(error) == sqlite3.SQLITE_BUSY


def _code_of(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF  # The higher bits give details.


@contextmanager
def _connected(path: Path, options: str, timeout_s: float) -> Iterator[sqlite3.Connection]:
    if not stat.S_ISREG(path.lstat().st_mode):
        raise OSError(errno.EINVAL, f"{path.name} is not a file")
    uri = f"{path.as_uri()}?{options}"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=timeout_s, isolation_level=None)) as database:
            # SQLite follows links, and another user may just have put one here that leads to a file of ours.
            (_, _, opened_path) = database.execute("PRAGMA database_list").fetchone()
            if Path(opened_path).parts[-2:] != path.parts[-2:]:
                raise OSError(errno.ELOOP, f"{path.name} is behind a link")
            yield database
    except sqlite3.Error as error:
        if _code_of(error) == sqlite3.SQLITE_FULL:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
        if _code_of(error) in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
            _raise_if_out_of_room(path.parent)
        raise


def _raise_if_out_of_room(folder: Path) -> None:
    """SQLite reports a spent quota, or a disk with no inode left, as any other failure to write its journal."""
    probe = folder / f".probe-{os.urandom(4).hex()}"
    try:
        create(probe, bytes(16 * 1024), 0o600)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
    finally:
        with suppress(OSError):
            probe.unlink()


def _is_new(database: sqlite3.Connection, schema: Schema) -> bool:
    """Return whether the file has no table yet. Raise NewerVersionError if it has another version's."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version not in (0, schema.version):
        raise NewerVersionError(version)
    return not version
