"""What can be done to a work folder from outside a run."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from shlex import join

from aliquot.flow.engine.dispatch import Dispatcher
from aliquot.flow.environments import Elsewhere
from aliquot.flow.executors import Ended, Job
from aliquot.flow.output.console import Console
from aliquot.flow.settings.profiles import Profile, Site, load_profile
from aliquot.flow.workdir import scripts
from aliquot.flow.workdir.folder import CODE, EXIT, LOG, SCRIPT, STDERR, WRAPPER, exit_status, log_tail
from aliquot.flow.workdir.runs import ActiveJobs, Run, all_runs, last_run, sole_use
from aliquot.flow.workdir.work import WorkDir
from aliquot.support.errors import AliquotError

_ANSWER_S = 120


def cancel(work_dir: WorkDir, say: Callable[[str], None]) -> tuple[int | None, int]:
    """End all that is in flight. Return the number of the run that was going on, and how many jobs had no driver."""
    cancelled_run = None
    last = last_run(work_dir)
    if last and last.is_alive():
        _cancel_run(last)
        cancelled_run = last.number
    if not ActiveJobs(work_dir).all():
        return cancelled_run, 0
    with sole_use(work_dir, waiting=None), closing(Dispatcher(work_dir, Site(), say)) as dispatcher:
        orphans = dispatcher.adopt_all()
        dispatcher.cancel()
    return cancelled_run, len(orphans)


def _cancel_run(run: Run) -> None:
    run.ask_to_cancel()
    deadline = time.monotonic() + _ANSWER_S
    while run.is_alive():
        if time.monotonic() > deadline:
            raise AliquotError(
                f"run {run.number} has been asked to cancel, and has not answered. Is its process stopped?"
            )
        time.sleep(0.2)


def stale_paths(work_dir: WorkDir, everything: bool) -> Iterator[Path]:
    """Yield the task folders and saved code that can be removed. What is in flight always stays."""
    kept_folders: set[str] = set()
    if not everything:
        for run in _runs_to_keep(work_dir):
            kept_folders.update(record.folder for record in run.tasks())
    kept_folders.update(ActiveJobs(work_dir).all())
    kept_code = set()
    for name in work_dir.task_folders():
        if name not in kept_folders:
            yield work_dir.path / name
        else:
            with suppress(OSError):
                kept_code.add((work_dir.path / name / CODE).readlink().name)
    for path in sorted(work_dir.code.glob("*.json")):
        if path.name not in kept_code:
            yield path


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


def elsewhere_for(profile_name: str | Profile, start: Path) -> Elsewhere:
    """Return a function that runs a command as a job, with the resources of the label `precompile`."""
    profile = profile_name if isinstance(profile_name, Profile) else load_profile(profile_name, start)

    def run(name: str, command: Sequence[str], variables: Mapping[str, str]) -> None:
        work_dir = WorkDir(Path.cwd())
        work_dir.create()
        with closing(Dispatcher(work_dir, profile.site, Console().say)) as dispatcher:
            executor = dispatcher.executor
            resources = executor.grant(name, profile.resources(name, labels=["precompile"], own={}))
            random_key = os.urandom(16).hex()
            job = Job(name, work_dir.path / work_dir.new_attempt(random_key), resources)
            lines = scripts.preamble(resources, attempt=1, variables=variables, tools=None)
            lines.append(f"exec {join(command)}\n")
            wrapper = scripts.wrapper(resources, outputs=(), container=executor.container(resources))
            (job.folder / SCRIPT).write_bytes(os.fsencode("\n".join(lines)))
            (job.folder / WRAPPER).write_bytes(os.fsencode(wrapper))
            executor.add(job)
            problem = _run_to_end(dispatcher, job)
        if problem:
            last_lines = log_tail(job.folder, STDERR, lines=3) or log_tail(job.folder, LOG, lines=3)
            raise AliquotError(f"{name} failed ({problem}): {' '.join(last_lines)} Its folder is {job.folder}.")

    return run


def _run_to_end(dispatcher: Dispatcher, job: Job) -> str:
    """Submit a job and wait for it. Return what went wrong, or "" if nothing did."""
    try:
        dispatcher.submit([job])
        ended: list[Ended] = []
        while not ended:
            ended = dispatcher.poll(wait_s=1)
    finally:
        dispatcher.cancel()
    if ended[0].problem:
        return ended[0].problem
    status = exit_status(job.folder)
    return "" if status == 0 else f"exit status {status}"
