"""The ledger of a machine with no service. Each user's own processes decide, one at a time."""

import fcntl
import os
import signal
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from aliquot.drivers.base import Say
from aliquot.host import history
from aliquot.host.database import MOST_REBUILDS, is_busy, is_lost, writing
from aliquot.host.folders.home import Homes
from aliquot.host.folders.job_folder import JobFolder, folder_of
from aliquot.host.job import MOST_WAITING_JOBS, Job
from aliquot.host.ledger.index import LEDGER_FILE, MOST_ID, SCHEMA, Index, read_old_jobs, remove_dead_old_folders
from aliquot.host.ledger.presence import ServiceHasComeError, has_service
from aliquot.host.ledger.schedule import Listed, Schedule
from aliquot.host.ledger.survey import LiveJobs, Survey
from aliquot.host.loans import Recall
from aliquot.host.machine import Machine
from aliquot.host.queue import next_turn
from aliquot.host.state import (
    DiskFullError,
    ledger_dir,
    ledger_path,
    make_board,
    reporting_errors,
    state_path,
    unusable,
)
from aliquot.host.waiting import Waiting
from aliquot.model.use import JobUse
from aliquot.support.errors import BusyError, InputError

if TYPE_CHECKING:
    from aliquot.host.ledger.protocol import Amend, Amendment

_PATIENCE_S = 60
_LISTING_PATIENCE_S = 2

_Result = TypeVar("_Result")


class SharedLedger:
    def __init__(self, machine: Machine, say: Say) -> None:
        self._machine = machine
        self._say = say
        self._homes = Homes()
        self._survey = Survey()

    def submit(self, proposal: Job, draft: JobFolder) -> Job:
        def number(index: Index, live: LiveJobs) -> Job:
            waiting_jobs = sum(1 for job in live.jobs if job.uid == proposal.uid and not job.slices)
            if waiting_jobs >= MOST_WAITING_JOBS:
                raise InputError(f"you have {waiting_jobs} jobs waiting, which is the most. Let some start first.")
            job_id = self._next_id(index, live)
            index.set_last_id(job_id)
            job = replace(proposal, id=job_id, turn=next_turn(live.jobs, proposal.uid, live.absent))
            index.mirror([*_with_processes(live), *([] if job.detached else [job])])
            return job

        with self._locked(_PATIENCE_S):
            job = self._with_index(number)
            with reporting_errors(draft.path.parent.parent):
                draft.publish(job)
        return job

    def start(self, job: Job) -> Job | Waiting:
        def decide(index: Index, live: LiveJobs) -> Job | Waiting:
            decision = Schedule(live, self._machine).start(job.id, job.uid)
            jobs = _with_processes(live)
            if isinstance(decision, Job):
                jobs.append(decision)  # in place of its waiting self
            index.mirror(jobs)
            return decision

        with self._locked(_PATIENCE_S):
            decision = self._with_index(decide)
            if isinstance(decision, Job):
                make_board()
                with reporting_errors(folder_of(job).path.parent.parent):
                    folder_of(job).record_start(decision)
        return decision

    def amend(self, job: Job, question: "Amend") -> "Amendment":
        from aliquot.host.ledger import sizes  # here, since starting a job needs none of it

        def decide(index: Index, live: LiveJobs) -> "Amendment":
            amendment = sizes.amend(Schedule(live, self._machine), question, job.uid)
            index.mirror([*_with_processes(live), amendment.job])
            return amendment

        with self._locked(_PATIENCE_S):
            amendment = self._with_index(decide)
            with reporting_errors(Path(job.home)):
                folder_of(job).record_size(amendment.job)
        return amendment

    def recall(self, job: Job) -> Recall | None:
        from aliquot.host.ledger import sizes

        return sizes.recalls(self._glance()).get(job.id)

    def put_back(self, job: Job) -> None:
        """The job's own folder says all that there is to know."""

    def why_waiting(self, job: Job) -> Waiting | None:
        return self._glance().why_waiting(job.id)

    def next_detached(self, home: str) -> Job | None:
        return self._glance().next_detached(home)

    def listing(self) -> list[Listed]:
        self._repair()  # The listing itself needs neither the file nor the lock.
        return self.listing_unrepaired()

    def restore_if_deleted(self) -> None:
        # With the whole state directory gone, the machine is being cleared away, as a simulated one is.
        if os.path.exists(state_path()) and not os.path.lexists(ledger_path() / LEDGER_FILE):
            self._repair()

    def listing_unrepaired(self) -> list[Listed]:
        return self._glance().listing()

    def remember(self, uses: list[JobUse]) -> None:
        history.remember(*uses)

    def _repair(self) -> None:
        """Make ledger.sqlite show the jobs that have a process, and no others."""
        with suppress(DiskFullError, BusyError), self._locked(_LISTING_PATIENCE_S):
            self._with_index(lambda index, live: index.mirror(_with_processes(live)), _LISTING_PATIENCE_S)

    def _glance(self) -> Schedule:
        """Look with no lock, which is enough for all but handing out a number or a slice."""
        return Schedule(self._survey.take(self._homes.all(), read_old_jobs()), self._machine)

    def _next_id(self, index: Index, live: LiveJobs) -> int:
        used_ids = [job.id for job in live.jobs]
        last_id = index.last_id()
        if last_id is None:
            used_ids += [job_id for home in self._homes.all() for job_id in home.used_ids()]
        else:
            used_ids.append(last_id)
        # Anyone can name a folder so that no number would be left after it.
        job_id = max((job_id for job_id in used_ids if job_id < MOST_ID), default=0) + 1
        while any(home.find(job_id) for home in self._homes.all()):  # Anyone may have turned the count back.
            job_id += 1
        return job_id

    @contextmanager
    def _locked(self, patience_s: float) -> Iterator[None]:
        """Give sole use of the ledger. The lock is on the state directory, which outlasts a deleted ledger."""
        state = ledger_dir().parent
        with reporting_errors(state):
            descriptor = os.open(state, os.O_RDONLY | os.O_DIRECTORY)
        # Ctrl-Z must not stop us while everyone else waits.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTSTP})
        try:
            _lock(descriptor, patience_s)
            if has_service():
                raise ServiceHasComeError
            yield
        finally:
            os.close(descriptor)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _with_index(self, work: Callable[[Index, LiveJobs], _Result], patience_s: float = _PATIENCE_S) -> _Result:
        """Do the work in one transaction of ledger.sqlite, which also keeps the first release out meanwhile."""
        path = ledger_path() / LEDGER_FILE
        rebuilds_left = MOST_REBUILDS
        with reporting_errors(path.parent):
            while True:
                try:
                    with writing(path, SCHEMA, patience_s) as database:
                        remove_dead_old_folders()
                        index = Index(database)
                        return work(index, self._survey.take(self._homes.all(), index.old_jobs()))
                except (sqlite3.Error, FileNotFoundError) as error:
                    if isinstance(error, sqlite3.Error) and is_busy(error):
                        raise _busy() from None
                    if not (rebuilds_left and is_lost(path, error)):
                        raise unusable(path, error) from None
                    rebuilds_left -= 1
                    if isinstance(error, sqlite3.Error) and path.exists():
                        self._say(f"{path} is damaged ({error}), so it is rebuilt from the live jobs.")
                        path.unlink(missing_ok=True)
                    ledger_dir()


def _with_processes(live: LiveJobs) -> list[Job]:
    return [job for job in live.jobs if job.id not in live.queued]


def _lock(descriptor: int, patience_s: float) -> None:
    give_up_at = time.monotonic() + patience_s
    pause_s = 0.0005
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        if time.monotonic() > give_up_at:
            raise _busy()
        time.sleep(pause_s)
        pause_s = min(1.5 * pause_s, 0.05)


def _busy() -> BusyError:
    return BusyError(f"{ledger_path()} has been locked for a minute. Is a GPU hung?")
