"""What a task left in its folder, and whether that is a result."""

import glob
import hashlib
import io
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aliquot.flow.cache.values import RESULT, dump_result
from aliquot.flow.tasks import Task

# The files in a task's folder.
WRAPPER = ".command.run"  # what an executor starts
SCRIPT = ".command.sh"  # the task itself, which the wrapper runs
STDOUT = ".command.out"
STDERR = ".command.err"
LOG = ".command.log"  # what the wrapper printed
TRACE = ".command.trace"  # where and when it ran, and what it used
GPU_USE = ".command.gpu"  # written by `aliquot run`
EXIT = ".exitcode"  # written last
INPUTS = ".inputs"  # a Python task's function and arguments
INPUT_TIMES = ".inputs.times"  # a digest of the input files' times when it was submitted
CODE = ".code"  # a link to the user's modules as the run read them
RETURNED = ".returned"  # the paths in a Python task's result
SEAL = ".done"  # the outputs' sizes, noted when the result was first accepted

_FOLDER_SIZE = -1  # what a seal holds for a folder
_TAIL_BYTES = 8192
_HINTS = {137: " (killed, as for too much memory)", 143: " (told to stop, as at a time limit)"}


class Verdict(NamedTuple):
    """Whether a folder holds a result. It does if there is no problem."""

    problem: str = ""
    token: str = ""  # It differs each time that the task is run, and is part of the hashes of those that follow.
    simulated: bool = False
    files_missing: bool = False


def read_text(folder: Path, name: str) -> str:
    """Read a small file that a job wrote, or return "". Python's file objects would cost more than it does."""
    try:
        descriptor = os.open(f"{folder}/{name}", os.O_RDONLY)
    except OSError:
        return ""
    try:
        chunks = []
        while chunk := os.read(descriptor, 2**16):
            chunks.append(chunk)
        return b"".join(chunks).decode(errors="backslashreplace")
    finally:
        os.close(descriptor)


def write_bytes(folder: Path, name: str, data: bytes, flags: int = os.O_TRUNC) -> None:
    descriptor = os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT | flags, 0o666)
    try:
        rest = memoryview(data)
        while rest:
            written = os.write(descriptor, rest)
            rest = rest[written:]
    except OSError as error:
        raise OSError(error.errno, error.strerror, f"{folder}/{name}") from None
    finally:
        os.close(descriptor)


def exit_status(folder: Path) -> int | None:
    """Return the task's exit status, or None until that has been written whole."""
    match = re.fullmatch(r"(\d{1,3})\n", read_text(folder, EXIT))
    return int(match[1]) if match else None


def log_tail(folder: Path, name: str, lines: int = 15) -> list[str]:
    with suppress(OSError), open(folder / name, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _TAIL_BYTES))
        text = file.read().decode(errors="backslashreplace")
        return text.strip("\n").splitlines()[-lines:]
    return []


def matching(folder: Path | str, pattern: str) -> list[str]:
    """Return the names in the folder that match an output's pattern, in which only * and ? are special."""
    if "*" not in pattern and "?" not in pattern:
        return [pattern] if os.path.exists(f"{folder}/{pattern}") else []
    return sorted(glob.glob(pattern.replace("[", "[[]"), root_dir=folder, recursive=True))


def judge(folder: Path, task: Task, inputs_held: Callable[[], bool]) -> Verdict:
    """Decide whether the folder holds a result.

    The first time, the folder is sealed with its outputs' sizes. After that they must still have those.
    """
    status = exit_status(folder)
    if status is None:
        return Verdict("it never finished")
    if status != 0:
        return Verdict(f"exit status {status}{_HINTS.get(status, '')}")
    trace = read_text(folder, TRACE)
    token = hashlib.sha256(trace.encode()).hexdigest()[:16]
    sizes = _sealed_sizes(folder, token)
    if sizes is None:
        if not inputs_held():
            return Verdict("an input changed while it ran")
        if problem := _seal(folder, task, token):
            return Verdict(problem, files_missing=True)
    else:
        for name, size in sizes.items():
            if _size(os.path.join(folder, name)) != size:
                return Verdict(f"its output {name} is missing or has changed")
    return Verdict(token=token, simulated="\nsimulated " in trace)


def _sealed_sizes(folder: Path, token: str) -> dict[str, int] | None:
    """Return None if there is no seal, or if the task has been run again by hand since it was sealed."""
    with suppress(ValueError, KeyError, TypeError):
        seal = json.loads(read_text(folder, SEAL))
        if seal["token"] == token:
            sizes: dict[str, int] = seal["sizes"]
            return sizes
    return None


def _seal(folder: Path, task: Task, token: str) -> str:
    """Write the seal, and a script's result. Return what is missing, or "" if nothing is."""
    names = []
    for pattern in task.outputs:
        found = matching(folder, pattern)
        if not found:
            return f"it did not write its output {pattern}"
        names += found
    if task.kind == "python":
        try:
            names += json.loads(read_text(folder, RETURNED))
        except ValueError:
            return "it left no result"
    elif task.outputs:
        _write_result(folder, outputs_value(task, names))
    else:
        _write_result(folder, Path(STDOUT))
        names.append(STDOUT)
    sizes = dict(_sizes(folder, [RESULT, *names]))
    for name, size in sizes.items():
        if size is None:
            return f"its output {name} is missing"
    write_bytes(folder, SEAL, json.dumps({"token": token, "sizes": sizes}).encode())
    return ""


def _write_result(folder: Path, value: Path | list[Path]) -> None:
    buffer = io.BytesIO()
    dump_result(value, buffer, str)
    write_bytes(folder, RESULT, buffer.getvalue())


def outputs_value(task: Task, names: Sequence[str]) -> Path | list[Path]:
    """Return the result that stands for a task's output files."""
    return Path(names[0]) if task.one_output else [Path(name) for name in dict.fromkeys(names)]


def _size(path: str) -> int | None:
    try:
        return _FOLDER_SIZE if os.path.isdir(path) else os.stat(path).st_size
    except OSError:
        return None


def _sizes(folder: Path, names: Sequence[str]) -> Iterator[tuple[str, int | None]]:
    """Yield the size of each name, and of all that is in those that are the task's own folders."""
    for name in names:
        size = _size(os.path.join(folder, name))
        yield name, size
        if size != _FOLDER_SIZE or os.path.isabs(name) or os.path.islink(folder / name):
            continue
        entries = os.listdir(folder / name)
        if name == ".":  # The hidden files there are ours.
            entries = [entry for entry in entries if not entry.startswith(".")]
        yield from _sizes(folder, [f"{name}/{entry}" for entry in entries if os.path.exists(folder / name / entry)])
