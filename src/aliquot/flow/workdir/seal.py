"""The seal of a finished attempt, which says what its result was, so that one that has changed since is not reused."""

import hashlib
import io
import json
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import MsgspecError, Struct

from aliquot.flow.cache.files import Files, sha256_of
from aliquot.flow.cache.shared import decode, encode
from aliquot.flow.cache.values import RESULT, digest_of, dump_result
from aliquot.flow.tasks import Task
from aliquot.flow.workdir.folder import (
    EXIT,
    NAMED,
    READS,
    RETURNED,
    SEAL,
    STDOUT,
    matching,
    outputs_value,
    read_bytes,
    read_text,
    write_bytes,
)

SEAL_VERSION = 2
_SMALL_BYTES = 2**16  # Reading this much costs no more than asking whether it has changed.
_LARGEST_LEFTOVER_BYTES = 2**20  # to be read. A larger one counts by its size and time.
_FOLDER = "folder"


class MissingOutputError(Exception):
    pass


class Call(Struct, omit_defaults=True):
    """The parts of a call's hash, by which a later run can say which of them has changed."""

    arguments: dict[str, str] = {}
    inputs: dict[str, str] = {}
    follows: list[str] = []  # tokens


class Seal(Struct, omit_defaults=True):
    version: int
    token: str
    records: list[str]
    call: Call
    outputs: dict[str, str]  # each file's state
    leftovers: dict[str, str] = {}  # Another task may read these too, but they can be removed.


def token_of(trace: bytes) -> str:
    """Return what tells one time that a task was run from any other. It is part of the hashes of those that follow."""
    return hashlib.sha256(trace).hexdigest()[:16]


def read_seal(folder: Path | str) -> Seal | None:
    with suppress(ValueError, MsgspecError):
        seal = decode(read_bytes(folder, SEAL).partition(b"\n")[0], Seal)
        if seal.version == SEAL_VERSION:
            return seal
    return None


def write_seal(folder: Path, seal: Seal) -> None:
    """Write the seal in place of the recorder's log, since making and removing files is slow on shared disks.

    A process that outlives its task may yet append to that, after the seal's one line.
    """
    line = encode(seal) + b"\n"
    write_bytes(folder, READS, line, flags=0)  # ext4 flushes a file that is emptied and then written.
    os.truncate(f"{folder}/{READS}", len(line))
    os.rename(f"{folder}/{READS}", f"{folder}/{SEAL}")


def complete_result(folder: Path, task: Task) -> list[str]:
    """Return the names of an attempt's outputs. For a script, write the result that stands for them."""
    names = []
    for pattern in task.outputs:
        found = matching(folder, pattern)
        if not found:
            raise MissingOutputError(f"it did not write its output {pattern}")
        names += found
    if task.kind == "python":
        try:
            returned: list[str] = json.loads(read_text(folder, RETURNED))
        except ValueError:
            raise MissingOutputError("it left no result") from None
        return names + returned
    write_bytes(folder, RESULT, _pickled_outputs(task, tuple(names)))
    return names or [STDOUT]


def named_outputs(folder: Path, written: Collection[str]) -> list[str]:
    """Return the files that a Python task wrote, and that its result names in plain strings."""
    try:
        maybe_paths: list[str] = json.loads(read_text(folder, NAMED))
    except ValueError:
        return []
    inside = [path.removeprefix(f"{folder}/") for path in maybe_paths if path.startswith(f"{folder}/")]
    outside = [path for path in maybe_paths if path in written]
    return [name for name in inside + outside if name and os.path.exists(os.path.join(folder, name))]


@lru_cache(maxsize=16)  # The calls of a sweep mostly have the same names.
def _pickled_outputs(task: Task, names: tuple[str, ...]) -> bytes:
    buffer = io.BytesIO()
    dump_result(outputs_value(task, names) if names else Path(STDOUT), buffer, str)
    return buffer.getvalue()


class Outputs:
    """Describes and checks the files in one attempt's folder."""

    def __init__(self, folder: Path | str, files: Files) -> None:
        self._folder = str(folder)
        self._files = files

    def states(self, names: Collection[str]) -> dict[str, str]:
        """Return the state of each of these, and of all that is in those that are the task's own folders."""
        states = {}
        for name in self._with_contents([RESULT, *names]):
            try:
                states[name] = self._state(name)
            except OSError:
                raise MissingOutputError(f"its output {name} is missing") from None
        return states

    def leftovers(self, outputs: Collection[str]) -> dict[str, str]:
        states = {}
        for entry in os.scandir(self._folder):
            if entry.name.startswith(".") or entry.name in outputs or not entry.is_file(follow_symlinks=False):
                continue
            with suppress(OSError):
                status = entry.stat()
                is_large = status.st_size > _LARGEST_LEFTOVER_BYTES
                states[entry.name] = f"{_times(status)} unread" if is_large else self._state(entry.name)
        return states

    def written_after_the_end(self, names: Collection[str]) -> str | None:
        """Return the name of an output that is younger than the exit status, if there is one."""
        ended_ns = os.stat(self._path(EXIT)).st_ctime_ns
        for name in names:
            if name != "." and not os.path.isabs(name) and os.lstat(self._path(name)).st_ctime_ns > ended_ns:
                return name
        return None

    def changed(self, seal: Seal, *, adding_allowed: bool = False) -> str | None:
        """Return the name of a file that is not as it was sealed, if there is one."""
        for name, state in seal.outputs.items():
            if adding_allowed and state.startswith(_FOLDER):
                continue
            if not self._holds(name, state):
                return name
        for name, state in seal.leftovers.items():
            if not self._holds(name, state) and os.path.lexists(self._path(name)):
                return name
        return None

    def accept_additions(self, seal: Seal) -> None:
        for name, state in seal.outputs.items():
            if state.startswith(_FOLDER):
                seal.outputs[name] = self._state(name)

    def _path(self, name: str) -> str:
        return name if name.startswith("/") else f"{self._folder}/{name}"

    def _holds(self, name: str, state: str) -> bool:
        try:
            if " " not in state:
                return sha256_of(self._path(name))[:32] == state
            if state.startswith(_FOLDER):
                return self._state(name) == state
            status = os.stat(self._path(name))
            size, mtime_ns, ctime_ns, digest = state.split(" ", 3)
            if digest == "unread":
                return (size, mtime_ns) == (str(status.st_size), str(status.st_mtime_ns))
            return _times(status) == f"{size} {mtime_ns} {ctime_ns}" or self._state(name).split(" ", 3)[3:] == [digest]
        except OSError:
            return False

    def _state(self, name: str) -> str:
        path = self._path(name)
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return f"{_FOLDER} {digest_of(self._entries(name))[:32]}"
        if not stat.S_ISREG(status.st_mode):
            return f"{_FOLDER} of nothing"
        if status.st_size <= _SMALL_BYTES:
            return sha256_of(path)[:32]
        return f"{_times(status)} {self._files.content(path, status)}"

    def _entries(self, name: str) -> list[str]:
        """Return what is in one of the task's own folders."""
        path = self._path(name)
        if os.path.isabs(name) or os.path.islink(path) or not os.path.isdir(path):
            return []
        entries = self._files.names_in(path)
        if name == ".":  # The hidden files there are ours.
            entries = [entry for entry in entries if not entry.startswith(".")]
        return [entry for entry in entries if os.path.exists(f"{path}/{entry}")]

    def _with_contents(self, names: Collection[str]) -> Iterator[str]:
        for name in names:
            yield name
            yield from self._with_contents([f"{name}/{entry}" for entry in self._entries(name)])


def _times(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
