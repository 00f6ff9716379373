"""What this machine's latest jobs used, in one SQLite file beside the ledger."""

import os
import re
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import msgspec

from aliquot.host.database import Schema, read_rows, writing
from aliquot.host.job import MOST_NAME_CHARACTERS, shown_argument
from aliquot.host.state import ledger_dir, ledger_path
from aliquot.model.use import USE_VERSION, JobUse
from aliquot.support.errors import AliquotError

MOST_JOBS = 10_000

_FILE = "history.sqlite"
_SCHEMA = Schema(USE_VERSION, "CREATE TABLE jobs (id INTEGER PRIMARY KEY, job TEXT NOT NULL)")
_USER = "CASE WHEN json_valid(job) THEN json_extract(job, '$.user') END"
_SPARE_ROWS = 100  # so that not every job's end has the service read the whole file
_INTERPRETER = re.compile(r"python[\d.]*|julia|bash|sh|Rscript|torchrun|deepspeed|accelerate|uv|env|aliquot")
_SCRIPT = re.compile(r".+\.(py|jl|sh|R|ipynb)")


def name_of(command: Sequence[str]) -> str:
    """Return the program and its script. Other arguments differ between runs, and may be secret."""
    words = [os.path.basename(shown_argument(word)) for word in command]
    program = words[0]
    script = _script_among(words) if _INTERPRETER.fullmatch(program) else []
    return " ".join([program, *script])[:MOST_NAME_CHARACTERS]


def _script_among(words: list[str]) -> list[str]:
    for previous, word in pairwise(words):
        if previous == "-c":
            return []
        if previous == "-m":
            return ["-m", word]
        if _SCRIPT.fullmatch(word):
            return [word]
    return []


def remember(*jobs: JobUse, owned_mode: int | None = None) -> None:
    """The service gives the mode of the file, which only it writes."""
    path = ledger_dir() / _FILE
    try:
        with writing(path, _SCHEMA, timeout_s=5, owned_mode=owned_mode) as database:
            for job in jobs:
                database.execute("INSERT INTO jobs (job) VALUES (?)", (msgspec.json.encode(job).decode(),))
            if owned_mode:
                _trim_longest_history(database)
            else:
                database.execute("DELETE FROM jobs WHERE id <= (SELECT max(id) FROM jobs) - ?", (MOST_JOBS,))
    except OSError as error:
        raise AliquotError(f"{path}: {error.strerror or error}") from None
    except sqlite3.Error as error:
        raise AliquotError(f"{path}: {error}") from None


def _trim_longest_history(database: sqlite3.Connection) -> None:
    """Make room at the cost of the user with the most jobs, so that nobody can push the others' out."""
    (count,) = database.execute("SELECT count(*) FROM jobs").fetchone()
    if count <= MOST_JOBS:
        return
    (user,) = database.execute(f"SELECT {_USER} FROM jobs GROUP BY 1 ORDER BY count(*) DESC").fetchone()
    oldest = f"SELECT id FROM jobs WHERE {_USER} IS ? ORDER BY id LIMIT ?"
    database.execute(f"DELETE FROM jobs WHERE id IN ({oldest})", (user, count - MOST_JOBS + _SPARE_ROWS))


def recall() -> list[JobUse]:
    """Return the jobs, oldest first. A damaged row is left out."""
    path = ledger_path() / _FILE
    if not path.exists():
        return []
    try:
        rows = read_rows(path, _SCHEMA, "SELECT job FROM jobs ORDER BY id", timeout_s=5)
    except (OSError, sqlite3.Error) as error:
        raise AliquotError(f"{path} can't be read: {error}. Upgrade Aliquot, or remove the file.") from None
    jobs = []
    for (text,) in rows:
        with suppress(msgspec.DecodeError, TypeError, RecursionError):
            jobs.append(msgspec.json.decode(text, type=JobUse))
    return jobs
