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

import msgspec

from aliquot.flow.cache.values import RESULT, dump_result
from aliquot.flow.tasks import Task
from aliquot.model.use import JobUse, Use

WRAPPER, SCRIPT, STDOUT, STDERR, LOG = (f".command.{suffix}" for suffix in ("run", "sh", "out", "err", "log"))
TRACE, EXIT, INPUTS, CODE, RETURNED, SEAL = ".command.trace", ".exitcode", ".inputs", ".code", ".returned", ".done"
INPUT_TIMES, GPU_USE = ".inputs.times", ".command.gpu"
_HINTS = {137: " (killed, as for too much memory)", 143: " (told to stop, as at a time limit)"}


class Trace(NamedTuple):
    host: str = ""
    pid: int | None = None
    began: float | None = None
    ended: float | None = None
    cpu_s: float | None = None
    peak_bytes: int | None = None
    simulated: bool = False
    gpu_job: str | None = None  # its id in the machine's ledger


class Verdict(NamedTuple):
    problem: str = ""
    token: str = ""  # It differs each time that the task is run, and is part of the hashes of those that follow.
    simulated: bool = False
    files_missing: bool = False


def read_text(folder: Path, name: str) -> str:
    """Without Python's file objects, which cost more than such small files do."""
    try:
        descriptor = os.open(f"{folder}/{name}", os.O_RDONLY)
    except OSError:
        return ""
    try:
        return b"".join(iter(lambda: os.read(descriptor, 2**16), b"")).decode(errors="replace")
    finally:
        os.close(descriptor)


def write_bytes(folder: Path, name: str, data: bytes, how: int = os.O_TRUNC) -> None:
    descriptor = os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT | how, 0o666)
    try:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    except OSError as error:
        raise OSError(error.errno, error.strerror, f"{folder}/{name}") from None
    finally:
        os.close(descriptor)


def exit_status(folder: Path) -> int | None:
    """None until it has been written whole."""
    match = re.fullmatch(r"(\d{1,3})\n", read_text(folder, EXIT))
    return int(match[1]) if match else None


def read_trace(folder: Path) -> Trace:
    text = read_text(folder, TRACE)
    facts = dict(re.findall(r"(?m)^([a-z_]+) (.+)\n", text))
    numbers = {
        key: float(value.replace(",", ".")) for key, value in facts.items() if re.fullmatch(r"\d+([.,]\d+)?", value)
    }
    times = re.findall(r"(\d+)m(\d+[.,]\d+)s", text)  # from Bash's `times`
    pid, peak_kib = (int(numbers[key]) if key in numbers else None for key in ("pid", "peak_kib"))
    cpu_s = sum(60 * int(minutes) + float(seconds.replace(",", ".")) for minutes, seconds in times) if times else None
    return Trace(
        facts.get("host", ""),
        pid,
        numbers.get("began"),
        numbers.get("ended"),
        cpu_s,
        peak_kib and 1024 * peak_kib,
        "simulated" in facts,
        facts.get("gpu_job"),
    )


def read_gpu_use(folder: Path) -> Use | None:
    """Of a task that ran under `aliquot run`. With several GPUs, the most of each figure and the least idle time."""
    try:
        uses = list(msgspec.json.decode(read_text(folder, GPU_USE), type=JobUse).devices.values())
    except msgspec.DecodeError:
        return None
    columns = {name: [getattr(use, name) for use in uses] for name in Use.__struct_fields__}
    least = ("idle_s", "memory_known_s", "compute_known_s")
    merged = {
        name: (min if name in least else max)(each) for name, each in columns.items() if each and None not in each
    }
    return Use(**merged) if uses else None


def log_tail(folder: Path, name: str, lines: int = 15) -> list[str]:
    with suppress(OSError), open(folder / name, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 8192))
        return file.read().decode(errors="replace").strip("\n").splitlines()[-lines:]
    return []


def matching(folder: Path | str, pattern: str) -> list[str]:
    """Only * and ? are special."""
    if "*" not in pattern and "?" not in pattern:
        return [pattern] * os.path.exists(f"{folder}/{pattern}")
    return sorted(glob.glob(pattern.replace("[", "[[]"), root_dir=folder, recursive=True))


def judge(folder: Path, task: Task, inputs_held: Callable[[], bool]) -> Verdict:
    """The first time, it notes the outputs' sizes. After that they must still have them."""
    if (status := exit_status(folder)) != 0:
        return Verdict("it never finished" if status is None else f"exit status {status}{_HINTS.get(status, '')}")
    trace = read_text(folder, TRACE)
    token, sizes = hashlib.sha256(trace.encode()).hexdigest()[:16], None
    with suppress(ValueError, KeyError, TypeError):
        sizes = seal["sizes"] if (seal := json.loads(read_text(folder, SEAL)))["token"] == token else None
    if sizes is None:
        if not inputs_held():
            return Verdict("an input changed while it ran")
        if problem := _seal(folder, task, token):
            return Verdict(problem, files_missing=True)
    elif changed := next((name for name, size in sizes.items() if _size(os.path.join(folder, name)) != size), None):
        return Verdict(f"its output {changed} is missing or has changed")
    return Verdict("", token, "\nsimulated " in trace)


def _seal(folder: Path, task: Task, token: str) -> str:
    outputs = {pattern: matching(folder, pattern) for pattern in task.outputs}
    if missing := [pattern for pattern, found in outputs.items() if not found]:
        return f"it did not write its output {missing[0]}"
    names = [name for found in outputs.values() for name in found]
    if task.kind == "python":
        try:
            names += json.loads(read_text(folder, RETURNED))
        except ValueError:
            return "it left no result"
    else:
        dump_result(outputs_value(task, names) if task.outputs else Path(STDOUT), result := io.BytesIO(), str)
        write_bytes(folder, RESULT, result.getvalue())
        if not task.outputs:
            names.append(STDOUT)
    sizes = dict(_sizes(folder, [RESULT, *names]))
    if gone := [name for name, size in sizes.items() if size is None]:
        return f"its output {gone[0]} is missing"
    write_bytes(folder, SEAL, json.dumps({"token": token, "sizes": sizes}).encode())
    return ""


def outputs_value(task: Task, names: Sequence[str]) -> Path | list[Path]:
    return Path(names[0]) if task.one_output else [Path(name) for name in dict.fromkeys(names)]


def _size(path: str) -> int | None:
    try:
        return -1 if os.path.isdir(path) else os.stat(path).st_size
    except OSError:
        return None


def _sizes(folder: Path, names: Sequence[str]) -> Iterator[tuple[str, int | None]]:
    for name in names:
        yield name, (size := _size(os.path.join(folder, name)))
        if size == -1 and not os.path.isabs(name) and not os.path.islink(folder / name):
            inside = [entry for entry in os.listdir(folder / name) if not (name == "." and entry.startswith("."))]
            yield from _sizes(folder, [f"{name}/{entry}" for entry in inside if os.path.exists(folder / name / entry)])
