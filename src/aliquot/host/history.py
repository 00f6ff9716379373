"""What this machine's latest jobs used, in one SQLite file beside the ledger."""

import os
import re
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import msgspec

from aliquot.host.database import Schema, read_rows, writing
from aliquot.host.state import ledger_dir, ledger_path
from aliquot.model.use import USE_VERSION, JobUse
from aliquot.support.errors import AliquotError

MOST_JOBS = 10_000
MOST_NAME_CHARACTERS = 200

_FILE = "history.sqlite"
_SCHEMA = Schema(USE_VERSION, "CREATE TABLE jobs (id INTEGER PRIMARY KEY, job TEXT NOT NULL)")
_INTERPRETER = re.compile(r"python[\d.]*|julia|bash|sh|Rscript|torchrun|deepspeed|accelerate|uv|env|aliquot")
_SCRIPT = re.compile(r".+\.(py|jl|sh|R|ipynb)")


def name_of(command: Sequence[str]) -> str:
    """The program and its script. Other arguments differ between runs, and may be secret."""
    words = [os.path.basename(os.fsencode(word).decode(errors="replace")) for word in command]
    script: list[str] = []
    if _INTERPRETER.fullmatch(words[0]):
        for before, word in pairwise(words):
            if before == "-c":
                break
            if before == "-m" or _SCRIPT.fullmatch(word):
                script = ["-m", word] if before == "-m" else [word]
                break
    return " ".join([words[0], *script])[:MOST_NAME_CHARACTERS]


def remember(job: JobUse) -> None:
    path = ledger_dir() / _FILE
    try:
        with writing(path, _SCHEMA, timeout_s=5) as database:
            added = database.execute("INSERT INTO jobs (job) VALUES (?)", (msgspec.json.encode(job).decode(),))
            database.execute("DELETE FROM jobs WHERE id <= ?", ((added.lastrowid or 0) - MOST_JOBS,))
    except (OSError, sqlite3.Error) as error:
        raise AliquotError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def recall() -> list[JobUse]:
    """Oldest first. A damaged row costs only itself."""
    if not (path := ledger_path() / _FILE).exists():
        return []
    try:
        rows = read_rows(path, _SCHEMA, "SELECT job FROM jobs ORDER BY id", timeout_s=5)
    except sqlite3.Error as error:
        raise AliquotError(f"{path} can't be read: {error}. Upgrade Aliquot, or remove the file.") from None
    jobs = []
    for (text,) in rows:
        with suppress(msgspec.DecodeError, TypeError, RecursionError):
            jobs.append(msgspec.json.decode(text, type=JobUse))
    return jobs
