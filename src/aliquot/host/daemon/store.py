"""The jobs that the service has admitted, in two equal files that only it can open.

With one file, losing it would leave only what users say of their own jobs.
"""

import sqlite3
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from aliquot.host.database import MOST_REBUILDS, NewerVersionError, Schema, read_rows, writing
from aliquot.host.job import Job
from aliquot.host.ledger.index import LEDGER_FILE, SCHEMA
from aliquot.host.state import DiskFullError, ledger_path, reporting_errors
from aliquot.support.errors import BusyError, InputError

SERVICE_LEDGER_VERSION = 2

_TABLE = "CREATE TABLE admitted (id INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT NOT NULL)"
_SCHEMA = Schema(SERVICE_LEDGER_VERSION, _TABLE, is_durable=False)
_MODE = 0o600


class Stored(NamedTuple):
    jobs: dict[int, Job]
    last_id: int  # the last number that was handed out


class Store:
    def __init__(self, state: Path, mend_folders: Callable[[], None] = lambda: None) -> None:
        self._mend_folders = mend_folders
        self._copies = [_Copy(state / folder / LEDGER_FILE) for folder in ("service", "ledger")]

    def load(self) -> Stored | None:
        """Return None if neither file is the service's, and whole."""
        contents = [copy.load() for copy in self._copies]
        stored = next((content for content in contents if content), None)
        for copy, content in zip(self._copies, contents, strict=True):
            if stored and content == stored:
                copy.mark_as_current()
        return stored

    def save(self, jobs: Mapping[int, Job], changed_ids: Collection[int], last_id: int) -> None:
        """Raise an error that a job can wait out."""
        for copy in self._copies:
            for rebuilds_left in reversed(range(MOST_REBUILDS + 1)):
                try:
                    with reporting_errors(copy.path.parent):
                        copy.save(jobs, changed_ids, last_id)
                    break
                except DiskFullError:
                    raise
                except (InputError, sqlite3.Error) as error:
                    if not rebuilds_left:
                        raise _unwritable(copy.path, error) from None
                self._mend_folders()


def _unwritable(path: Path, error: Exception) -> BusyError:
    reason = getattr(error.__context__, "strerror", None) or error
    return BusyError(f"the service can't write {path}: {reason}. Tell an administrator.")


def last_id_of_shared_ledger() -> int:
    """Return the last number that was handed out before there was a service, if the file still says."""
    with suppress(OSError, sqlite3.Error, ValueError, TypeError, OverflowError):
        for (last_id,) in read_rows(ledger_path() / LEDGER_FILE, SCHEMA, "SELECT seq FROM sqlite_sequence", 1):
            return int(last_id)
    return 0


class _Copy:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._current: tuple[int, int, int] | None = None  # its fingerprint, as we last left it

    def load(self) -> Stored | None:
        if self._fingerprint() is None:
            return None
        try:
            # For writing, since a kill may have left a transaction to undo.
            with writing(self.path, _SCHEMA, timeout_s=1, owned_mode=_MODE) as database:
                rows = database.execute("SELECT job FROM admitted").fetchall()
                (last_id,) = database.execute("SELECT seq FROM sqlite_sequence").fetchone()
            jobs = [msgspec.json.decode(text, type=Job) for (text,) in rows]
            return Stored({job.id: job for job in jobs}, int(last_id))
        except NewerVersionError as error:
            if error.version > SERVICE_LEDGER_VERSION:
                raise InputError(f"{self.path}: {error}. Upgrade Aliquot, or remove the file.") from None
            return None
        except (OSError, sqlite3.Error, msgspec.DecodeError, TypeError, ValueError):
            return None

    def mark_as_current(self) -> None:
        self._current = self._fingerprint()

    def save(self, jobs: Mapping[int, Job], changed_ids: Collection[int], last_id: int) -> None:
        """Write the changes. If anything else has touched the file, write all of it again."""
        if self._current is None or self._current != self._fingerprint():
            self._rewrite(jobs, last_id)
        elif changed_ids:
            try:
                _write(self.path, jobs, changed_ids, last_id)
            except OSError:
                self.mark_as_current()  # The transaction was undone, and the caller brings these changes again.
                raise
            except sqlite3.Error:
                self._rewrite(jobs, last_id)
        self.mark_as_current()

    def _rewrite(self, jobs: Mapping[int, Job], last_id: int) -> None:
        draft = self.path.with_suffix(".new")
        try:
            draft.unlink(missing_ok=True)
            _write(draft, jobs, jobs.keys(), last_id)
            Path(f"{self.path}-journal").unlink(missing_ok=True)  # SQLite would apply it to the new file.
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)

    def _fingerprint(self) -> tuple[int, int, int] | None:
        try:
            status = self.path.lstat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns


def _write(path: Path, jobs: Mapping[int, Job], changed_ids: Collection[int], last_id: int) -> None:
    with writing(path, _SCHEMA, timeout_s=1, owned_mode=_MODE) as database:
        for job_id in changed_ids:
            if job_id in jobs:
                text = msgspec.json.encode(jobs[job_id]).decode()
                database.execute("INSERT OR REPLACE INTO admitted VALUES (?, ?)", (job_id, text))
            else:
                database.execute("DELETE FROM admitted WHERE id = ?", (job_id,))
        database.execute("DELETE FROM sqlite_sequence")
        database.execute("INSERT INTO sqlite_sequence VALUES ('admitted', ?)", (last_id,))
