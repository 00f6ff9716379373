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
    try:
        yield
    except OSError as error:
        advice = "Check its permissions and the free space. aliquot env clean frees some, and ALIQUOT_STORE moves it."
        raise AliquotError(f"{error.filename or root}: {error.strerror or error}. {advice}") from None


def hold(entry: Path) -> None:
    """Until this process ends. The lock file's time says when the entry was last asked for."""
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
    hold(entry)
    return (entry / MARKER).exists()


def make(entry: Path, fill: Callable[[Path], None], *, movable: bool = True) -> bool:
    """False if someone else made it first. What is not `movable` stays where it was filled, behind a link."""
    hold(entry)
    with turn(entry):
        if is_ready(entry):
            return False
        for left in (entry, *entry.parent.glob(f"{entry.name}.at-*")):
            remove(left)
        draft = beside(entry, f"at-{os.urandom(4).hex()}")
        try:
            draft.mkdir()
            (draft / MARKER).write_text(json.dumps({"version": VERSION}))
            fill(draft)
            if not (draft / MARKER).exists():
                raise AliquotError(f"{draft} was removed while it was being made. Try again.")
            _freeze(draft)
            try:
                draft.rename(entry) if movable else entry.symlink_to(draft.name)
            except OSError:
                if not is_ready(entry):
                    raise
        finally:
            if entry.resolve() != draft.resolve():
                remove(draft)
    return True


@contextmanager
def turn(entry: Path) -> Iterator[None]:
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


def _freeze(root: Path) -> None:
    for folder, _, files in os.walk(root):
        for path in (folder, *(os.path.join(folder, name) for name in files)):
            if not stat.S_ISLNK(mode := os.lstat(path).st_mode):
                os.chmod(path, mode & ~0o222)


def remove(path: Path) -> None:
    """It loses its name first, so that nobody finds a part of it."""
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        doomed = path.rename(path.with_name(f"{path.name.partition('.')[0]}.at-{os.urandom(4).hex()}"))
        for folder, _, _ in os.walk(doomed):
            with suppress(OSError):
                os.chmod(folder, 0o700)
        shutil.rmtree(doomed, ignore_errors=True)


def _record_path(root: Path, kind: str, project: Path) -> Path:
    return root / "projects" / f"{kind}-{digest(project)}.json"


def read_record(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError):
        if isinstance(record := json.loads(path.read_bytes()), dict) and record.get("version") == VERSION:
            return record
    return {}


def recall(root: Path, kind: str, project: Path) -> dict[str, Any]:
    return read_record(_record_path(root, kind, project))


def remember(root: Path, kind: str, project: Path, name: str | None, **more: object) -> None:
    """That this is the project's entry of its kind now."""
    record = {"version": VERSION, "project": str(project), "kind": kind, "name": name, **more}
    before, path = recall(root, kind, project), _record_path(root, kind, project)
    if record == before or not (before or name) or not os.access(root, os.W_OK):
        return
    with suppress(OSError):  # Jobs in the queue may still want the one before.
        os.utime(root / kind / f"{before.get('name')}.lock")
    make_folder(path.parent)
    write_atomically(path, json.dumps(record).encode())
