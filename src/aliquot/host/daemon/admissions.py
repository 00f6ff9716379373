"""The service's ledger. A job's number, turn, size, time limit and slices are what the service says they are.

Its owner's folder only says whether it is still there.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from aliquot.host.daemon import store
from aliquot.host.daemon.rules import time_limit, why_refused
from aliquot.host.folders.home import Home, Homes, home_of
from aliquot.host.job import Job
from aliquot.host.ledger.index import MOST_ID, read_old_jobs
from aliquot.host.ledger.schedule import Schedule, unknown_job
from aliquot.host.ledger.survey import LiveJobs, Survey, as_waiting, no_jobs
from aliquot.host.limits import Limits
from aliquot.host.machine import Machine
from aliquot.host.queue import next_turn
from aliquot.host.state import boot_id
from aliquot.host.waiting import Waiting
from aliquot.support.errors import AliquotError, InputError

_PUBLISHING_S = 120  # how long a job that has its number may take to appear in its owner's home
_MOST_FALSE_STARTS = 20  # After this many a job goes to the back of the queue, or its owner could keep a turn for ever.


class Admissions:
    def __init__(self, machine: Machine, limits: Limits) -> None:
        self.limits = limits
        self._machine = machine
        self._homes = Homes()
        self._jobs: dict[int, Job] = {}
        self._last_id = 0
        self._unsaved: set[int] = set()
        self._unpublished: dict[int, float] = {}  # since when
        self._false_starts: Counter[int] = Counter()
        self._recover()

    def live(self) -> LiveJobs:
        """Return the jobs that are still there, and let go of the others."""
        by_home: dict[str, list[Job]] = defaultdict(list)
        for job in self._jobs.values():
            by_home[job.home].append(job)
        live = no_jobs()
        for path, jobs in by_home.items():
            self._add_live(jobs, home_of(jobs[0]) if path else None, live)
        return live

    def schedule(self) -> Schedule:
        return Schedule(self.live(), self._machine, self.limits)

    def submit(self, uid: int, proposal: Job) -> Job:
        if Home(Path(proposal.home), uid) not in self._homes.all():
            raise InputError("the service can't see your folder for jobs. Run this outside any container.")
        limits = self.limits.of(uid)
        job = replace(
            as_waiting(proposal),
            uid=uid,
            command=(),
            submitted_at=time.time(),
            boot_id=boot_id(),
            time_s=time_limit(proposal, limits),
        )
        live = self.live()
        if problem := why_refused(job, self._jobs.values(), limits, self._machine):
            raise InputError(problem)
        self._last_id += 1
        job = replace(job, id=self._last_id, turn=self._next_turn(uid, live))
        self._put(job)
        self._unpublished[job.id] = time.monotonic()
        return job

    def start(self, uid: int, job_id: int) -> Job | Waiting:
        decision = self.schedule().start(job_id, uid)
        if isinstance(decision, Job):
            self._put(decision)
        return decision

    def put_back(self, uid: int, job_id: int) -> None:
        job = self._jobs.get(job_id)
        if job is None or job.uid != uid:
            raise unknown_job(job_id)
        if job.slices:
            self._wait_again(job)

    def drop(self, job_id: int) -> None:
        self._jobs.pop(job_id, None)
        self._unpublished.pop(job_id, None)
        self._false_starts.pop(job_id, None)
        self._unsaved.add(job_id)

    def save(self) -> None:
        store.save(self._jobs, self._unsaved, self._last_id)
        self._unsaved.clear()

    def _put(self, job: Job) -> None:
        """Nothing is promised that a restart of the service could forget."""
        before = self._jobs.get(job.id)
        self._jobs[job.id] = job
        self._unsaved.add(job.id)
        try:
            self.save()
        except AliquotError:
            if before:
                self._jobs[job.id] = before
            else:
                del self._jobs[job.id]
            raise

    def _next_turn(self, uid: int, live: LiveJobs) -> int:
        unpublished = [self._jobs[job_id] for job_id in self._unpublished]
        return next_turn([*live.jobs, *unpublished], uid, live.absent | self._unpublished.keys())

    def _wait_again(self, job: Job) -> Job:
        job = as_waiting(job)
        self._false_starts[job.id] += 1
        if self._false_starts[job.id] > _MOST_FALSE_STARTS:
            job = replace(job, turn=max(other.turn for other in self._jobs.values()) + 1)
        self._jobs[job.id] = job
        self._unsaved.add(job.id)
        return job

    def _add_live(self, jobs: list[Job], home: Home | None, live: LiveJobs) -> None:
        """Add one home's jobs. Those with no home are release 0.1.0's."""
        queued_ids = set(home.ids("queued")) if home else set()
        queued = []
        for job in jobs:
            if job.id in queued_ids:
                queued.append(self._wait_again(job) if job.slices else job)
            elif live.add_if_live(job, home):
                if job.slices and job.id in live.queued:
                    self._wait_again(job)
            else:
                self._drop_if_gone(job, home)
                continue
            self._unpublished.pop(job.id, None)
        if home:
            live.add_queued(queued, home)

    def _drop_if_gone(self, job: Job, home: Home | None) -> None:
        folder = home.find(job.id) if home else None
        if folder is None:
            since = self._unpublished.get(job.id)
            if since is not None and time.monotonic() - since < _PUBLISHING_S:
                return
        elif folder.stage != "ended":
            # It may have been published, or put back in the queue, since we looked.
            is_there = folder.stage == "queued" or folder.is_alive() or folder.never_ran(job)
            has_moved = not os.path.lexists(folder.path)
            if is_there or has_moved:
                return
        self.drop(job.id)

    def _recover(self) -> None:
        stored = store.load()
        if stored:
            self._jobs, self._last_id = stored
            self._unpublished = {job.id: time.monotonic() for job in self._jobs.values() if not job.slices}
        else:
            self._last_id = store.last_id_of_shared_ledger()
        homes = self._homes.all()
        found = self._found_in(homes, [] if stored else read_old_jobs())
        used_ids = [self._last_id, *(job.id for job in found)]
        if not stored:
            used_ids += [job_id for home in homes for job_id in home.ids("ended")]
        self._last_id = max((job_id for job_id in used_ids if 0 <= job_id < MOST_ID), default=0)

        for job in sorted(found, key=lambda job: job.id):
            if job.id in self._jobs or job.id > self._last_id:
                continue
            if not job.slices:
                longest_s = self.limits.of(job.uid).max_time_s
                job = replace(job, time_s=min(job.time_s or longest_s, longest_s) if longest_s else job.time_s)
            if stored:
                # Our file lacks it, after a power cut or because its owner wrote it by hand. So it starts afresh.
                turn = next_turn(list(self._jobs.values()), job.uid)
                job = replace(as_waiting(job), turn=turn)
            self._jobs[job.id] = job
            self._unsaved.add(job.id)

    @staticmethod
    def _found_in(homes: Iterable[Home], old_jobs: list[Job]) -> list[Job]:
        jobs = Survey().take([], old_jobs).jobs
        for home in homes:
            with suppress(InputError):  # One user's folder must not keep the service from starting.
                jobs += Survey().take([home]).jobs
        return jobs
