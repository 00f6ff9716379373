"""What schedulers have in common: jobs are watched through their folders, and the scheduler is seldom asked."""

import os
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from aliquot.flow.executors.base import Ended, Executor, Job, Say, stopped_early
from aliquot.flow.settings.profiles import Site
from aliquot.flow.workdir.folder import EXIT, exit_status
from aliquot.support.errors import AliquotError

_FOLDERS_PER_S = 200  # to spare a shared file system
_SOON_S = 2
_LEAST_REASON_WAIT_S = 60  # for the scheduler to say why it ended a job
_SIGNAL_BASE = 128  # A shell's status for a command that a signal ended is this plus the signal's number.


class State(NamedTuple):
    alive: bool
    problem: str = ""  # if the scheduler knows that it was killed
    interrupted: bool = False  # as `Ended` has it


class BusyError(AliquotError):
    """The scheduler didn't answer, or takes no more for now."""


class BatchTooLargeError(Exception):
    """The scheduler may take fewer jobs at once."""


class Remote(Executor):
    def __init__(self, site: Site, say: Say) -> None:
        super().__init__(site, say)
        self.file_wait_s = site.file_wait_s
        self._unsent: list[Job] = []
        self._refused: list[Ended] = []
        self._gone_since: dict[Job, float] = {}
        self._signalled_since: dict[Job, float] = {}  # of those whose status says that a signal ended them
        self._next_folder_check = 0.0
        self._next_query = time.monotonic() + min(site.poll_s, 5)
        self._states_for_adopting: Mapping[str, State] | None = None

    @abstractmethod
    def batches(self, jobs: Sequence[Job]) -> list[list[Job]]:
        """Group the jobs into those that can be sent together."""

    @abstractmethod
    def send(self, jobs: list[Job]) -> None:
        """Submit a batch, and set its ids.

        Raise BusyError to be tried again, BatchTooLargeError to be tried in halves, or AliquotError for a refusal.
        """

    @abstractmethod
    def states(self) -> Mapping[str, State]:
        """Ask the scheduler for each job's state, by id. Raise AliquotError if it doesn't answer."""

    @abstractmethod
    def find(self, job: Job) -> str | None:
        """Return the id of a job that may have been sent, from what `states` last saw."""

    @abstractmethod
    def kill(self, ids: list[str]) -> None: ...

    def kill_batches(self, jobs: Sequence[Job]) -> list[list[Job]]:
        """Group the jobs into those that one call of `kill` ends."""
        return [[job] for job in jobs]

    def ask_again_soon(self) -> None:
        self._next_query = min(self._next_query, time.monotonic() + _SOON_S)

    def submit(self, jobs: Sequence[Job]) -> None:
        batches = deque(self.batches(jobs))
        while batches:
            batch = batches.popleft()
            if self._unsent:  # The scheduler is busy, and these wait their turn.
                self._unsent += batch
                continue
            try:
                self.send(batch)
            except BatchTooLargeError:
                half = len(batch) // 2
                batches.extendleft([batch[half:], batch[:half]])
            except BusyError as error:
                self.say(f"{error} It will be asked again.")
                self._unsent += batch
            except AliquotError as error:
                self._refused += [Ended(job, str(error).rstrip(".")) for job in batch]

    def adopt(self, job: Job) -> bool:
        if exit_status(job.folder) is not None:
            return False
        if self._states_for_adopting is None:
            self._states_for_adopting = self.states()
        job.id = job.id or self.find(job)
        state = self._states_for_adopting.get(job.id or "")
        if state is None or not state.alive:
            return False
        self.add(job)
        return True

    def poll(self, wait_s: float) -> list[Ended]:
        ended, self._refused = self._refused, []
        if not ended:
            until_check_s = max(0, self._next_folder_check - time.monotonic())
            time.sleep(min(wait_s, until_check_s))
            if time.monotonic() >= self._next_folder_check:
                self._next_folder_check = time.monotonic() + max(0.25, len(self.jobs) / _FOLDERS_PER_S)
                ended = self._find_ended()
        for each in ended:
            del self.jobs[each.job]
            self._gone_since.pop(each.job, None)
            self._signalled_since.pop(each.job, None)
        if ended and self._unsent:
            self.ask_again_soon()  # There may be room now.
        return ended

    def _find_ended(self) -> list[Ended]:
        statuses = self._exit_statuses()
        self._unsent = [job for job in self._unsent if job not in statuses]
        now = time.monotonic()
        for job, status in statuses.items():
            if status > _SIGNAL_BASE and job not in self._signalled_since:
                self._signalled_since[job] = now
                self._next_query = now  # Only the scheduler can say why the signal was sent.
        states = self._query(now) if now >= self._next_query else None

        ended = []
        for job in self.jobs:
            state = None
            if states is not None and job.id:
                state = states.get(job.id, State(alive=False))
                if state.alive:
                    self._gone_since.pop(job, None)
                else:
                    self._gone_since.setdefault(job, now)
            if ending := self._ending(job, statuses.get(job), state, now):
                ended.append(ending)
        if states is not None:
            self.submit(self._still_unsent())
        return ended

    def _ending(self, job: Job, status: int | None, state: State | None, now: float) -> Ended | None:
        """Return how the job ended, if that is known. There is a `state` if the scheduler has just been asked."""
        if status == 0:
            return Ended(job)
        if state and state.problem:
            return Ended(job, state.problem, state.interrupted)
        if status is None:
            if job in self._gone_since and now - self._gone_since[job] > self.file_wait_s:
                return Ended(job, f"job {job.id} ended, and no exit status came in {self.file_wait_s} s")
            return None
        if status <= _SIGNAL_BASE:
            return Ended(job)
        if ending := stopped_early(job):
            return ending
        # The scheduler gives its reason only once it has cleared the job away. It is asked less and less often.
        waited_s = now - self._signalled_since[job]
        if job in self._gone_since or waited_s > max(self.file_wait_s, _LEAST_REASON_WAIT_S):
            return Ended(job)
        self._next_query = min(self._next_query, now + max(waited_s / 2, 0.5))
        return None

    def _exit_statuses(self) -> dict[Job, int]:
        statuses = {}
        for job in self.jobs:
            status = _fresh_status(job)
            if status is not None:
                statuses[job] = status
        return statuses

    def _query(self, now: float) -> Mapping[str, State] | None:
        self._next_query = now + self.site.poll_s
        try:
            return self.states()
        except AliquotError as error:
            self.say(f"{error} Its jobs are taken to be alive.")
            return None

    def _still_unsent(self) -> list[Job]:
        """Take the unsent jobs that the scheduler doesn't have. One that timed out may have gone through."""
        unsent, self._unsent = self._unsent, []
        for job in unsent:
            job.id = self.find(job)
        return [job for job in unsent if not job.id]

    def cancel(self) -> None:
        failure = None
        unknown = []  # They may have gone through.
        if self._unsent:
            try:
                self.states()
                self._still_unsent()
            except AliquotError as error:
                failure = error
                unknown = self._unsent
        left = list(unknown)
        for batch in self.kill_batches([job for job in self.jobs if job.id]):
            try:
                self.kill([str(job.id) for job in batch])
            except AliquotError as error:
                failure = error
                left += batch
        self.jobs = dict.fromkeys(left)
        if failure:
            raise AliquotError(f"{str(failure).rstrip('.')}. {self.describe_left(left)}")


def _fresh_status(job: Job) -> int | None:
    with suppress(OSError):
        if EXIT in os.listdir(job.folder):  # NFS remembers for a while that a name was not there.
            return exit_status(job.folder)
    return None
