"""The service's ledger. A job's number, turn, size, time limit and slices are what the service says they are.

Its owner's folder only says whether it is still there.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from aliquot.host.daemon.recovery import carried_over, with_latest_jobs
from aliquot.host.daemon.rules import as_admitted, why_refused
from aliquot.host.daemon.store import Store
from aliquot.host.daemon.takeover import mend_folders
from aliquot.host.folders.home import Home, Homes, home_of
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.job import Job
from aliquot.host.ledger import sizes
from aliquot.host.ledger.protocol import Amend, Amendment
from aliquot.host.ledger.schedule import Schedule, unknown_job
from aliquot.host.ledger.survey import ABSENT_S, LiveJobs, as_waiting, no_jobs
from aliquot.host.limits import Limits
from aliquot.host.machine import Machine
from aliquot.host.queue import next_turn
from aliquot.host.state import state_path
from aliquot.host.waiting import Waiting
from aliquot.support.errors import AliquotError, InputError

_PUBLISHING_S = 120  # how long a job that has its number may take to appear in its owner's home
# Other users go first once a job has given its slices back this often or this late, or has left them waiting this long.
# Its owner could otherwise keep a turn for ever.
_MOST_FALSE_STARTS = 20
_LONGEST_START_S = ABSENT_S
_MOST_STRAYS = 100  # of one home, at one time


class Admissions:
    def __init__(self, machine: Machine, limits: Limits) -> None:
        self.limits = limits
        self._machine = machine
        self._homes = Homes()
        self._store = Store(state_path(), mend_folders)
        stored = self._store.load()
        if stored:
            self._jobs, self._last_id = with_latest_jobs(stored, self._homes.all(), limits, machine)
        else:
            self._jobs, self._last_id = carried_over(self._homes.all(), limits)
        self._unsaved = self._jobs.keys() - stored.jobs.keys() if stored else set()
        # Each with a time on the monotonic clock.
        self._unpublished = {job.id: time.monotonic() for job in self._jobs.values() if job.home and not job.slices}
        self._ready_since: dict[int, float] = {}
        self._false_starts: Counter[int] = Counter()

    def live(self) -> LiveJobs:
        """Return the jobs that are still there, and let go of the others."""
        by_home: dict[str, list[Job]] = defaultdict(list)
        for job in self._jobs.values():
            by_home[job.home].append(job)
        live = no_jobs()
        for path, jobs in by_home.items():
            self._add_live(jobs, home_of(jobs[0]) if path else None, live)
        # A job that has just gone back to the queue may have moved its owner's other jobs.
        live.jobs[:] = [self._jobs[job.id] for job in live.jobs]
        return live

    def schedule(self) -> Schedule:
        return Schedule(self.live(), self._machine, self.limits)

    def submit(self, uid: int, proposal: Job) -> Job:
        home = Home(Path(proposal.home), uid)
        if home not in self._homes.all():
            raise InputError("the service can't see your folder for jobs. Run this outside any container.")
        limits = self.limits.of(uid)
        job = as_admitted(proposal, limits, self._machine)
        job = replace(job, uid=uid, home=str(home.path), submitted_at=time.time())
        live = self.live()
        if problem := why_refused(job, self._jobs.values(), limits, self._machine):
            raise InputError(problem)
        self._last_id += 1
        while home.find(self._last_id):  # After a power cut, our count may be behind.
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

    def amend(self, uid: int, question: Amend) -> Amendment:
        amendment = sizes.amend(self.schedule(), question, uid)
        if amendment.job != self._jobs[amendment.job.id]:
            self._put(amendment.job)
        return amendment

    def settle_abandoned(self) -> None:
        """Release what was set aside for changes of size that nobody is making any more."""
        for job in list(self._jobs.values()):
            if job.change and not folder_of(job).resize_lock.is_held():
                self._put(sizes.settled(job))

    def put_back(self, uid: int, job_id: int) -> None:
        job = self._jobs.get(job_id)
        if job is None or job.uid != uid:
            raise unknown_job(job_id)
        if job.slices:
            self._wait_again(job.id)

    def drop(self, job_id: int) -> None:
        self._jobs.pop(job_id, None)
        self._unpublished.pop(job_id, None)
        self._false_starts.pop(job_id, None)
        self._unsaved.add(job_id)

    def pass_over_dawdlers(self) -> None:
        """Let other users go ahead of a job that has room, and whose owner doesn't start it."""
        now = time.monotonic()
        ready = self.schedule().ready()
        self._ready_since = {job.id: self._ready_since.get(job.id, now) for job in ready}
        for job in ready:
            if now - self._ready_since[job.id] > _LONGEST_START_S:
                self._let_others_pass(self._jobs[job.id])

    def strays(self) -> Iterator[tuple[Home, int]]:
        """Give the jobs in users' queues that we did not admit, and so would never start."""
        for home in self._homes.all():
            known_ids = {job.id for job in self._jobs.values() if job.home == str(home.path)}
            for job_id in sorted(set(home.ids("queued")) - known_ids)[:_MOST_STRAYS]:
                yield home, job_id

    def save(self) -> None:
        self._store.save(self._jobs, self._unsaved, self._last_id)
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

    def _wait_again(self, job_id: int) -> Job:
        job = self._jobs[job_id]
        held_s = time.time() - (job.started_at or 0)
        self._jobs[job.id] = as_waiting(job)
        self._unsaved.add(job.id)
        self._false_starts[job.id] += 1
        if self._false_starts[job.id] > _MOST_FALSE_STARTS or held_s > _LONGEST_START_S:
            del self._false_starts[job.id]
            self._let_others_pass(job)
        return self._jobs[job.id]

    def _let_others_pass(self, job: Job) -> None:
        """Move a job behind each other user's next one. Its owner's other jobs move with it, and keep their order."""
        waiting = sorted((other for other in self._jobs.values() if not other.slices), key=lambda other: other.turn)
        first_turns: dict[int, int] = {}
        for other in waiting:
            if other.uid != job.uid:
                first_turns.setdefault(other.uid, other.turn)
        delay = max(first_turns.values(), default=-1) + 1 - job.turn
        for other in waiting:
            if other.uid == job.uid and delay > 0:
                self._jobs[other.id] = replace(other, turn=other.turn + delay)
                self._unsaved.add(other.id)

    def _add_live(self, jobs: list[Job], home: Home | None, live: LiveJobs) -> None:
        """Add one home's jobs. Those with no home are the first release's."""
        queued_ids = set(home.ids("queued")) if home else set()
        queued = []
        for job in jobs:
            if job.id in queued_ids:
                queued.append(self._wait_again(job.id) if job.slices else job)
            elif live.add_if_live(job, home):
                if job.slices and job.id in live.queued:
                    self._wait_again(job.id)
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
