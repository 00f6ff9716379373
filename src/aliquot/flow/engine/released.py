"""Results of the first release, which recorded nothing. They are found and checked by the rules that it had."""

import json
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from aliquot.flow.cache.values import RESULT
from aliquot.flow.tasks import Task
from aliquot.flow.workdir.folder import SEAL, read_bytes, write_bytes
from aliquot.flow.workdir.runs import all_runs
from aliquot.flow.workdir.seal import MissingOutputError, complete_result
from aliquot.flow.workdir.work import WorkDir

NOTICE = (
    "Some results are from an earlier Aliquot, which did not record what tasks read. They are reused while their "
    "code, arguments and packages are the same. --force makes them again."
)
TABLES_NOTICE = "Its combine_csvs dropped rows that start with #, and spaces. --force combine_csvs joins them again."
_FOLDER_SIZE = -1


def was_used_by_release(work_dir: WorkDir) -> bool:
    infos = (run.info() for run in all_runs(work_dir))
    return any(info and not info.recorded for info in infos)


def problem_with(folder: Path, task: Task, token: str, inputs_held: Callable[[], bool]) -> str:
    """Return why an attempt that ended well holds no result, or "". Raise MissingOutputError as it is first sealed."""
    sizes = _sealed_sizes(folder, token)
    if sizes is None:
        if not inputs_held():
            return "an input changed while it ran"
        sizes = _sizes(folder, [RESULT, *complete_result(folder, task)])
        write_bytes(folder, SEAL, json.dumps({"token": token, "sizes": sizes}).encode())
    for name, size in sizes.items():
        if _size(folder / name) != size:
            return f"its output {name} is missing or has changed"
    result = read_bytes(folder, RESULT)
    return "" if result.startswith(pickle.PROTO) and result.endswith(pickle.STOP) else "its stored result is damaged"


def rewritten_output(folder: Path) -> str | None:
    """Return the name of an output that has been written since it was sealed, if there is one."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        sealed_ns = (folder / SEAL).stat().st_mtime_ns
        sizes: dict[str, int] = json.loads(read_bytes(folder, SEAL))["sizes"]
        for name, size in sizes.items():
            if size != _FOLDER_SIZE and (folder / name).stat().st_mtime_ns > sealed_ns:
                return name
    return None


def _sealed_sizes(folder: Path, token: str) -> dict[str, int] | None:
    """Return None if there is no seal, or if the task has been run again by hand since it was sealed."""
    with suppress(ValueError, KeyError, TypeError):
        seal = json.loads(read_bytes(folder, SEAL))
        if seal["token"] == token:
            sizes: dict[str, int] = seal["sizes"]
            return sizes
    return None


def _size(path: Path) -> int | None:
    try:
        return _FOLDER_SIZE if path.is_dir() else path.stat().st_size
    except OSError:
        return None


def _sizes(folder: Path, names: list[str]) -> dict[str, int]:
    """Return the size of each name, and of all that is in those that are the task's own folders."""
    sizes = {}
    for name in names:
        size = _size(folder / name)
        if size is None:
            raise MissingOutputError(f"its output {name} is missing")
        sizes[name] = size
        if size != _FOLDER_SIZE or os.path.isabs(name) or os.path.islink(folder / name):
            continue
        entries = os.listdir(folder / name)
        if name == ".":  # The hidden files there are ours.
            entries = [entry for entry in entries if not entry.startswith(".")]
        sizes |= _sizes(folder, [f"{name}/{entry}" for entry in entries if (folder / name / entry).exists()])
    return sizes
