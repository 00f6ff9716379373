"""Reads the live jobs from their owners' homes, which is where the truth about them is."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.host.folders.home import Home
from aliquot.host.folders.job_folder import folder_of, read_queued_job
from aliquot.host.job import Job

ABSENT_S = 15  # A job that nobody has tended for this long keeps its turn, but no longer holds others up.

_LONGEST_START_S = 5


class LiveJobs(NamedTuple):
    jobs: list[Job]
    absent: set[int]  # waiting jobs whose process is stopped, or whose dispatcher is
    starting: set[int]  # jobs that have their slices, and whose command has not been run yet
    queued: set[int]  # jobs that have no process

    def add_queued(self, jobs: list[Job], home: Home) -> None:
        ids = [job.id for job in jobs]
        self.jobs.extend(jobs)
        self.queued.update(ids)
        if _is_long_ago(home.dispatched_at()):
            self.absent.update(ids)

    def add_if_live(self, job: Job, home: Home | None) -> bool:
        """Add a job that is in the active stage, unless it has ended. Return whether it was added."""
        folder = folder_of(job)
        if not folder.is_alive():
            if home is None or not folder.never_ran(job):
                return False
            self.add_queued([as_waiting(job)], home)
            return True
        self.jobs.append(job)
        if job.started_at is None:
            if _is_long_ago(folder.touched_at()):
                self.absent.add(job.id)
        elif abs(time.time() - job.started_at) < _LONGEST_START_S and folder.keeper_pid() is None:
            self.starting.add(job.id)
        return True


def no_jobs() -> LiveJobs:
    return LiveJobs([], set(), set(), set())


def as_waiting(job: Job) -> Job:
    return replace(job, started_at=None, started_clock_s=None, slices=(), change=None)


class Survey:
    """A queued job's entry never changes, so each is read only once however often the queue is looked at."""

    def __init__(self) -> None:
        self._queued: dict[Home, dict[int, Job | None]] = {}

    def take(self, homes: Iterable[Home], old_jobs: Iterable[Job] = ()) -> LiveJobs:
        live = no_jobs()
        for home in homes:
            # In the order in which a job moves, so that one that is moving is not missed.
            queued = self._read_queued(home)
            active_ids = set(home.ids("active"))
            live.add_queued([job for job in queued if job.id not in active_ids], home)
            for job_id in active_ids:
                if job := home.folder("active", job_id).job(home.uid):
                    live.add_if_live(job, home)
        for job in old_jobs:
            live.add_if_live(job, home=None)
        return live

    def _read_queued(self, home: Home) -> list[Job]:
        before = self._queued.get(home, {})
        now = {}
        for job_id in home.ids("queued"):
            now[job_id] = before.get(job_id) or read_queued_job(str(home.path), home.uid, job_id)
        self._queued[home] = now
        return [job for job in now.values() if job is not None]


def _is_long_ago(moment: float) -> bool:
    return abs(time.time() - moment) > ABSENT_S
