"""Sorts a task's events by the paths that they name, and drops those about what is the task's own."""

import os
from collections import defaultdict

from aliquot.flow.record import events
from aliquot.flow.record.events import Event
from aliquot.flow.record.launch import is_within

_MOST_LINKS = 40  # in a row, as Linux has it
_WRITES = (events.WROTE, events.CHANGED, events.MADE_FOLDER, events.MADE_PRIVATE)


class Touched:
    """What a task did to files outside its own folder."""

    def __init__(self, own_folder: str, temporary_folders: list[str]) -> None:
        self._temporary_folders = temporary_folders
        self.seen: dict[str, list[Event]] = defaultdict(list)  # by path, until the task made that path anew
        self.written: set[str] = set()
        self.made: set[str] = set()  # the written files that kept nothing of an earlier one
        self.read_back: set[str] = set()  # those of them that it then read
        self._made_folders = {own_folder}
        self._links: dict[str, str] = {}  # that the task made

    def add(self, event: Event) -> None:
        if event.letter == events.LINKED:
            both = os.fsencode(event.text)
            link = _normal(os.fsdecode(both[: event.size]))
            self._links[link] = os.path.join(os.path.dirname(link), os.fsdecode(both[event.size :]))
            return
        path = self.resolved(event.text)
        if self.is_own(path):
            return
        if path in self.made and event.letter not in _WRITES:
            if event.letter in (events.READ, events.READ_SCRIPT, events.IMPORTED, events.RAN):
                self.read_back.add(path)
            return
        if event.letter not in _WRITES:
            self.seen[path].append(event)
            return
        self.written.add(path)
        if event.letter == events.WROTE:
            self.made.add(path)
        elif event.letter == events.MADE_PRIVATE and event.type == events.ABSENT and self.is_temporary(path):
            self._made_folders.add(path)

    def resolved(self, path: str) -> str:
        """Follow the task's own links, which may be gone by now."""
        path = _normal(path)
        for _ in range(_MOST_LINKS if self._links else 0):
            link = next((above for above in _with_parents(path) if above in self._links), None)
            if link is None:
                break
            path = _normal(self._links[link] + path[len(link) :])
        return path

    def is_temporary(self, path: str) -> bool:
        return os.path.dirname(path) in self._temporary_folders

    def is_own(self, path: str) -> bool:
        if len(self._made_folders) < 4:  # which is quicker than going through its parents
            return any(is_within(path, folder) for folder in self._made_folders)
        return not self._made_folders.isdisjoint(_with_parents(path))


def _normal(path: str) -> str:
    if "/.." in path:  # It goes up from where a link leads, and not from the link.
        above, dots, below = f"{path}/".rpartition("/../")
        if dots:
            return os.path.normpath(f"{os.path.realpath(above + dots)}/{below}".replace("//", "/"))
    if "/." in path or "//" in path or path.endswith("/"):
        return "/" + os.path.normpath(path).lstrip("/")
    return path


def _with_parents(path: str) -> list[str]:
    paths = []
    while path:
        paths.append(path)
        path = path.rpartition("/")[0]
    return paths
