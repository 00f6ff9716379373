"""Decides which of the paths that a task touched its result depends on, and what it saw there.

This runs after the task has ended, so each file's status in the log is compared with its status now.
"""

import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from aliquot.flow.cache.files import LARGE_BYTES, is_ours_in
from aliquot.flow.record import events, facts, ignored
from aliquot.flow.record.events import Event
from aliquot.flow.record.facts import Present
from aliquot.flow.record.launch import Launch, is_within
from aliquot.flow.record.touched import Touched

_READS = (events.READ, events.READ_SCRIPT)
_MOST_FILES = 50_000
_MOST_BYTES = 4 * 2**30
_RUNS = (events.RAN, events.UNSEEN)
# make, Julia, Stan and Numba look only at the time of such a file, and then use what they built from it before.
_SOURCE_FILE = re.compile(r"\.(c|cc|cpp|cu|cuh|h|hpp|f|f90|jl|pyx|rs|stan)$")


class Attempt(NamedTuple):
    launch: Launch
    folder: str
    work_folder: str
    follows: Callable[[str], bool]  # whether the attempt of that name counts through its hash and its seal
    began_ns: int  # by the clock that stamps files
    ours: list[str]  # more folders that don't count
    temporary: list[str]
    mounts: str  # the text of /proc/self/mountinfo, if it ran on another machine or in an image


class PathFacts:
    def __init__(self, attempt: Attempt, touched: Touched, present: Present) -> None:
        self._attempt = attempt
        self._launch = attempt.launch
        self._touched = touched
        self._present = present
        self.common: dict[str, str] = {}  # about code
        self.data: dict[str, str] = {}
        self.named: set[tuple[str, str]] = set()  # the kinds and subjects of facts that are about no path

    def collect(self) -> None:
        program_folders = {folder.rstrip("/") for folder in self._launch.search_paths["PATH"].split(":")}
        for path, seen in self._touched.seen.items():
            folder, _, name = path.rpartition("/")
            last = seen[-1]
            if last.letter == events.RAN and ".so" in name:
                self.named.add((facts.LIBRARY, name))
            if folder in program_folders and last.letter != events.MISSED_MODULE:
                self.named.add((facts.PROGRAM, name))
                if last.type == events.ABSENT:
                    continue
            if name == "entry_points.txt" and (packages := ignored.packages_folder(path)):
                self.named.add((facts.PLUGINS, self._launch.portable(packages)))
            elif self._launch.is_pythons(path):
                self.named.add((facts.PYTHON, ""))
            elif self.is_counted(path):
                self._add_path(path, seen)
        for path in self._touched.read_back:
            if self.is_counted(path) and not self._touched.is_temporary(path):
                self._add_as_left(path)

    def is_counted(self, path: str) -> bool:
        launch = self._launch
        if is_within(path, self._attempt.work_folder) and not self._is_a_strangers(path):
            return False
        if launch.is_systems(path) or launch.is_ours(path) or ignored.is_cache(path):
            return False
        if facts.is_untracked(facts.FILE, path, launch):
            return False
        return not any(is_within(path, folder) for folder in self._skipped_folders)

    def _is_a_strangers(self, path: str) -> bool:
        """Return whether a path in the work folder leads to a task that this one was given no handle to."""
        prefix, *below = path[len(self._attempt.work_folder) + 1 :].split("/")
        if not below:  # It is only passed through, unless it is listed or read.
            return any(event.letter in (events.LISTED, *_READS) for event in self._touched.seen.get(path, ()))
        return len(prefix) == 2 and not self._attempt.follows(f"{prefix}/{below[0]}")

    @cached_property
    def _skipped_folders(self) -> list[str]:
        """Return Aliquot's folders, with those such as deliverables/ that the task only came upon in a walk."""
        seen = self._touched.seen
        listed = {path for path in seen if any(event.letter == events.LISTED for event in seen[path])}
        come_upon = []
        for path in listed:
            folder, _, name = path.rpartition("/")
            if folder in listed and is_ours_in(folder, name, self._launch.root):
                come_upon.append(path)
        return self._attempt.ours + come_upon

    def _add_path(self, path: str, seen: Sequence[Event]) -> None:
        by_letter = {event.letter: event for event in seen}  # The last counts, as for a file that was waited for.
        if missed := by_letter.pop(events.MISSED_MODULE, None):
            self._add_observed(facts.MODULE, path, facts.ABSENT, missed)
        if path in self._attempt.temporary or not by_letter:
            return
        reads = [event for event in seen if event.letter in _READS and event.type == events.FILE]
        runs = [event for event in seen if event.letter in _RUNS and event.type == events.FILE]
        if reads:
            self._add_content(facts.FILE, path, reads + runs)
        elif events.IMPORTED in by_letter and by_letter[events.IMPORTED].type == events.FILE:
            kind = facts.FILE if ignored.packages_folder(path) else facts.SOURCE  # Parsing would take longer.
            self._add_content(kind, path, [event for event in seen if event.letter == events.IMPORTED])
        elif runs:
            self._add_content(facts.FILE, path, runs)
        elif events.LISTED in by_letter or events.WALKED in by_letter:
            self._add_folder(path, by_letter.get(events.WALKED) or by_letter[events.LISTED])
        elif not is_within(self._launch.root, path.rstrip("/")):  # The folders above the project are not its own.
            self._add_presence(path, seen)
        if events.FOLLOWED in by_letter and not is_within(self._launch.root, path.rstrip("/")):
            self._add_link(path)

    def _add_content(self, kind: str, path: str, seen: Sequence[Event]) -> None:
        first = seen[0]
        is_code = first.letter not in _READS or ignored.packages_folder(path) is not None
        group = self.common if is_code else self.data
        if not is_code and self._has_too_much_data:
            kind = facts.TIMES
        key = self._key(kind, path)
        try:
            status = os.stat(path)
            now = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            # A library's status is from after it was loaded, so it has to be older than the task.
            is_late = first.letter == events.RAN and first.ctime_ns > self._attempt.began_ns
            if all(event.status == now for event in seen) and not is_late:
                group[key] = self._present.content(kind, path, status)
                return
        except OSError:
            pass
        if not self._is_passing(path, first):
            group[key] = facts.REWRITTEN if path in self._touched.written else facts.UNSTEADY

    @cached_property
    def _has_too_much_data(self) -> bool:
        """Return whether the task read more than a login node should read again."""
        reads = {event.text: event for seen in self._touched.seen.values() for event in seen if event.letter in _READS}
        sizes = [event.size for event in reads.values() if event.size <= LARGE_BYTES and self.is_counted(event.text)]
        return len(sizes) > _MOST_FILES or sum(sizes) > _MOST_BYTES

    def _add_folder(self, path: str, event: Event) -> None:
        kind = facts.TREE if event.letter == events.WALKED else facts.LISTING
        if event.type == events.ABSENT:
            self._add_observed(facts.PRESENCE, path, facts.ABSENT, event)
        elif self._is_as_listed(path, event):
            self.data[self._key(kind, path)] = self._present.of_path(kind, path, self._launch, fresh=True)
        elif not self._is_passing(path, event):
            self.data[self._key(kind, path)] = facts.UNSTEADY

    def _is_as_listed(self, path: str, event: Event) -> bool:
        """Return whether a folder is unchanged, but for what the task itself wrote there."""
        try:
            return os.stat(path).st_ctime_ns == event.ctime_ns or path in self._folders_written_in
        except OSError:
            return False

    @cached_property
    def _folders_written_in(self) -> set[str]:
        return {os.path.dirname(path) for path in self._touched.written}

    def _add_presence(self, path: str, seen: Sequence[Event]) -> None:
        last = seen[-1]
        if path in self._touched.made and last.type == events.ABSENT:
            self._add_as_left(path)
        elif path in self._touched.written:
            return
        elif last.type == events.ABSENT:
            self._add_observed(facts.PRESENCE, path, facts.ABSENT, last)
        elif last.type == events.FILE and _SOURCE_FILE.search(path):
            self._add_content(facts.FILE, path, [last])
        else:
            self._add_observed(facts.PRESENCE, path, facts.presence(last.type == events.FOLDER, last.size), last)

    def _add_as_left(self, path: str) -> None:
        """Add a file that the task made and then read, or made since it didn't find it. It may use it next time."""
        if content := self._present.of_path(facts.FILE, path, self._launch, fresh=True):
            self.data.setdefault(self._key(facts.FILE, path), content)

    def _add_observed(self, kind: str, path: str, value: str, event: Event) -> None:
        """Add a fact whose value the log itself has."""
        may_be_passing = event.ctime_ns >= self._attempt.began_ns or self._attempt.mounts
        is_passing = may_be_passing and self._is_passing(path, event)
        if is_passing and self._present.of_path(kind, path, self._launch, fresh=True) != value:
            return
        is_code = kind == facts.MODULE or ignored.packages_folder(path) is not None
        (self.common if is_code else self.data)[self._key(kind, path)] = value

    def _add_link(self, path: str) -> None:
        if path in self._touched.written or not os.path.lexists(path):
            return
        target = self._present.of_path(facts.LINK, path, self._launch)
        if target and os.path.islink(path) and os.lstat(path).st_ctime_ns > self._attempt.began_ns:
            target = facts.UNSTEADY
        self.data[self._key(facts.LINK, path)] = target

    def _is_passing(self, path: str, event: Event) -> bool:
        """Return whether this was a temporary file of the task's, or is one that only its node or image has."""
        if event.ctime_ns >= self._attempt.began_ns and not os.path.lexists(path):
            return True
        if not self._attempt.mounts:
            return False
        return self._is_on_root(path) or not os.path.exists(os.path.dirname(path))

    def _is_on_root(self, path: str) -> bool:
        """Return whether the path is on the node's own disk or in the image, unless the work folder is there too."""

        def is_mounted(inner: str) -> bool:
            return any(is_within(os.path.realpath(inner), point) for point in self._mount_points)

        return is_mounted(self._attempt.work_folder) and not is_mounted(path)

    @cached_property
    def _mount_points(self) -> set[str]:
        points = set()
        for line in self._attempt.mounts.splitlines():
            escaped = "".join(line.split(" ")[4:5])
            points.add(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), escaped))
        return points - {"/", ""}

    def _key(self, kind: str, path: str) -> str:
        return f"{kind} {self._launch.portable(path)}"
