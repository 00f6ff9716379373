"""What can be done to a work folder from outside a run."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from shlex import join

from aliquot.flow.engine.dispatch import Dispatcher
from aliquot.flow.executors import Job
from aliquot.flow.output.console import Console
from aliquot.flow.settings.profiles import Profile, Site, load_profile
from aliquot.flow.workdir import scripts
from aliquot.flow.workdir.folder import CODE, LOG, SCRIPT, STDERR, WRAPPER, exit_status, log_tail
from aliquot.flow.workdir.runs import ActiveJobs, Run, all_runs, sole_use
from aliquot.flow.workdir.work import WorkDir
from aliquot.support.errors import AliquotError

Elsewhere = Callable[[str, Sequence[str], Mapping[str, str]], None]
_ANSWER_S = 120


def cancel(work: WorkDir, say: Callable[[str], None]) -> tuple[int | None, int]:
    """Returns the run that was going on, and how many jobs had no driver."""
    live = next((run for run in all_runs(work)[-1:] if run.is_alive()), None)
    if live:
        live.ask_to_cancel()
        deadline = time.monotonic() + _ANSWER_S
        while live.is_alive():
            if time.monotonic() > deadline:
                raise AliquotError(
                    f"run {live.number} has been asked to cancel, and has not answered. Is its process stopped?"
                )
            time.sleep(0.2)
    if not ActiveJobs(work).all():
        return live.number if live else None, 0
    with sole_use(work, None), closing(Dispatcher(work, Site(), say)) as dispatcher:
        jobs = [job for folder in list(dispatcher.left_over) if (job := dispatcher.adopt(folder))]
        dispatcher.cancel()
    return live.number if live else None, len(jobs)


def stale_paths(work: WorkDir, everything: bool) -> Iterator[Path]:
    """All but what is in flight, and what the last run and last success of each workflow and parameters used."""
    kept_runs: dict[object, Run] = {}
    for run in [] if everything else all_runs(work):
        if info := run.info():
            which = (info.file, info.workflow, tuple(info.parameters.items()), info.dry_run)
            kept_runs[which, True] = run if info.outcome == "succeeded" else kept_runs.get((which, True), run)
            kept_runs[which, False] = run
    used = {record.folder for run in set(kept_runs.values()) for record in run.tasks()} | ActiveJobs(work).all().keys()
    code = set()
    for name in work.task_folders():
        if name not in used:
            yield work.path / name
        else:
            with suppress(OSError):
                code.add((work.path / name / CODE).readlink().name)
    yield from (path for path in sorted(work.code.glob("*.json")) if path.name not in code)


def size_bytes(path: Path) -> int:
    return (
        path.lstat().st_size
        if not path.is_dir()
        else sum(os.lstat(os.path.join(folder, name)).st_size for folder, _, names in os.walk(path) for name in names)
    )


def remove(path: Path) -> None:
    """The status goes first, so that a folder that is half removed is no result."""
    if path.is_dir():
        (path / ".exitcode").unlink(missing_ok=True)
        for folder, _, _ in os.walk(path):
            with suppress(OSError):
                os.chmod(folder, 0o700)
        shutil.rmtree(path)
    else:
        path.unlink()


def elsewhere_for(profile_name: str | Profile, start: Path) -> Elsewhere:
    """Runs commands as jobs, with the profile's label `precompile`."""
    profile = profile_name if isinstance(profile_name, Profile) else load_profile(profile_name, start)

    def run(name: str, command: Sequence[str], variables: Mapping[str, str]) -> None:
        (work := WorkDir(Path.cwd())).create()
        with closing(Dispatcher(work, profile.site, Console().say)) as dispatcher:
            executor = dispatcher.executor
            resources = executor.grant(name, profile.resources(name, ["precompile"], {}))
            job = Job(name, work.path / work.new_attempt(os.urandom(16).hex()), resources)
            lines = [*scripts.preamble(resources, 1, variables, None), f"exec {join(command)}\n"]
            (job.folder / SCRIPT).write_bytes(os.fsencode("\n".join(lines)))
            (job.folder / WRAPPER).write_bytes(
                os.fsencode(scripts.wrapper(resources, (), executor.container(resources)))
            )
            executor.add(job)
            try:
                dispatcher.submit([job])
                while not (ended := dispatcher.poll(1)):
                    pass
            finally:
                dispatcher.cancel()
        if problem := ended[0].problem or ((status := exit_status(job.folder)) != 0 and f"exit status {status}"):
            said = " ".join(log_tail(job.folder, STDERR, 3) or log_tail(job.folder, LOG, 3))
            raise AliquotError(f"{name} failed ({problem}): {said} Its folder is {job.folder}.")

    return run
