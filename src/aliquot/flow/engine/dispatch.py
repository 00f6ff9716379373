"""The jobs in flight, this run's and those that an earlier driver left."""

import signal
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aliquot.flow.executors import Ended, Executor, Job, make_executor
from aliquot.flow.executors.base import Say
from aliquot.flow.settings.profiles import Site
from aliquot.flow.workdir.runs import ActiveJob, ActiveJobs
from aliquot.flow.workdir.work import WorkDir
from aliquot.support.errors import AliquotError


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block ends. They aren't blocked, since children would inherit that."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        received.append(number)

    handlers = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])


def _place_of(site: Site) -> Site:
    """Return only the settings that say where a site's jobs are."""
    return Site(site.executor, namespace=site.namespace, kubeconfig=site.kubeconfig)


def _folder_name(job: Job) -> str:
    """Return the name of the job's folder within the work folder."""
    return "/".join(str(job.folder).rsplit("/", 2)[-2:])


class Dispatcher:
    """Passes jobs to executors, and keeps the work folder's list of active jobs up to date."""

    def __init__(self, work_dir: WorkDir, site: Site, say: Say) -> None:
        self._work_dir = work_dir
        self._site = site
        self._say = say
        self._active = ActiveJobs(work_dir)
        self._executors: dict[Site, Executor] = {}
        self._left_over = self._active.all()

    def _executor(self, site: Site) -> Executor:
        """Return the executor for a site's place. Jobs left there under other settings count with ours."""
        place = _place_of(site)
        if place not in self._executors:
            if place == _place_of(self._site):
                site = self._site
            self._executors[place] = make_executor(site, self._say)
        return self._executors[place]

    @property
    def executor(self) -> Executor:
        return self._executor(self._site)

    def submit(self, jobs: Sequence[Job]) -> None:
        def note() -> None:
            for job in jobs:
                self._active.note(ActiveJob(job.name, _folder_name(job), self._site, job.resources, job.id))

        with uninterrupted():
            note()  # in case this process dies while it submits them
            self.executor.submit(jobs)
            note()  # with their ids

    def adopt(self, folder: str) -> Job | None:
        """Take over the job that an earlier driver left in this folder, if it is still in flight."""
        left = self._left_over.pop(folder, None)
        if left is None:
            return None
        job = Job(left.name, self._work_dir.path / folder, left.resources, left.id)
        if self._executor(left.site).adopt(job):
            return job
        self._active.forget(folder)
        return None

    def adopt_all(self) -> list[Job]:
        """Take over every job that earlier drivers left in flight."""
        adopted = [self.adopt(folder) for folder in list(self._left_over)]
        return [job for job in adopted if job]

    def poll(self, wait_s: float) -> list[Ended]:
        busy = [executor for executor in self._executors.values() if executor.jobs]
        ended = []
        for executor in busy:
            ended += executor.poll(wait_s / len(busy))
        for each in ended:
            self._active.forget(_folder_name(each.job))
        return ended

    def cancel(self) -> None:
        """End every job. One executor's failure keeps no other's jobs from being ended."""
        failures = []
        for executor in self._executors.values():
            jobs = list(executor.jobs)
            if not jobs:
                continue
            try:
                executor.cancel()
            except AliquotError as error:
                failures.append(str(error))
            for job in jobs:
                if job in executor.jobs:  # It may have got its id since it was noted.
                    self._active.note(ActiveJob(job.name, _folder_name(job), executor.site, job.resources, job.id))
                else:
                    self._active.forget(_folder_name(job))
        if failures:
            raise AliquotError(" ".join(failures))

    def describe_left_over(self) -> list[str]:
        """Say which jobs earlier drivers left, and how to end them. No scheduler is asked."""
        jobs: dict[Executor, list[Job]] = defaultdict(list)
        for folder, left in sorted(self._left_over.items()):
            jobs[self._executor(left.site)].append(
                Job(left.name, self._work_dir.path / folder, left.resources, left.id)
            )
        return [executor.describe_left(its_own) for executor, its_own in jobs.items()]

    def close(self) -> None:
        for executor in self._executors.values():
            executor.close()
