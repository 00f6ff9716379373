"""The folder of environments. An entry, `KIND/NAME`, appears whole or not at all, and never changes.

Locks save work and keep `clean` away. That an entry is whole rests on a rename alone, since some shared filesystems
lock only within a node.
"""

import fcntl
import json
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from aliquot.flow.environments.content import digest
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import AliquotError

VERSION = 1
KINDS = ("python", "kernels", "julia")
MARKER = "aliquot.json"

held: dict[Path, int] = {}  # the entries that this process uses, and the descriptors that say so


def beside(entry: Path, suffix: str) -> Path:
    return entry.with_name(f"{entry.name}.{suffix}")


@contextmanager
def explained(root: Path) -> Iterator[None]:
    """Turn an OSError into advice about the store."""
    try:
        yield
    except OSError as error:
        advice = "Check its permissions and the free space. aliquot env clean frees some, and ALIQUOT_STORE moves it."
        raise AliquotError(f"{error.filename or root}: {error.strerror or error}. {advice}") from None


def hold(entry: Path) -> None:
    """Keep `clean` from the entry until this process ends. The lock file's time says when it was last asked for."""
    path = beside(entry, "lock")
    with suppress(OSError):  # The store may be read-only, or have no locks.
        entry.parent.mkdir(parents=True, exist_ok=True)
        while entry not in held:
            held[entry] = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
            fcntl.flock(held[entry], fcntl.LOCK_SH)
            if not path.exists() or not os.path.samestat(os.fstat(held[entry]), path.stat()):  # just cleaned
                os.close(held.pop(entry))
        os.utime(path)


def is_ready(entry: Path) -> bool:
    """Return whether the entry is complete, and hold it either way."""
    hold(entry)
    return (entry / MARKER).exists()


def ensure(entry: Path, fill: Callable[[Path], None], *, movable: bool = True) -> bool:
    """Make the entry unless it is ready. Return whether this call made it."""
    return not is_ready(entry) and make(entry, fill, movable=movable)


def make(entry: Path, fill: Callable[[Path], None], *, movable: bool = True) -> bool:
    """Have `fill` fill a draft, and put that in place. Return False if another process made the entry first.

    What is not `movable` stays where it was filled, behind a link.
    """
    hold(entry)
    with turn(entry):
        if is_ready(entry):
            return False
        for leftover in (entry, *entry.parent.glob(f"{entry.name}.at-*")):
            remove(leftover)
        draft = beside(entry, f"at-{os.urandom(4).hex()}")
        try:
            draft.mkdir()
            (draft / MARKER).write_text(json.dumps({"version": VERSION}))
            fill(draft)
            if not (draft / MARKER).exists():
                raise AliquotError(f"{draft} was removed while it was being made. Try again.")
            _make_read_only(draft)
            try:
                if movable:
                    draft.rename(entry)
                else:
                    entry.symlink_to(draft.name)
            except OSError:
                if not is_ready(entry):
                    raise
        finally:
            if entry.resolve() != draft.resolve():
                remove(draft)
    return True


@contextmanager
def turn(entry: Path) -> Iterator[None]:
    """Wait until no other process is making the entry, and keep others waiting meanwhile."""
    make_folder(entry.parent)
    with beside(entry, "making").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"aliquot: waiting for another process, which is preparing {entry}.", file=sys.stderr, flush=True)
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError:  # no locks here
            pass
        yield


def make_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("*\n")


def _make_read_only(root: Path) -> None:
    for folder, _, files in os.walk(root):
        for path in (folder, *(os.path.join(folder, name) for name in files)):
            mode = os.lstat(path).st_mode
            if not stat.S_ISLNK(mode):
                os.chmod(path, mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))


def remove(path: Path) -> None:
    """Remove an entry or a draft. It is renamed first, so that nobody finds a part of it."""
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        entry_name = path.name.partition(".")[0]
        doomed = path.rename(path.with_name(f"{entry_name}.at-{os.urandom(4).hex()}"))
        for folder, _, _ in os.walk(doomed):
            with suppress(OSError):
                os.chmod(folder, 0o700)
        shutil.rmtree(doomed, ignore_errors=True)


def _record_path(root: Path, kind: str, project: Path) -> Path:
    return root / "projects" / f"{kind}-{digest(project)}.json"


def read_record(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError):
        record = json.loads(path.read_bytes())
        if isinstance(record, dict) and record.get("version") == VERSION:
            return record
    return {}


def recall(root: Path, kind: str, project: Path) -> dict[str, Any]:
    """Return what `remember` last recorded for the project and kind, or {}."""
    return read_record(_record_path(root, kind, project))


def remember(root: Path, kind: str, project: Path, name: str | None, **more: object) -> None:
    """Record that `name` is now the project's entry of this kind, which keeps `clean` from removing it."""
    record = {"version": VERSION, "project": str(project), "kind": kind, "name": name, **more}
    path = _record_path(root, kind, project)
    before = read_record(path)
    if record == before or not (before or name) or not os.access(root, os.W_OK):
        return
    with suppress(OSError):  # Jobs in the queue may still want the one before.
        os.utime(root / kind / f"{before.get('name')}.lock")
    make_folder(path.parent)
    write_atomically(path, json.dumps(record).encode())
