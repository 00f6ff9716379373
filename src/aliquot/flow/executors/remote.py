"""What schedulers have in common: jobs are watched through their folders, and the scheduler is seldom asked."""

import os
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from aliquot.flow.executors.base import Ended, Executor, Job, Say
from aliquot.flow.settings.profiles import Site
from aliquot.flow.workdir.folder import EXIT, exit_status
from aliquot.support.errors import AliquotError

_FOLDERS_PER_S = 200  # to spare a shared file system


class State(NamedTuple):
    alive: bool
    problem: str = ""  # if the scheduler knows that it was killed


class BusyError(AliquotError):
    """The scheduler didn't answer, or takes no more for now."""


class Remote(Executor):
    def __init__(self, site: Site, say: Say) -> None:
        super().__init__(site, say)
        self.file_wait_s = site.file_wait_s
        self._unsent: list[Job] = []
        self._refused: list[Ended] = []
        self._gone_since: dict[Job, float] = {}
        self._next_look = 0.0
        self._next_question = time.monotonic() + min(site.poll_s, 5)
        self._asked: Mapping[str, State] | None = None  # for adopting

    @abstractmethod
    def batches(self, jobs: Sequence[Job]) -> list[list[Job]]:
        """Those that can be sent together."""

    @abstractmethod
    def send(self, jobs: list[Job]) -> None:
        """Sets their ids. Raises BusyError to be tried again, and any other AliquotError for a refusal."""

    @abstractmethod
    def states(self) -> Mapping[str, State]:
        """By id. Raises AliquotError if it doesn't know."""

    @abstractmethod
    def find(self, job: Job) -> str | None:
        """The id of a job that may have been sent, from what `states` last saw."""

    @abstractmethod
    def kill(self, ids: list[str]) -> None: ...

    def submit(self, jobs: Sequence[Job]) -> None:
        for batch in self.batches(jobs):
            try:
                if self._unsent:
                    self._unsent += batch
                else:
                    self.send(batch)
            except BusyError as error:
                self.say(f"{error} It will be asked again.")
                self._unsent += batch
            except AliquotError as error:
                self._refused += [Ended(job, str(error).rstrip(".")) for job in batch]

    def adopt(self, job: Job) -> bool:
        if exit_status(job.folder) is not None:
            return False
        self._asked = self.states() if self._asked is None else self._asked
        job.id = job.id or self.find(job)
        if alive := self._asked.get(job.id or "", State(False)).alive:
            self.add(job)
        return alive

    def poll(self, wait_s: float) -> list[Ended]:
        ended, self._refused = self._refused, []
        if not ended:
            time.sleep(min(wait_s, max(0, self._next_look - time.monotonic())))
        if not ended and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + max(0.25, len(self.jobs) / _FOLDERS_PER_S)
            ended = self._look()
        for job, _ in ended:
            del self.jobs[job]
            self._gone_since.pop(job, None)
        return ended

    def _look(self) -> list[Ended]:
        statuses = {job: status for job in self.jobs if (status := _fresh_status(job)) is not None}
        self._unsent = [job for job in self._unsent if job not in statuses]
        now, states = time.monotonic(), None
        # After a signal, only the scheduler can say why it was sent.
        if now >= self._next_question or any(status > 128 for status in statuses.values()):
            self._next_question = now + self.site.poll_s
            try:
                states = self.states()
            except AliquotError as error:
                self.say(f"{error} Its jobs are taken to be alive.")
        ended = []
        for job in self.jobs:
            state = states.get(job.id, State(False)) if states is not None and job.id else None
            if state and state.alive:
                self._gone_since.pop(job, None)
            elif state:
                self._gone_since.setdefault(job, now)
            if job in statuses:
                ended.append(Ended(job, state.problem if state and statuses[job] else ""))
            elif state and state.problem:
                ended.append(Ended(job, state.problem))
            elif now - self._gone_since.get(job, now) > self.file_wait_s:
                ended.append(Ended(job, f"job {job.id} ended, and no exit status came in {self.file_wait_s} s"))
        if states is not None:
            self.submit(self._still_unsent())
        return ended

    def _still_unsent(self) -> list[Job]:
        """A submission that timed out may have gone through."""
        unsent, self._unsent = self._unsent, []
        for job in unsent:
            job.id = self.find(job)
        return [job for job in unsent if not job.id]

    def cancel(self) -> None:
        if self._unsent:
            self.states()
            self._still_unsent()
        if ids := [job.id for job in self.jobs if job.id]:
            self.kill(ids)
        self.jobs.clear()


def _fresh_status(job: Job) -> int | None:
    with suppress(OSError):
        if EXIT in os.listdir(job.folder):  # NFS remembers for a while that a name was not there.
            return exit_status(job.folder)
    return None
