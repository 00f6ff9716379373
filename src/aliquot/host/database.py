"""A versioned SQLite file that all of a machine's users share."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from aliquot.host.state import open_to_all


class Schema(NamedTuple):
    version: int
    statement: str  # creates its table


@contextmanager
def writing(path: Path, schema: Schema, timeout_s: float) -> Iterator[sqlite3.Connection]:
    """Give sole use of the file, which is made if need be. An exception undoes the changes."""
    with open_to_all():
        os.close(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666))
        with closing(sqlite3.connect(path, timeout=timeout_s, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = NORMAL")
            database.execute("BEGIN IMMEDIATE")
            if _is_new(database, schema):
                database.execute(schema.statement)
                database.execute(f"PRAGMA user_version = {schema.version}")
            yield database
            database.execute("COMMIT")


def read_rows(path: Path, schema: Schema, query: str, timeout_s: float) -> list[tuple[Any, ...]]:
    """Run a query, with no need of the right to write."""
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=timeout_s)) as database:
        if _is_new(database, schema):
            return []
        return database.execute(query).fetchall()


def _is_new(database: sqlite3.Connection, schema: Schema) -> bool:
    """Return whether the file has no table yet. Raise DatabaseError if it has another version's."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version not in (0, schema.version):
        raise sqlite3.DatabaseError(f"its format is version {version}, from a newer Aliquot")
    return not version
