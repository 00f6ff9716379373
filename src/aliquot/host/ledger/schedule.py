"""The questions that every ledger answers from its live jobs, whether it is a user's process or the service."""

import time
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.drivers.limiter import is_wishing
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.job import Job
from aliquot.host.ledger.borrowers import read_borrowers
from aliquot.host.ledger.survey import LiveJobs
from aliquot.host.limits import Limits
from aliquot.host.loans import Borrower
from aliquot.host.machine import Machine
from aliquot.host.queue import Obstacle, Plan, size_of
from aliquot.host.state import boot_id
from aliquot.host.waiting import Waiting, decide, explain_all
from aliquot.model.grant import Slice
from aliquot.placement.fleet import NodeState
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
        """Only the service has `limits`, and only it can end a borrower whose steward doesn't."""
        self.jobs = live.jobs
        self._live = live
        self._machine = machine
        self._limits = limits

    def own_job(self, job_id: int, uid: int) -> Job:
        job = next((job for job in self.jobs if (job.id, job.uid) == (job_id, uid)), None)
        if job is None:
            raise unknown_job(job_id)
        return job

    def start(self, job_id: int, uid: int) -> Job | Waiting:
        """Return the job with its slices, or why it has to wait. One that has them already keeps them."""
        job = self.own_job(job_id, uid)
        if job.slices:
            return job
        self._live.absent.discard(job_id)  # Whoever asks is there.
        decision = decide(self.plan(), job, self._live.queued)
        if isinstance(decision, Waiting):
            return decision
        slices = tuple(self._with_ceiling(piece, job.ceiling_mib) for piece in decision)
        slices = tuple(replace(piece, resizable=job.resizable) for piece in slices)
        return replace(job, slices=slices, started_at=time.time(), started_clock_s=time.monotonic(), boot_id=boot_id())

    def _with_ceiling(self, piece: Slice, ceiling_mib: int) -> Slice:
        device_mib = next(device.memory_mib for device in self._without_jobs.node.devices if device.id == piece.id)
        ceiling_mib = min(ceiling_mib, device_mib)
        return replace(piece, ceiling_mib=ceiling_mib) if ceiling_mib > piece.memory_mib else piece

    def why_waiting(self, job_id: int) -> Waiting | None:
        """Return None if the job may start, or has."""
        for job in self.jobs:
            if job.id == job_id and not job.slices:
                self._live.absent.discard(job_id)
                decision = decide(self.plan(), job, self._live.queued)
                return decision if isinstance(decision, Waiting) else None
        return None

    def next_detached(self, home: str) -> Job | None:
        """Return the first of a home's queued jobs that may start now."""
        own = {job.id: job for job in self.jobs if job.home == home and job.id in self._live.queued}
        open_sizes = {size_of(job) for job in own.values()}
        for job, verdict in self.plan().steps():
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
        return [job for job, verdict in self.plan().steps() if not isinstance(verdict, Obstacle)]

    def listing(self) -> list[Listed]:
        """Return the running jobs by number, and then the waiting ones in the order in which they are served."""
        running = sorted((job for job in self.jobs if job.slices), key=lambda job: job.id)
        waiting = [Listed(job, why) for job, why in explain_all(self.plan())]
        return [Listed(job, None) for job in running] + waiting

    def may_need_loans(self) -> bool:
        """Return False if no loan can be wanted back. This is much quicker than a plan."""
        if not any(piece.borrowed_mib for job in self.jobs for piece in job.slices):
            return False
        if any(job.change or not job.slices for job in self.jobs):
            return True
        return any(is_wishing(folder_of(job).counters_file) for job in self.jobs if job.is_elastic)

    def plan(self, amended: Job | None = None, also_absent: Collection[int] = ()) -> Plan:
        """Return a plan that has made no step yet. `amended` takes the place of the job with its number."""
        live = self._live
        jobs = [amended if job.id == amended.id else job for job in live.jobs] if amended else live.jobs
        absent = live.absent.union(also_absent) if also_absent else live.absent
        return Plan(jobs, self._without_jobs, time.time(), self._limits, absent, live.starting, self._borrowers)

    @cached_property
    def _without_jobs(self) -> NodeState:
        return self._machine.without_jobs(self.jobs)

    @cached_property
    def _borrowers(self) -> dict[int, Borrower]:
        return read_borrowers(self.jobs, are_enforced=self._limits is not None)
