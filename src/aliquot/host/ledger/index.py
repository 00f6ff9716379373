"""`ledger.sqlite` on a machine with no service: it hands out job numbers, and is all that the first release reads.

It has a row for each job that has a process, and `jobs/ID` beside it is a link to that job's folder. A row whose
`jobs/ID` is a real folder is a job of the first release. All else in it can be written again from the users' homes.
"""

import os
import sqlite3
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from aliquot.host.database import Schema, read_rows
from aliquot.host.folders.files import job_ids_in, read_start
from aliquot.host.folders.job_folder import OldJobFolder, folder_of
from aliquot.host.job import Job
from aliquot.host.machine import Machine
from aliquot.host.state import ledger_path, shared_folder
from aliquot.model.grant import Slice, decode_slices
from aliquot.model.request import Request
from aliquot.support.errors import AliquotError
from aliquot.support.native import GRANT_FILE

LEDGER_VERSION = 1
LEDGER_FILE = "ledger.sqlite"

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
SCHEMA = Schema(LEDGER_VERSION, _TABLE, is_durable=False)

_COLUMNS = ("id", "uid", "turn", "command", "request", "candidates", "submitted_at", "started_at", "slices")
_JSON_COLUMNS = ("command", "request", "candidates", "slices")
_ALL_JOBS = f"SELECT {', '.join(_COLUMNS)} FROM jobs ORDER BY id"
_PUT_JOB = f"INSERT OR REPLACE INTO jobs ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
_MOST_GRANT_BYTES = 16384
MOST_ID = 10**14  # far below the highest that a job may have, so that a count that was tampered with can go on


class Index:
    """The file, during a transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def old_jobs(self) -> list[Job]:
        return _old_jobs(lambda: self._database.execute(_ALL_JOBS).fetchall())

    def last_id(self) -> int | None:
        """Return the last number that was handed out, or None if the file doesn't know."""
        row = self._database.execute("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'").fetchone()
        if row is None or not isinstance(row[0], int) or not 0 <= row[0] < MOST_ID:
            return None
        return row[0]

    def set_last_id(self, job_id: int) -> None:
        self._database.execute("DELETE FROM sqlite_sequence")
        self._database.execute("INSERT INTO sqlite_sequence VALUES ('jobs', ?)", (job_id,))

    def mirror(self, jobs: Iterable[Job]) -> None:
        """Make the rows and the links show these jobs, and no others."""
        wanted = {job.id: job for job in jobs}
        rows = self._database.execute("SELECT id, started_at, slices FROM jobs")
        shown = {job_id: (started_at, slices) for job_id, started_at, slices in rows}
        for job_id in shown.keys() - wanted.keys():
            self._database.execute("DELETE FROM jobs WHERE id = ?", (job_id,))
        for job in wanted.values():
            if shown.get(job.id) != (job.started_at, msgspec.json.encode(job.slices).decode()):
                self._database.execute(_PUT_JOB, _row(job))
        _mirror_links(wanted)


def read_old_jobs() -> list[Job]:
    """Return the jobs of the first release, with no need of the right to write. Some may have ended."""

    def rows() -> list[tuple[object, ...]]:
        try:
            return read_rows(ledger_path() / LEDGER_FILE, SCHEMA, _ALL_JOBS, timeout_s=1.5)
        except (OSError, sqlite3.Error):
            return []  # Those that run are then known by their grants.

    return _old_jobs(rows)


def remove_dead_old_folders() -> None:
    for job_id in _old_ids():
        if OldJobFolder(ledger_path() / "jobs" / str(job_id)).is_alive():
            continue
        import shutil  # here, since it is slow to import and seldom needed

        with shared_folder("jobs") as jobs_folder:
            shutil.rmtree(str(job_id), ignore_errors=True, dir_fd=jobs_folder)


def _old_ids() -> set[int]:
    jobs_folder = ledger_path() / "jobs"
    ids = set()
    for job_id in job_ids_in(jobs_folder):
        with suppress(OSError):
            if stat.S_ISDIR(os.lstat(f"{jobs_folder}/{job_id}").st_mode):
                ids.add(job_id)
    return ids


def _old_jobs(read: Callable[[], Sequence[Sequence[object]]]) -> list[Job]:
    ids = _old_ids()
    if not ids:
        return []
    rows = {row[0]: row for row in read()}
    jobs = []
    for job_id in ids:
        job = _job(rows[job_id]) if job_id in rows else None
        if job := job or _job_from_grant(ledger_path() / "jobs" / str(job_id)):
            jobs.append(job)
    return jobs


def _job(row: Sequence[object]) -> Job | None:
    import json  # here, since it is slow to import and only the first release's jobs need it

    fields = dict(zip(_COLUMNS, row, strict=True))
    try:
        for column in _JSON_COLUMNS:
            fields[column] = json.loads(str(fields[column]))
        return msgspec.convert(fields, Job)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _job_from_grant(folder: Path) -> Job | None:
    """Return what an old job's own files say of it, once its row is lost."""
    try:
        slices = _old_slices(folder)
        found = (folder / "lock").lstat()
        request = Request(slices[0].kind, len(slices), slices[0].memory_mib, cores=slices[0].cores)
        device_ids = frozenset(piece.id for piece in slices)
        return Job(int(folder.name), found.st_uid, 0, (), request, device_ids, found.st_mtime, found.st_mtime, slices)
    except (AliquotError, OSError, ValueError, IndexError):
        return None


def _old_slices(folder: Path) -> tuple[Slice, ...]:
    if grant := read_start(folder / GRANT_FILE, _MOST_GRANT_BYTES):
        return decode_slices(grant.decode())
    if OldJobFolder(folder).keeper_pid() is None:
        return ()
    # It runs with whole devices, and nothing says which. So none may be given away until it ends.
    return tuple(Slice(each.id, each.kind, each.index, each.memory_mib, cores=100) for each in Machine().scan.devices)


def _row(job: Job) -> list[object]:
    fields = {column: getattr(job, column) for column in _COLUMNS}
    # Its arguments would stay in the file's free pages long after the job has ended.
    fields["command"] = job.command or (job.name,)
    for column in _JSON_COLUMNS:
        fields[column] = msgspec.json.encode(fields[column]).decode()
    return list(fields.values())


def _mirror_links(jobs: dict[int, Job]) -> None:
    wanted = {str(job.id): job for job in jobs.values()}
    with shared_folder("jobs") as jobs_folder:
        present = set(os.listdir(jobs_folder))
        for name in present - wanted.keys():
            with suppress(OSError):  # An old job's folder is no link, and stays.
                os.unlink(name, dir_fd=jobs_folder)
        for name in wanted.keys() - present:
            if wanted[name].home:
                os.symlink(folder_of(wanted[name]).path, name, dir_fd=jobs_folder)
