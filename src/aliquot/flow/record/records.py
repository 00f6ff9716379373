"""A work folder's records: makes them from logs, and checks them against the present."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from aliquot.flow.cache.files import Files
from aliquot.flow.cache.shared import Shared, decode, encode
from aliquot.flow.cache.sources import Module, Sources, read_snapshot
from aliquot.flow.record import events, ignored
from aliquot.flow.record.changes import Change, changed_code, changed_conditions, changed_facts, unsteady_files
from aliquot.flow.record.facts import Present
from aliquot.flow.record.footprint import CodeUse, Version
from aliquot.flow.record.imports import statement_number
from aliquot.flow.record.launch import RECORD_VERSION, Launch
from aliquot.flow.record.paths import Attempt
from aliquot.flow.record.record import Digester, Record

NO_RECORD = Change("what it read could not be recorded", is_doubt=True)
_OWN_NAMES = (".command.", ".inputs", ".code", ".result", ".returned", ".exitcode")
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, msgspec.MsgspecError)


class Recorded(NamedTuple):
    names: list[str]  # of the attempt's records among the shared files. With none, it is never reused.
    written: set[str] = set()
    unseen: Sequence[str] = ()
    unsteady: Sequence[Change] = ()
    made: set[str] = set()  # those of `written` that it made anew


class Records:
    def __init__(self, work_folder: Path, shared: Shared, files: Files, sources: Sources) -> None:
        self._work_folder = work_folder
        self._shared = shared
        self._sources = sources
        self._present = Present(files)
        self._now = Version(sources.own)
        self._changes: dict[tuple[str, Launch], list[Change]] = {}
        self._alike: dict[int, Recorded] = {}  # by a hash of the log
        self.launch_named = cache(self._read_launch)
        self._snapshot = cache(self._read_snapshot)
        self._version = cache(self._read_version)
        self._counted_statements = cache(self._find_counted_statements)

    def forget(self) -> None:
        """Look again at the files, since the workflow or a task may have written some."""
        self._present.forget()
        self._changes.clear()

    def save_launch(self, launch: Launch) -> str:
        return self._shared.save(encode(launch))

    def _read_launch(self, name: str) -> Launch:
        launch = decode(self._shared.read(name), Launch)
        if launch.version != RECORD_VERSION:
            raise ValueError(launch.version)
        return launch

    def _read_snapshot(self, name: str) -> dict[str, Module]:
        return read_snapshot(self._work_folder / "code" / name)

    def _read_version(self, name: str) -> Version:
        snapshot = self._snapshot(name)
        return Version(lambda module: snapshot.get(module) or self._sources.own(module))

    def _find_counted_statements(self, launch: Launch, use: CodeUse) -> set[str]:
        numbers = {module: number for number, module in enumerate(self._snapshot(launch.code))}
        lines = self._version(launch.code).footprint(use).lines
        return {statement_number(numbers[module], line) for module, line in lines if module in numbers}

    def make(
        self, folder: Path, log: str, script: str, mounts: str, is_elsewhere: bool, follows: Callable[[str], bool]
    ) -> Recorded:
        """Record an attempt that has ended. `mounts` is the mountinfo that it saw, perhaps on another machine."""
        lines = events.read_log(f"{folder}/{log}")
        began = events.parse_events(line for line in lines if line.startswith(events.BEGAN))
        if not began or not any(line.endswith(script) for line in lines):  # as in a container
            return Recorded([])
        # Most tasks of a sweep load the same code, and read nothing else outside their own folders.
        outside = [line for line in lines if not _is_about_own_folder(line, str(folder))]
        likeness = hash((began[0].text, mounts, is_elsewhere, *outside))
        if likeness in self._alike:
            return self._alike[likeness]
        found = events.parse_events(outside)
        if len(found) != len(outside):
            return Recorded([])
        try:
            launch = self.launch_named(began[0].text)
            temporary = [event.text.rstrip("/") for event in found if event.letter == events.TEMPORARY]
            attempt = Attempt(
                launch=launch,
                folder=str(folder),
                work_folder=str(self._work_folder),
                follows=follows,
                began_ns=began[0].ctime_ns,
                ours=[event.text.rstrip("/") for event in found if event.letter == events.OURS],
                temporary=[*temporary, *ignored.SHARED_TEMPORARY_FOLDERS],
                mounts=mounts if is_elsewhere or launch.in_image else "",
            )
            digest = Digester(attempt, found, self._present, self._counted_statements).digest(began[0].text)
        except _UNREADABLE:
            return Recorded([])
        names = [self._shared.save(encode(record)) for record in digest.records]
        unsteady = [change for record in digest.records for change in unsteady_files(record.facts, launch)]
        recorded = Recorded(names, digest.written, digest.unseen, unsteady, digest.made)
        if not digest.written and not unsteady and not digest.has_data:
            self._alike[likeness] = recorded
        return recorded

    def changes(self, names: Sequence[str], now: Launch) -> list[Change]:
        """Return what has changed since these records were made."""
        if not names:
            return [NO_RECORD]
        for name in names:
            if (name, now) not in self._changes:
                try:
                    self._changes[name, now] = list(self._compare(name, now))
                except _UNREADABLE:
                    self._changes[name, now] = [Change("its record can't be read", is_doubt=True)]
        return list(dict.fromkeys(chain.from_iterable(self._changes[name, now] for name in names)))

    def changed_launch(self, name: str, now: Launch) -> list[Change]:
        """Return how a job that has no record yet was started under other conditions."""
        try:
            return list(changed_conditions(self.launch_named(name), now))
        except _UNREADABLE:
            return [NO_RECORD]

    def _compare(self, name: str, now: Launch) -> Iterator[Change]:
        record = decode(self._shared.read(name), Record)
        then = self.launch_named(record.launch)
        yield from changed_conditions(then, now)
        if record.code:
            yield from changed_code(record.code, self._version(then.code), self._now)
        yield from changed_facts(record.facts, then, now, self._present)


def _is_about_own_folder(line: str, folder: str) -> bool:
    """Return whether an event can't matter, and would differ from one task to the next."""
    if line.startswith(events.BEGAN):
        return True
    _, is_there, name = line.partition(f" {folder}")
    if is_there and not name:
        return True
    name = name.removeprefix("/")
    if not is_there or ".." in name or line.startswith((events.LINKED, events.COMMAND)):
        return False
    # Anything that it reads there may be a link, or a script that names variables.
    return name.startswith(_OWN_NAMES) or (line.startswith(events.WROTE) and "/" not in name)
