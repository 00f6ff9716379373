"""Who holds and who waits for this machine's devices, in one SQLite file that all its users share."""

import json
import os
import signal
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
from msgspec import Struct

from aliquot.host.database import Schema, read_rows, writing
from aliquot.host.job_folder import JobFolder
from aliquot.host.state import ledger_dir, ledger_path, unusable
from aliquot.model.grant import Slice
from aliquot.model.request import Request
from aliquot.support.errors import AliquotError

LEDGER_VERSION = 1

_FILE = "ledger.sqlite"
_TABLE = """
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    command TEXT NOT NULL,
    request TEXT NOT NULL,
    candidates TEXT NOT NULL,
    submitted_at REAL NOT NULL,
    started_at REAL,
    slices TEXT NOT NULL DEFAULT '[]'
)
"""
_SCHEMA = Schema(LEDGER_VERSION, _TABLE)


class LedgerBusyError(AliquotError):
    exit_status = os.EX_TEMPFAIL


class Job(Struct, frozen=True):
    id: int
    uid: int
    turn: int  # waiting jobs are served by turn, and then by id
    command: tuple[str, ...]
    request: Request
    candidates: frozenset[str]  # the devices that its environment allows
    submitted_at: float
    started_at: float | None
    slices: tuple[Slice, ...]


_COLUMNS = ", ".join(Job.__struct_fields__)
_JSON_COLUMNS = ("command", "request", "candidates", "slices")
_ALL_JOBS = f"SELECT {_COLUMNS} FROM jobs ORDER BY id"
_ONE_JOB = f"SELECT {_COLUMNS} FROM jobs WHERE id = ?"
_ADD_JOB = """
INSERT INTO jobs (uid, turn, command, request, candidates, submitted_at)
VALUES (:uid, :turn, :command, :request, :candidates, :submitted_at)
"""


def shown_argument(argument: str) -> str:
    """Return a command's argument as text that can be stored. A byte that is not UTF-8 is written as an escape."""
    return os.fsencode(argument).decode(errors="backslashreplace")


class Ledger:
    def __init__(self) -> None:
        self.path = ledger_dir() / _FILE

    def folder(self, job_id: int) -> JobFolder:
        return JobFolder(self.path.parent, job_id)

    @contextmanager
    def transaction(self) -> Iterator["Transaction"]:
        """Give sole use of the ledger, with the jobs that have ended already cleared away."""
        # Ctrl-Z must not stop us while everyone else waits.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTSTP})
        try:
            with writing(self.path, _SCHEMA, timeout_s=60) as database:
                yield Transaction(self, database)
        except OSError as error:
            raise unusable(self.path.parent, error.strerror) from None
        except (sqlite3.Error, ValueError, msgspec.DecodeError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise LedgerBusyError(f"{self.path} has been locked for a minute. Is a GPU hung?") from None
            raise unusable(self.path, error) from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def jobs(self) -> list[Job]:
        with self.transaction() as transaction:
            return transaction.jobs


class Transaction:
    def __init__(self, ledger: Ledger, database: sqlite3.Connection) -> None:
        self._ledger = ledger
        self._database = database
        self.jobs: list[Job] = []
        for row in database.execute(_ALL_JOBS).fetchall():
            job = _job(row)
            if ledger.folder(job.id).is_alive():
                self.jobs.append(job)
            else:
                database.execute("DELETE FROM jobs WHERE id = ?", (job.id,))
                ledger.folder(job.id).remove()

    def submit(
        self, turn: int, command: Sequence[str], request: Request, candidates: frozenset[str]
    ) -> tuple[Job, int]:
        """Add a waiting job. Return it, and the lock that keeps it in the ledger."""
        values = {
            "uid": os.getuid(),
            "turn": turn,
            "command": json.dumps([shown_argument(argument) for argument in command]),
            "request": _encode(request),
            "candidates": _encode(candidates),
            "submitted_at": time.time(),
        }
        job_id = self._database.execute(_ADD_JOB, values).lastrowid or 0
        job = _job(self._database.execute(_ONE_JOB, (job_id,)).fetchone())
        self.jobs.append(job)
        return job, self._ledger.folder(job_id).create()

    def start(self, job: Job, slices: tuple[Slice, ...]) -> None:
        self._database.execute(
            "UPDATE jobs SET started_at = ?, slices = ? WHERE id = ?", (time.time(), _encode(slices), job.id)
        )


class LedgerReader:
    """Reads the ledger for a process that may have no right to write it, and must not hold jobs up."""

    def __init__(self) -> None:
        self._path = ledger_path() / _FILE
        self._by_row: dict[tuple[object, ...], tuple[Job, JobFolder]] = {}  # so that a row is decoded only once

    def started(self) -> list[tuple[Job, JobFolder]] | None:
        """Return the started jobs, even those that ended since the last transaction. None if there is no ledger."""
        if not self._path.exists():
            return None
        try:
            rows = read_rows(self._path, _SCHEMA, _ALL_JOBS, timeout_s=1.5)
            self._by_row = {row: self._by_row.get(row) or self._open(_job(row)) for row in rows}
        except (sqlite3.Error, ValueError, msgspec.DecodeError) as error:
            raise AliquotError(f"{self._path} can't be read: {error}") from None
        return [(job, folder) for job, folder in self._by_row.values() if job.slices]

    def _open(self, job: Job) -> tuple[Job, JobFolder]:
        return job, JobFolder(self._path.parent, job.id)


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _job(row: Sequence[object]) -> Job:
    fields = dict(zip(Job.__struct_fields__, row, strict=True))
    for column in _JSON_COLUMNS:
        fields[column] = json.loads(str(fields[column]))
    return msgspec.convert(fields, Job)
