"""What the engine asks of an executor.

A job is `bash FOLDER/.command.run`, with its own output in `.command.log`. It writes `.exitcode` last. Whether it left
a result is for the engine to judge. Jobs must outlive the driver, and Ctrl-C must not reach them or our commands.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from aliquot.flow.settings.profiles import Site
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir.trace import read_trace
from aliquot.support.text import plural

Say = Callable[[str], None]  # tells the user, once for each text


@dataclass(eq=False)
class Job:
    name: str  # the task's, which may be any text
    folder: Path  # absolute, and never used for another job
    resources: Resources
    id: str | None = None  # the executor's own
    variables: dict[str, str] = field(default_factory=dict)  # Given these, its wrapper needn't start itself again.


class Ended(NamedTuple):
    job: Job
    problem: str = ""  # such as "Slurm ended it: TIMEOUT". Empty if it ran to its end, with whatever status.
    interrupted: bool = False  # by its time limit, by pre-emption or with its node, and so by no fault of its own


def stopped_early(job: Job) -> Ended | None:
    """Return how the job ended, if its wrapper stopped it so that it could save a checkpoint."""
    if job.resources.checkpoint and read_trace(job.folder).stopped_early:
        return Ended(job, "it was stopped ahead of its time limit", interrupted=True)
    return None


class Executor(ABC):
    file_wait_s = 0.0  # how long a finished job's files may take to be seen here

    def __init__(self, site: Site, say: Say) -> None:
        self.site = site
        self.say = say
        self.inherited = dict(os.environ)  # the variables that its jobs start with
        self.jobs: dict[Job, None] = {}  # those that were added or adopted, and have not ended

    def grant(self, name: str, resources: Resources) -> Resources:
        """Return what the task `name` will really get. Raise InputError for what can't be run here."""
        return resources

    def devices(self, resources: Resources) -> str:
        """Return the accelerators that a task would get, such as "2 GPUs", or "". They count at resume."""
        if resources.npus:
            return plural(resources.npus, "NPU")
        return plural(resources.gpus or 1, "GPU") if resources.uses_gpu else ""

    def image(self, resources: Resources) -> str | None:
        """Return the container image that a task would run in."""
        return resources.image

    def container(self, resources: Resources, inputs: Iterable[Path] = ()) -> Sequence[str]:
        """Return the shell words that go before the task's `bash`. `inputs` are absolute paths that it must see.

        $folder is set, and with scratch space so is $scratch.
        """
        return ()

    def has_room(self, resources: Resources) -> bool:
        return len(self.jobs) < self.site.max_jobs

    def add(self, job: Job) -> None:
        self.jobs[job] = None

    @abstractmethod
    def submit(self, jobs: Sequence[Job]) -> None:
        """Starts jobs that have been added, and sets their ids. One that is refused ends at the next poll."""

    @abstractmethod
    def adopt(self, job: Job) -> bool:
        """Takes over an earlier driver's job, unless it is gone. It has no id if that driver died submitting it."""

    @abstractmethod
    def poll(self, wait_s: float) -> list[Ended]:
        """Waits at most about that long for some to end, and drops those from `jobs`."""

    @abstractmethod
    def cancel(self) -> None:
        """Ends all its jobs. Raises AliquotError if some may be left, and keeps those in `jobs`."""

    def cancel_commands(self, jobs: Sequence[Job]) -> list[str]:
        """Return the scheduler's own commands with which a user can end these jobs."""
        return []

    def describe_left(self, jobs: Sequence[Job]) -> str:
        """Say which jobs may be alive, and how to end them."""
        names = ", ".join(job.id or f"{job.name} (no id yet)" for job in jobs)
        advice = "End them with aliquot flow cancel"
        if commands := self.cancel_commands(jobs):
            advice += f", or with: {'; '.join(commands)}"
        return f"These jobs may still be alive: {names}. {advice}"

    def close(self) -> None:  # noqa: B027
        """Jobs that are left go on running."""
