"""The work folder, which has a folder for each time that a task was run."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from aliquot.support.atomic import write_atomically
from aliquot.support.errors import AliquotError

WORK_VERSION = 1
WORK_NAME = "flow-work"
_TASK_FOLDER = re.compile(r"([0-9a-f]{30})(?:\.(\d+))?")


class WorkDir:
    def __init__(self, parent: Path) -> None:
        self.path = parent.absolute() / WORK_NAME
        self.runs, self.active, self.code = (self.path / name for name in ("runs", "active", "code"))
        self._attempts: dict[str, dict[str, list[int]]] = {}
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            if (version := json.loads((self.path / "format.json").read_bytes())["version"]) > WORK_VERSION:
                raise AliquotError(f"{self.path} has format {version}, from a newer Aliquot. Upgrade this one.")

    def create(self) -> None:
        for folder in (self.runs, self.active, self.code):
            folder.mkdir(parents=True, exist_ok=True)
        for name, text in ((".gitignore", "*\n"), ("format.json", json.dumps({"version": WORK_VERSION}))):
            if not (self.path / name).exists():
                write_atomically(self.path / name, text.encode())

    def _numbers(self, key: str) -> list[int]:
        if key[:2] not in self._attempts:
            found = self._attempts[key[:2]] = defaultdict(list)
            with suppress(FileNotFoundError):
                for match in filter(None, map(_TASK_FOLDER.fullmatch, os.listdir(self.path / key[:2]))):
                    found[match[1]].append(int(match[2] or 1))
        return self._attempts[key[:2]][key[2:]]

    def attempts(self, key: str) -> list[str]:
        """The names of this task's folders, the newest first."""
        return [_name(key, number) for number in sorted(self._numbers(key), reverse=True)]

    def new_attempt(self, key: str) -> str:
        """Never an old folder: a job that was given up for lost may yet write there."""
        numbers = self._numbers(key)
        while True:
            numbers.append(max(numbers, default=0) + 1)
            with suppress(FileExistsError):
                os.makedirs(self.path / (name := _name(key, numbers[-1])))
                return name

    def task_folders(self) -> Iterator[str]:
        for prefix in sorted(self.path.glob("[0-9a-f][0-9a-f]")):
            yield from (f"{prefix.name}/{name}" for name in sorted(os.listdir(prefix)) if _TASK_FOLDER.fullmatch(name))


def _name(key: str, number: int) -> str:
    return f"{key[:2]}/{key[2:]}" + f".{number}" * (number > 1)
