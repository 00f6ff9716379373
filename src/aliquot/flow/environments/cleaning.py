"""What is in a store, who uses it, and removing the rest."""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from aliquot.flow.environments import store

_OUR_NAME = re.compile(r"(?P<entry>[0-9a-f]{32})(\.(lock|making|at-[0-9a-f]{8}))?")
_DAY_S = 24 * 60 * 60


class Entry(NamedTuple):
    kind: str
    path: str
    size_bytes: int
    ready: bool
    projects: list[str]
    running: bool
    idle_days: float


def survey(root: Path) -> Iterator[Entry]:
    for path in _paths(root):
        with ExitStack() as stack:
            running = not _lock_exclusively(path, stack)
        yield _describe(path, running)


def clean(root: Path, keep_days: float, dry_run: bool) -> Iterator[Entry]:
    """Remove the entries that nothing needs, and yield each."""
    for found in survey(root):
        if not _unwanted(found, keep_days):
            continue
        path = Path(found.path)
        with ExitStack() as stack:
            # Someone may have come for it while it was measured.
            running = not _lock_exclusively(path, stack)
            now = found._replace(running=running, projects=_projects(path))
            if not _unwanted(now, keep_days):
                continue
            if not dry_run:
                for part in (path, *path.parent.glob(f"{path.name}.at-*")):
                    store.remove(part)
                for suffix in ("making", "lock"):
                    store.beside(path, suffix).unlink(missing_ok=True)
        if found.size_bytes:
            yield found


def _unwanted(entry: Entry, keep_days: float) -> bool:
    if entry.running:
        return False
    if not entry.ready:  # Whoever was making it has died.
        return True
    return not entry.projects and entry.idle_days >= keep_days


def _paths(root: Path) -> list[Path]:
    """Return the entries' paths. Only our own names count, since the user's folder may hold other things."""
    entries = set()
    for kind in store.KINDS:
        for path in (root / kind).glob("*"):
            if match := _OUR_NAME.fullmatch(path.name):
                entries.add(path.with_name(match["entry"]))
    return sorted(entries)


def _lock_exclusively(path: Path, stack: ExitStack) -> bool:
    """Lock the entry until `stack` closes. Return False if anything holds it, or there is no telling."""
    try:
        # NFS gives an exclusive lock only to a writer.
        lock = stack.enter_context(store.beside(path, "lock").open("a"))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _projects(path: Path) -> list[str]:
    """Return the projects whose current entry this is."""
    root = path.parents[1]
    kind = path.parent.name
    projects = []
    for record_path in (root / "projects").glob(f"{kind}-*.json"):
        record = store.read_record(record_path)
        if record.get("name") == path.name and _may_exist(record["project"]):
            projects.append(record["project"])
    return sorted(projects)


def _may_exist(project: str) -> bool:
    try:
        os.stat(project)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)  # Another user's may be closed to us.
    return True


def _describe(path: Path, running: bool) -> Entry:
    size_bytes = 0
    for part in (path, *path.parent.glob(f"{path.name}.at-*")):
        if part.is_symlink():  # It points at another part.
            continue
        for folder, _, files in os.walk(part):
            with suppress(OSError):
                size_bytes += sum(os.lstat(os.path.join(folder, name)).st_size for name in files)
    idle_s = 0.0
    with suppress(OSError):
        idle_s = max(0, time.time() - store.beside(path, "lock").stat().st_mtime)
    return Entry(
        kind=path.parent.name,
        path=str(path),
        size_bytes=size_bytes,
        ready=(path / store.MARKER).exists(),
        projects=_projects(path),
        running=running,
        idle_days=idle_s / _DAY_S,
    )
