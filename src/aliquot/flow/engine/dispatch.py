"""The jobs in flight, this run's and those that an earlier driver left."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aliquot.flow.executors import Ended, Executor, Job, make_executor
from aliquot.flow.executors.base import Say
from aliquot.flow.settings.profiles import Site
from aliquot.flow.workdir.runs import ActiveJob, ActiveJobs
from aliquot.flow.workdir.work import WorkDir


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C takes effect afterwards. Signals aren't blocked, since children would inherit that."""
    came: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: came.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if came:
        signal.raise_signal(came[0])


class Dispatcher:
    def __init__(self, work: WorkDir, site: Site, say: Say) -> None:
        self._work, self._site, self._say = work, site, say
        self._active = ActiveJobs(work)
        self._executors: dict[Site, Executor] = {}
        self.left_over = self._active.all()

    def _executor(self, site: Site) -> Executor:
        """Jobs that were left under other settings count with ours, if they are in the same place."""
        place = Site(site.executor, namespace=site.namespace, kubeconfig=site.kubeconfig)
        if place not in self._executors:
            ours = (site.executor, site.namespace, site.kubeconfig) == (
                self._site.executor,
                self._site.namespace,
                self._site.kubeconfig,
            )
            self._executors[place] = make_executor(self._site if ours else site, self._say)
        return self._executors[place]

    @property
    def executor(self) -> Executor:
        return self._executor(self._site)

    def _name(self, job: Job) -> str:
        return "/".join(job.folder.parts[-2:])

    def submit(self, jobs: Sequence[Job]) -> None:
        def note() -> None:
            for job in jobs:
                self._active.note(ActiveJob(job.name, self._name(job), self._site, job.resources, job.id))

        with uninterrupted():
            note()
            self.executor.submit(jobs)
            note()

    def adopt(self, folder: str) -> Job | None:
        if not (left := self.left_over.pop(folder, None)):
            return None
        job = Job(left.name, self._work.path / folder, left.resources, left.id)
        if self._executor(left.site).adopt(job):
            return job
        self._active.forget(folder)
        return None

    def poll(self, wait_s: float) -> list[Ended]:
        busy = [executor for executor in self._executors.values() if executor.jobs]
        ended = [each for executor in busy for each in executor.poll(wait_s / len(busy))]
        for job, _ in ended:
            self._active.forget(self._name(job))
        return ended

    def cancel(self) -> None:
        for executor in self._executors.values():
            if jobs := list(executor.jobs):
                executor.cancel()
            for job in jobs:
                self._active.forget(self._name(job))

    def close(self) -> None:
        for executor in self._executors.values():
            executor.close()
