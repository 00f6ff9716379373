"""The questions that every ledger answers from its live jobs, whether it is a user's process or the service."""

import time
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.host.job import Job
from aliquot.host.ledger.survey import LiveJobs
from aliquot.host.limits import Limits
from aliquot.host.machine import Machine
from aliquot.host.queue import Obstacle, Plan, size_of
from aliquot.host.state import boot_id
from aliquot.host.waiting import Waiting, decide, explain_all
from aliquot.support.errors import AliquotError


class UnknownJobError(AliquotError):
    pass


def unknown_job(job_id: int) -> UnknownJobError:
    return UnknownJobError(f"job {job_id} is no longer in the ledger. Run it again.")


class Listed(NamedTuple):
    job: Job
    waiting: Waiting | None  # None if it runs


class Schedule:
    def __init__(self, live: LiveJobs, machine: Machine, limits: Limits | None = None) -> None:
        self._live = live
        self._machine = machine
        self._limits = limits

    def start(self, job_id: int, uid: int) -> Job | Waiting:
        """Return the job with its slices, or why it has to wait. One that has them already keeps them."""
        job = next((job for job in self._live.jobs if (job.id, job.uid) == (job_id, uid)), None)
        if job is None:
            raise unknown_job(job_id)
        if job.slices:
            return job
        self._live.absent.discard(job_id)  # Whoever asks is there.
        decision = decide(self._plan(), job, self._live.queued)
        if isinstance(decision, Waiting):
            return decision
        return replace(
            job, slices=decision, started_at=time.time(), started_clock_s=time.monotonic(), boot_id=boot_id()
        )

    def why_waiting(self, job_id: int) -> Waiting | None:
        """Return None if the job may start, or has."""
        for job in self._live.jobs:
            if job.id == job_id and not job.slices:
                self._live.absent.discard(job_id)
                decision = decide(self._plan(), job, self._live.queued)
                return decision if isinstance(decision, Waiting) else None
        return None

    def next_detached(self, home: str) -> Job | None:
        """Return the first of a home's queued jobs that may start now."""
        own = {job.id: job for job in self._live.jobs if job.home == home and job.id in self._live.queued}
        open_sizes = {size_of(job) for job in own.values()}
        for job, verdict in self._plan().steps():
            if job.id not in own:
                continue
            if not isinstance(verdict, Obstacle):
                return job
            # Later jobs of its size wait behind it, so the rest of a long queue seldom needs planning.
            if verdict not in (Obstacle.DEPENDENCY, Obstacle.ABSENT):
                open_sizes.discard(size_of(job))
            if not open_sizes:
                break
        return None

    def ready(self) -> list[Job]:
        """Return the waiting jobs that may start now."""
        return [job for job, verdict in self._plan().steps() if not isinstance(verdict, Obstacle)]

    def listing(self) -> list[Listed]:
        """Return the running jobs by number, and then the waiting ones in the order in which they are served."""
        running = sorted((job for job in self._live.jobs if job.slices), key=lambda job: job.id)
        waiting = [Listed(job, why) for job, why in explain_all(self._plan())]
        return [Listed(job, None) for job in running] + waiting

    def _plan(self) -> Plan:
        live = self._live
        without_jobs = self._machine.without_jobs(live.jobs)
        return Plan(live.jobs, without_jobs, time.time(), self._limits, live.absent, live.starting)
