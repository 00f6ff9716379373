"""A dispatcher's own queued jobs: clears out those that can never start."""

import time

from aliquot.host.folders.home import Home
from aliquot.host.folders.outcome import Stop, stop_now
from aliquot.host.job import Job
from aliquot.host.results import Results

_RECHECK_S = 1


class QueuedJobs:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._results = Results()
        self._ids: set[int] = set()
        self._dependent: dict[int, Job] = {}  # those that come after a job which has not succeeded yet
        self._checked_at = 0.0

    def __bool__(self) -> bool:
        return bool(self._ids)

    def refresh(self) -> None:
        ids = set(self._home.ids("queued"))
        cleared = {job_id for job_id in ids - self._ids if not self._admit(job_id)}
        self._ids = ids - cleared
        self._dependent = {job_id: job for job_id, job in self._dependent.items() if job_id in self._ids}
        if time.monotonic() - self._checked_at > _RECHECK_S:
            self._checked_at = time.monotonic()
            # In order, so that a whole chain is skipped at once. What is still queued needs no looking up.
            for job_id in sorted(self._dependent):
                job = self._dependent[job_id]
                if not self._ids.issuperset(job.after):
                    self.check(job)

    def check(self, job: Job) -> bool:
        """Clear a job out if it can never start. Return whether all that it comes after have succeeded."""
        folder = self._home.folder("queued", job.id)
        verdict = folder.outcome().stop or self._results.check_dependencies(job)
        if isinstance(verdict, Stop):
            self._clear(job.id, verdict)
            return False
        if verdict:
            self._dependent.pop(job.id, None)
        return verdict

    def _admit(self, job_id: int) -> bool:
        folder = self._home.folder("queued", job_id)
        job = folder.job(self._home.uid)
        stop = folder.outcome().stop if job else stop_now("lost", "its files are damaged")
        if stop:
            self._clear(job_id, stop)
            return False
        if job and job.after:
            self._dependent[job_id] = job
        return True

    def _clear(self, job_id: int, stop: Stop) -> None:
        folder = self._home.folder("queued", job_id)
        folder.note(stop)
        folder.archive()
        self._ids.discard(job_id)
