"""The work folder, which has a folder for each time that a task was run."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from aliquot.flow.workdir.folder import SHARED
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import AliquotError

WORK_VERSION = 1
WORK_NAME = "flow-work"
_TASK_FOLDER = re.compile(r"(?P<rest>[0-9a-f]{30})(?:\.(?P<attempt>\d+))?")


class WorkDir:
    """An attempt's folder is `ab/cdef…` for the hash `abcdef…`. Later attempts add `.2`, `.3` and so on."""

    def __init__(self, parent: Path) -> None:
        self.path = parent.absolute() / WORK_NAME
        self.runs = self.path / "runs"
        self.active = self.path / "active"
        self.code = self.path / "code"
        self.shared = self.path / SHARED
        self.checkpoints = self.path / "checkpoints"
        self._last_folder = ("", self.path)
        self._attempts: dict[str, dict[str, list[int]]] = {}  # by a hash's prefix, and then by the rest of it
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            version = json.loads((self.path / "format.json").read_bytes())["version"]
            if version > WORK_VERSION:
                raise AliquotError(f"{self.path} has format {version}, from a newer Aliquot. Upgrade this one.")

    def create(self) -> None:
        for folder in (self.runs, self.active, self.code, self.shared):
            folder.mkdir(parents=True, exist_ok=True)
        files = {".gitignore": "*\n", "format.json": json.dumps({"version": WORK_VERSION})}
        for name, text in files.items():
            if not (self.path / name).exists():
                write_atomically(self.path / name, text.encode())

    def folder(self, name: str) -> Path:
        """Return an attempt's folder. It is asked for several times in a row, and a Path is slow to make."""
        if name != self._last_folder[0]:
            self._last_folder = (name, self.path / name)
        return self._last_folder[1]

    def _attempt_numbers(self, key: str) -> list[int]:
        prefix, rest = key[:2], key[2:]
        if prefix not in self._attempts:
            self._attempts[prefix] = self._list_attempts(prefix)
        return self._attempts[prefix][rest]

    def _list_attempts(self, prefix: str) -> dict[str, list[int]]:
        numbers = defaultdict(list)
        with suppress(FileNotFoundError):
            for name in os.listdir(self.path / prefix):
                if match := _TASK_FOLDER.fullmatch(name):
                    numbers[match["rest"]].append(int(match["attempt"] or 1))
        return numbers

    def attempts(self, key: str) -> list[str]:
        """Return the names of the folders of the task with this hash, the newest first."""
        return [_folder_name(key, number) for number in sorted(self._attempt_numbers(key), reverse=True)]

    def new_attempt(self, key: str) -> str:
        """Make a folder and return its name. None is used twice: a job that was given up may yet write to its own."""
        numbers = self._attempt_numbers(key)
        while True:
            number = max(numbers, default=0) + 1
            numbers.append(number)
            name = _folder_name(key, number)
            with suppress(FileExistsError):
                os.makedirs(f"{self.path}/{name}")
                return name

    def task_folders(self) -> Iterator[str]:
        for prefix in sorted(self.path.glob("[0-9a-f][0-9a-f]")):
            for name in sorted(os.listdir(prefix)):
                if _TASK_FOLDER.fullmatch(name):
                    yield f"{prefix.name}/{name}"


def _folder_name(key: str, attempt: int) -> str:
    name = f"{key[:2]}/{key[2:]}"
    return f"{name}.{attempt}" if attempt > 1 else name
