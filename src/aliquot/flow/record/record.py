"""Turns the log of a task that has ended into a record of the facts that its result depends on."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from aliquot.flow.record import events, facts, ignored
from aliquot.flow.record.events import Event
from aliquot.flow.record.facts import Present
from aliquot.flow.record.footprint import CodeUse, finds_any_name
from aliquot.flow.record.launch import Launch, is_within
from aliquot.flow.record.paths import Attempt, PathFacts
from aliquot.flow.record.shell_text import variables_named
from aliquot.flow.record.touched import Touched

_LONGEST_SCRIPT_BYTES = 2**18  # What a shell or awk reads beyond this is taken for data.
_ACTIVATION_FOLDER = "/etc/conda/activate.d/"
_ABOUT_PATHS = {
    events.READ,
    events.READ_SCRIPT,
    events.IMPORTED,
    events.RAN,
    events.UNSEEN,
    events.LOOKED,
    events.LISTED,
    events.WALKED,
    events.FOLLOWED,
    events.WROTE,
    events.CHANGED,
    events.MADE_FOLDER,
    events.MADE_PRIVATE,
    events.LINKED,
    events.MISSED_MODULE,
}
# Code that one statement loads is there for all the others.
_LASTING = {events.IMPORTED, events.RAN, events.MISSED_MODULE, events.SOUGHT_MODULE, events.SOUGHT_LIBRARY}


class Record(Struct, omit_defaults=True):
    launch: str  # its name among the shared files
    facts: dict[str, str] = {}  # each one's value, by its kind, a space and its subject
    code: CodeUse | None = None


class Digest(NamedTuple):
    """What a log says."""

    records: list[Record]  # The first is alike for the tasks of a sweep, and any second has this one's data.
    written: set[str]  # outside its own folder
    made: set[str]
    unseen: list[str]  # the programs whose reads could not be seen
    has_data: bool  # whether it read or listed anything but code


class Digester:
    """Reads one attempt's events. `counted_statements` gives the numbers of those top-level statements that count."""

    def __init__(
        self,
        attempt: Attempt,
        log: Sequence[Event],
        present: Present,
        counted_statements: Callable[[Launch, CodeUse], set[str]],
    ) -> None:
        self._attempt = attempt
        self._launch = attempt.launch
        self._log = log
        self._present = present
        self._counted_statements = counted_statements
        self._touched = Touched(attempt.folder, attempt.temporary)
        self._named: set[tuple[str, str]] = set()  # the kinds and subjects of the facts that are about no path
        self._scripts: set[str] = set()
        self._unseen: list[str] = []

    def digest(self, launch_name: str) -> Digest:
        for event in self._log:
            if not event.statement or event.letter in _LASTING or event.statement in self._counted:
                self._add(event)
        path_facts = PathFacts(self._attempt, self._touched, self._present)
        path_facts.collect()
        self._named |= path_facts.named
        for path in self._scripts:
            if path_facts.is_counted(path) or self._is_written_script(path):
                self._add_script_file(path)
        for text in self._launch.scripts:
            self._add_script(text)
        for name in ignored.ALWAYS_READ:
            self._add_variable(name)

        common = path_facts.common
        for kind, subject in self._named:
            common[f"{kind} {subject}"] = self._present.value(kind, subject, self._launch)
        records = [Record(launch_name, dict(sorted(common.items())), self._code_use)]
        if path_facts.data:
            records.append(Record(launch_name, dict(sorted(path_facts.data.items()))))
        has_data = any(not key.startswith(facts.PRESENCE) for key in path_facts.data)
        return Digest(records, self._touched.written, self._touched.made, self._unseen, has_data)

    @cached_property
    def _code_use(self) -> CodeUse | None:
        loaded = sorted({event.text for event in self._log if event.letter == events.LOADED})
        if not loaded:
            return None
        by_name = {event.text for event in self._log if event.letter == events.LOADED_BY_NAME}
        from_disk = {event.text for event in self._log if event.letter == events.IMPORTED}
        if any(map(self._finds_any_name, from_disk)):
            by_name = set(loaded)
        entered = {event.text.partition(" ") for event in self._log if event.letter == events.ENTERED}
        entries = sorted((module, name) for module, _, name in entered)
        return CodeUse(tuple(loaded), tuple(sorted(by_name.intersection(loaded))), tuple(entries))

    def _finds_any_name(self, path: str) -> bool:
        """Return whether this is a module of the user's, outside the snapshot, that can look into those inside."""
        launch = self._launch
        if ignored.packages_folder(path) or launch.is_pythons(path) or launch.is_ours(path) or launch.is_systems(path):
            return False
        with suppress(OSError):
            return finds_any_name(Path(path).read_text("latin-1"))
        return False

    @cached_property
    def _counted(self) -> set[str]:
        return self._counted_statements(self._launch, self._code_use) if self._code_use else set()

    def _add(self, event: Event) -> None:
        if event.letter in _ABOUT_PATHS:
            self._touched.add(event)
        if event.letter == events.READ_SCRIPT:
            self._scripts.add(self._touched.resolved(event.text))
        elif event.letter == events.VARIABLE:
            self._add_variable(event.text)
        elif event.letter == events.COMMAND:
            self._add_script(event.text)
        elif event.letter == events.SOUGHT_MODULE and event.text != "aliquot":
            self._named.add((facts.IMPORT, event.text))
        elif event.letter == events.SOUGHT_LIBRARY:
            self._named.add((facts.LIBRARY, event.text))
        elif event.letter == events.UNSEEN and not self._launch.is_systems(event.text):
            self._unseen.append(event.text)
            self._add_variable("*")

    def _add_variable(self, name: str) -> None:
        if "*" in name:
            self._named.add((facts.VARIABLES, name))
        elif ignored.variable_counts(name):
            self._named.add((facts.VARIABLE, name))

    def _add_script(self, text: str) -> None:
        for name in variables_named(text, self._launch.variables):
            self._add_variable(name)

    def _is_written_script(self, path: str) -> bool:
        """Return whether a task wrote this file, and not the run. The launch has the user's part of those."""
        if is_within(path, self._attempt.work_folder):
            return not self._launch.is_ours(path) and not os.path.basename(path).startswith(".command.")
        return self._touched.is_own(path) or path in self._touched.made

    def _add_script_file(self, path: str) -> None:
        try:
            with open(path, "rb") as file:
                data = file.read(_LONGEST_SCRIPT_BYTES)
        except OSError:
            self._add_variable("*")  # It is gone, and may have named any.
            return
        if b"\0" in data:
            return
        if len(data) == _LONGEST_SCRIPT_BYTES and (data.startswith(b"#!") or path.endswith("sh")):
            self._add_variable("*")
        if _ACTIVATION_FOLDER in path:  # Conda's compilers use eval there, only to save and set their own flags.
            names = variables_named(data.decode("latin-1"), inherited=()) - {"*"}
        else:
            names = variables_named(data.decode("latin-1"), self._launch.variables)
        for name in names:
            self._add_variable(name)
