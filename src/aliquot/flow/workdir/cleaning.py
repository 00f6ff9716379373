"""What `aliquot flow clean` removes."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from aliquot.flow.workdir.folder import CHECKPOINT, CODE, EARLIER_RECORDS, EXIT, INPUTS, RECORDS, SEAL, WRAPPER
from aliquot.flow.workdir.runs import ActiveJobs, Run, all_runs
from aliquot.flow.workdir.work import WorkDir

_SHARED_NAME = re.compile(rb"[0-9a-f]{32}(?:\.json|\.py|-[\w.-]+\.so)?")


def stale_paths(work_dir: WorkDir, everything: bool) -> Iterator[Path]:
    """Yield the task folders, and the files that they shared, that can be removed. What is in flight always stays."""
    kept_folders: set[str] = set()
    if not everything:
        for run in _runs_to_keep(work_dir):
            kept_folders.update(record.folder for record in run.tasks())
    kept_folders.update(ActiveJobs(work_dir).all())
    named: set[str] = set()
    for name in work_dir.task_folders():
        if name in kept_folders:
            named |= _named_by_attempt(work_dir.path / name)
        else:
            yield work_dir.path / name
    pending = set(named)
    while pending:  # A record names its launch, and that its code.
        new = _names_in(work_dir.shared / pending.pop()) - named
        named |= new
        pending |= new
    for folder in (work_dir.code, work_dir.shared, work_dir.checkpoints):
        for path in sorted(folder.glob("[0-9a-f]*")):
            if path.name not in named:
                yield path


def _named_by_attempt(folder: Path) -> set[str]:
    """Return all that may be the name of something that an attempt shares with others."""
    names = set()
    for name in (WRAPPER, INPUTS, SEAL, RECORDS, EARLIER_RECORDS):
        names |= _names_in(folder / name)
    for link in (CODE, CHECKPOINT):
        with suppress(OSError):
            names.add((folder / link).readlink().name)
    return names


def _names_in(path: Path) -> set[str]:
    with suppress(OSError):
        return {name.decode() for name in _SHARED_NAME.findall(path.read_bytes())}
    return set()


def _runs_to_keep(work_dir: WorkDir) -> set[Run]:
    """Return the last run and the last success of each workflow and parameters. With no success, its first run."""
    last: dict[object, Run] = {}
    last_success: dict[object, Run] = {}
    for run in all_runs(work_dir):
        if info := run.info():
            launch = (info.file, info.workflow, tuple(info.parameters.items()), info.dry_run)
            last[launch] = run
            if info.outcome == "succeeded" or launch not in last_success:
                last_success[launch] = run
    return {*last.values(), *last_success.values()}


def size_bytes(path: Path) -> int:
    if not path.is_dir():
        return path.lstat().st_size
    total = 0
    for folder, _, names in os.walk(path):
        total += sum(os.lstat(os.path.join(folder, name)).st_size for name in names)
    return total


def remove(path: Path) -> None:
    """Remove a file or a task's folder. The exit status goes first, so that a half-removed folder is no result."""
    if path.is_dir():
        (path / EXIT).unlink(missing_ok=True)
        for folder, _, _ in os.walk(path):
            with suppress(OSError):
                os.chmod(folder, 0o700)
        shutil.rmtree(path)
    else:
        path.unlink()
