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
    exit_status = 75  # EX_TEMPFAIL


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


_ALL_JOBS = f"SELECT {', '.join(Job.__struct_fields__)} FROM jobs ORDER BY id"


class Ledger:
    def __init__(self) -> None:
        self.path = ledger_dir() / _FILE

    def folder(self, job_id: int) -> JobFolder:
        return JobFolder(self.path.parent, job_id)

    @contextmanager
    def transaction(self) -> Iterator["Transaction"]:
        """Sole use of the ledger, with the jobs that have ended already cleared away."""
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
        with self.transaction() as ledger:
            return ledger.jobs


class Transaction:
    def __init__(self, ledger: Ledger, database: sqlite3.Connection) -> None:
        self._ledger = ledger
        self._database = database
        self.jobs: list[Job] = []
        for job in map(_job, database.execute(_ALL_JOBS).fetchall()):
            if ledger.folder(job.id).is_alive():
                self.jobs.append(job)
            else:
                database.execute("DELETE FROM jobs WHERE id = ?", (job.id,))
                ledger.folder(job.id).remove()

    def submit(
        self, turn: int, command: Sequence[str], request: Request, candidates: frozenset[str]
    ) -> tuple[Job, int]:
        """Returns the job, and the lock that keeps it in the ledger."""
        # Arguments need not be UTF-8, and the ledger only shows them.
        shown = [os.fsencode(argument).decode(errors="replace") for argument in command]
        row = (os.getuid(), turn, json.dumps(shown), _encode(request), _encode(candidates), time.time())
        columns = "uid, turn, command, request, candidates, submitted_at"
        job_id = self._database.execute(f"INSERT INTO jobs ({columns}) VALUES (?, ?, ?, ?, ?, ?)", row).lastrowid or 0
        self.jobs.append(job := _job((job_id, *row, None, "[]")))
        return job, self._ledger.folder(job_id).create()

    def start(self, job: Job, slices: tuple[Slice, ...]) -> None:
        self._database.execute(
            "UPDATE jobs SET started_at = ?, slices = ? WHERE id = ?", (time.time(), _encode(slices), job.id)
        )


class LedgerReader:
    """For an onlooker, which may have no right to write and must not hold jobs up."""

    def __init__(self) -> None:
        self._path = ledger_path() / _FILE
        self._known: dict[tuple[object, ...], tuple[Job, JobFolder]] = {}

    def started(self) -> list[tuple[Job, JobFolder]] | None:
        """Those that have ended since the last transaction too. None on a machine that has no ledger."""
        if not self._path.exists():
            return None
        try:
            rows = read_rows(self._path, _SCHEMA, _ALL_JOBS, timeout_s=1.5)
            self._known = {row: self._known.get(row) or self._open(_job(row)) for row in rows}
        except (sqlite3.Error, ValueError, msgspec.DecodeError) as error:
            raise AliquotError(f"{self._path} can't be read: {error}") from None
        return [(job, folder) for job, folder in self._known.values() if job.slices]

    def _open(self, job: Job) -> tuple[Job, JobFolder]:
        return job, JobFolder(self._path.parent, job.id)


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _job(row: Sequence[object]) -> Job:
    fields = dict(zip(Job.__struct_fields__, row, strict=True))
    nested = {name: json.loads(str(fields[name])) for name in ("command", "request", "candidates", "slices")}
    return msgspec.convert(fields | nested, Job)
