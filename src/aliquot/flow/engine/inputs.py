"""The files and folders that calls are given as a Path. A folder is walked once, however many calls take it."""

import os
from collections.abc import Collection
from pathlib import Path

from aliquot.flow.cache.files import Files
from aliquot.flow.graph import TaskCall
from aliquot.flow.record.launch import is_within
from aliquot.flow.workdir.folder import INPUT_TIMES, read_text
from aliquot.flow.workdir.work import WorkDir


class Inputs:
    def __init__(self, work_dir: WorkDir, files: Files, read_on_import: Collection[str]) -> None:
        self._work_dir = work_dir
        self._files = files
        # One may change after its walk. No stale result comes of that, since a task's record has what it really read.
        self._folders: dict[Path, str] = {}
        self._read_on_import = {path: files.digest(path) for path in map(Path, read_on_import) if path.is_file()}

    def digest(self, path: Path) -> str:
        if path in self._folders:
            return self._folders[path]
        digest = self._files.digest(path)
        if path.is_dir():
            self._folders[path] = digest
        return digest

    def note_written(self, paths: Collection[str]) -> None:
        """Walk again the folders that a task has written in, when a call next takes them."""
        for folder in list(self._folders):
            if any(self._files.is_part_of(path, str(folder)) for path in paths):
                del self._folders[folder]

    def _watched(self, call: TaskCall) -> dict[Path, str]:
        """Return the files that must not change while the call runs, with their digests."""
        watched = {path: digest for path, digest in call.inputs.items() if call.is_released or not path.is_dir()}
        if call.task.kind == "python":  # It imports its modules again, and so reads again what they read.
            watched |= self._read_on_import
        return watched

    def times(self, call: TaskCall) -> str | None:
        """Return what a later driver needs to tell whether the call's files have held, if it has any."""
        watched = self._watched(call)
        return self._files.times(watched) if watched else None

    def files_held(self, call: TaskCall) -> bool:
        """Return whether the call's input files stayed as its hash says while it ran."""
        watched = self._watched(call)
        if watched and not call.submitted:  # This driver wasn't watching, so only their times can tell.
            return read_text(self._work_dir.folder(call.folder), INPUT_TIMES) == self._files.times(watched)
        return all(path.exists() and self._files.digest(path) == digest for path, digest in watched.items())

    def were_rewritten(self, call: TaskCall) -> bool:
        """Return whether a call that has been looked up would now be given other content under the same names."""
        return any(not path.exists() or self.digest(path) != digest for path, digest in call.inputs.items())

    def folders_held(self, call: TaskCall) -> bool:
        """Walk the call's input folders again, and return whether they are as its hash says."""
        for path, digest in call.inputs.items():
            if path.is_dir() and self._files.digest(path) != digest:
                self._folders.pop(path, None)
                return False
        return True

    def has_in_a_folder(self, call: TaskCall, path: str) -> bool:
        return any(is_within(path, str(folder)) and os.path.isdir(folder) for folder in call.inputs)
