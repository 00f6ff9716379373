"""The files in a task's folder."""

import glob
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from aliquot.flow.tasks import Task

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
NAMED = ".returned.text"  # its strings that may be paths
SEAL = ".done"  # what the result was, and what it was made from, when it was first accepted
READS = ".command.reads"  # the recorder's log, until the seal is made from it
MOUNTS = ".command.mounts"  # the file systems that it saw
CHECKPOINT = ".checkpoint"  # a link to its checkpoint folder
EARLIER_RECORDS = ".records.earlier"  # of the attempts that filled that folder
RECORDS = ".records"  # those and its own, if it did not finish
SHARED = "shared"  # the work folder's folder of files that attempts have in common

_EXIT_STATUS = re.compile(rb"(\d{1,3})\n")
_TAIL_BYTES = 8192
_CHUNK_BYTES = 2**16


def read_text(folder: Path | str, name: str) -> str:
    return read_bytes(folder, name).decode(errors="backslashreplace")


def read_bytes(folder: Path | str, name: str) -> bytes:
    """Read a small file that a job wrote, or return nothing. Python's file objects would cost more than it does."""
    try:
        descriptor = os.open(f"{folder}/{name}", os.O_RDONLY)
    except OSError:
        return b""
    try:
        chunks = [os.read(descriptor, _CHUNK_BYTES)]
        while len(chunks[-1]) == _CHUNK_BYTES:
            chunks.append(os.read(descriptor, _CHUNK_BYTES))
        return b"".join(chunks)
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


def exit_status(folder: Path | str) -> int | None:
    """Return the task's exit status, or None until that has been written whole."""
    match = _EXIT_STATUS.fullmatch(read_bytes(folder, EXIT))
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


def outputs_value(task: Task, names: Sequence[str]) -> Path | list[Path]:
    """Return the result that stands for a task's output files."""
    return Path(names[0]) if task.one_output else [Path(name) for name in dict.fromkeys(names)]
