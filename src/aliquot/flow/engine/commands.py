"""What can be done to a work folder from outside a run."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from shlex import join

from aliquot.flow.engine.dispatch import Dispatcher
from aliquot.flow.environments import Elsewhere
from aliquot.flow.executors import Ended, Job
from aliquot.flow.output.console import Console
from aliquot.flow.settings.profiles import Profile, Site, load_profile
from aliquot.flow.workdir import scripts
from aliquot.flow.workdir.folder import LOG, SCRIPT, STDERR, WRAPPER, exit_status, log_tail
from aliquot.flow.workdir.runs import ActiveJobs, Run, last_run, sole_use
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


def describe_left_over(work_dir: WorkDir) -> list[str]:
    """Say which jobs may be in flight, and how to end them."""
    with closing(Dispatcher(work_dir, Site(), say=print)) as dispatcher:
        return dispatcher.describe_left_over()


def _cancel_run(run: Run) -> None:
    run.ask_to_cancel()
    deadline = time.monotonic() + _ANSWER_S
    while run.is_alive():
        if time.monotonic() > deadline:
            raise AliquotError(
                f"run {run.number} has been asked to cancel, and has not answered. Is its process stopped?"
            )
        time.sleep(0.2)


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
