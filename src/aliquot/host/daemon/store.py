"""`ledger.sqlite` as the service keeps it: each job that it has admitted, in a file that only it can open."""

import sqlite3
from collections.abc import Collection, Mapping
from contextlib import suppress

import msgspec

from aliquot.host.daemon.takeover import take_over
from aliquot.host.database import MOST_REBUILDS, NewerVersionError, Schema, is_lost, read_rows, writing
from aliquot.host.job import Job
from aliquot.host.ledger.index import LEDGER_FILE, SCHEMA
from aliquot.host.state import ledger_path, reporting_errors, state_path, unusable

SERVICE_LEDGER_VERSION = 2

_TABLE = "CREATE TABLE admitted (id INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT NOT NULL)"
_SCHEMA = Schema(SERVICE_LEDGER_VERSION, _TABLE, is_durable=False)
_MODE = 0o600


def load() -> tuple[dict[int, Job], int] | None:
    """Return the jobs and the last number that was handed out. None if the file is not ours, or is lost or damaged."""
    path = ledger_path() / LEDGER_FILE
    try:
        # For writing, since a kill may have left a transaction to undo.
        with writing(path, _SCHEMA, timeout_s=1, owned_mode=_MODE) as database:
            rows = database.execute("SELECT job FROM admitted").fetchall()
            last = database.execute("SELECT seq FROM sqlite_sequence").fetchone()
        jobs = [msgspec.json.decode(text, type=Job) for (text,) in rows]
    except NewerVersionError as error:
        if error.version > SERVICE_LEDGER_VERSION:
            raise unusable(path, error) from None
        return None
    except (OSError, sqlite3.Error, msgspec.DecodeError, TypeError):
        return None
    if last is None:
        return None
    return {job.id: job for job in jobs}, int(last[0])


def last_id_of_shared_ledger() -> int:
    """Return the last number that was handed out before there was a service, if the file still says."""
    with suppress(OSError, sqlite3.Error, ValueError, TypeError):
        for (last_id,) in read_rows(ledger_path() / LEDGER_FILE, SCHEMA, "SELECT seq FROM sqlite_sequence", 1):
            return int(last_id)
    return 0


def save(jobs: Mapping[int, Job], changed_ids: Collection[int], last_id: int) -> None:
    """Write the changes. If the file is lost or damaged, or is not yet ours, write all of it again."""
    path = ledger_path() / LEDGER_FILE
    with reporting_errors(path.parent):
        for rebuilds_left in reversed(range(MOST_REBUILDS + 1)):
            try:
                _write(jobs, changed_ids, last_id)
                return
            except (sqlite3.Error, FileNotFoundError) as error:
                if not (rebuilds_left and (is_lost(path, error) or isinstance(error, NewerVersionError))):
                    raise unusable(path, error) from None
            take_over(state_path())  # Its folder may have gone too.
            path.unlink(missing_ok=True)


def _write(jobs: Mapping[int, Job], changed_ids: Collection[int], last_id: int) -> None:
    with writing(ledger_path() / LEDGER_FILE, _SCHEMA, timeout_s=1, owned_mode=_MODE) as database:
        is_new = database.execute("SELECT seq FROM sqlite_sequence").fetchone() is None
        for job_id in jobs if is_new else changed_ids:
            if job_id in jobs:
                text = msgspec.json.encode(jobs[job_id]).decode()
                database.execute("INSERT OR REPLACE INTO admitted VALUES (?, ?)", (job_id, text))
            else:
                database.execute("DELETE FROM admitted WHERE id = ?", (job_id,))
        database.execute("DELETE FROM sqlite_sequence")
        database.execute("INSERT INTO sqlite_sequence VALUES ('admitted', ?)", (last_id,))
