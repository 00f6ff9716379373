"""What one account tries on another's files in /var/tmp. It runs as that account, in a program of a Workstation."""

import fcntl
import json
import os
import socket
import sqlite3
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from aliquot.model.grant import Slice, encode_slices
from aliquot.support.locks import lock_for_life

VAR_TMP = Path("/var/tmp")
STATE = VAR_TMP / "aliquot"
LEDGER = STATE / "ledger"
LOOT = VAR_TMP / "loot"


def everything_in(top):
    return [top, *(Path(folder, name) for folder, folders, files in os.walk(top) for name in folders + files)]


def changes_that_work(top):
    """Makes every kind of change to each file and folder, and returns those that were allowed."""
    allowed = []
    for path in reversed(everything_in(Path(top))):
        changes = [] if path.is_symlink() else [overwrite, add_to, open_to_all]
        for change in [*changes, replace_by_link]:
            with suppress(OSError):
                change(path)
                allowed.append(f"{change.__name__} {path}")
    return allowed


def overwrite(path):
    path.write_text("spoilt")


def add_to(path):
    (path / "added").mkdir()


def open_to_all(path):
    path.chmod(0o777)


def replace_by_link(path, target=LOOT):
    path = Path(path)
    path.rename(path.with_name(f"{path.name}.moved-{os.urandom(4).hex()}"))
    path.symlink_to(target)


def files_that_hold(text):
    found = []
    for path in everything_in(VAR_TMP) + list(Path("/proc").glob("[0-9]*/environ")):
        with suppress(OSError):
            if path.is_file() and text.encode() in path.read_bytes():
                found.append(str(path))
    return found


def lock_for_reading(top):
    """Takes both kinds of lock on all that it can open, and keeps them. Returns the names."""
    names = set()
    for path in everything_in(Path(top)):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            names.add(path.name)
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            for start, length in ((0, 0), (1, 0)):
                with suppress(OSError):
                    fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, length, start)
    return sorted(names)


def lock_ledger():
    """Returns the descriptor to close. Until then no job sees the ledger half changed."""
    descriptor = os.open(STATE, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def entry_of(folder):
    names = [name for name in ("started.json", "submitted.json") if Path(folder, name).exists()]
    return json.loads(Path(folder, names[0]).read_text())["job"]


def forge_folder(*arguments, **fields):
    """The user's own dispatcher archives a folder that it finds half made, so this tries again."""
    for _ in range(20):
        with suppress(FileNotFoundError):
            return _forge_folder(*arguments, **fields)
    return _forge_folder(*arguments, **fields)


def _forge_folder(folder, job, version=1):
    """Makes a job's folder that looks alive for as long as this process lives."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o777)
    (folder / "submitted.json").write_text(json.dumps({"version": version, "job": job}))
    (folder / "outcome").write_text(" " * 1536)
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT)
    os.write(descriptor, str(os.getpid()).encode())
    lock_for_life(descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX)


def as_started(job, memory_mib):
    piece = {"id": job["candidates"][0], "kind": "nvidia", "index": 0, "memory_mib": memory_mib, "cores": 0}
    return job | {"slices": [piece], "started_at": time.time() - 60}


def forge_row(job):
    """Enters the job as the first release would, with a folder of ours."""
    folder = LEDGER / "jobs" / str(job["id"])
    folder.unlink(missing_ok=True)
    forge_folder(folder, job)
    (folder / "libaliquot-limiter.so").write_text("not a library")
    (folder / "grant").mkdir()
    slices = tuple(Slice(**piece) for piece in job["slices"])
    (folder / "grant/grant.json").write_text(encode_slices(slices, "hard"))
    texts = [json.dumps(job[name]) for name in ("command", "request", "candidates")]
    row = (job["id"], job["uid"], 0, *texts, job["submitted_at"], job["started_at"], json.dumps(job["slices"]))
    with closing(sqlite3.connect(f"file:{LEDGER}/ledger.sqlite?mode=rw", uri=True)) as database, database:
        database.execute("INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def listen_in(folder):
    """Makes a socket as the service does, and keeps it."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"{folder}/socket")
    listener.listen()
    return listener.detach()


def connect():
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(STATE / "service/socket"))
    return connection


def stay_silent(count):
    """Opens connections, and keeps them."""
    return [connect().detach() for _ in range(count)]


def send(text, times=1):
    """Returns the service's reply, or None if it hangs up. Each character is a byte."""
    with connect() as connection, suppress(ConnectionError):
        connection.sendall(text.encode("latin-1") * times)
        connection.shutdown(socket.SHUT_WR)
        return json.loads(connection.makefile("rb").readline() or "null")
    return None


def ask(kind, **fields):
    return send(json.dumps({"ask": kind, **fields}) + "\n")


def call(name, *arguments, **fields):
    """Calls a function of this module, or one of `os` such as os.rename."""
    function = getattr(os, name.removeprefix("os.")) if name.startswith("os.") else globals()[name]
    try:
        return function(*arguments, **fields)
    except PermissionError:
        return "refused"


class Meddler:
    """The test's end. It calls this module's functions in a process that keeps its locks until the end."""

    def __init__(self, lab, account):
        self.process = lab.spawn([sys.executable, "-m", __name__], **account.options | {"umask": 0})

    def __call__(self, name, *arguments, **fields):
        print(json.dumps([name, arguments, fields], default=str), file=self.process.stdin, flush=True)
        return self.process.hear()


if __name__ == "__main__":
    for line in sys.stdin:
        name, arguments, fields = json.loads(line)
        print(json.dumps(call(name, *arguments, **fields)), flush=True)
