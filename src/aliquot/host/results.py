"""What became of a job."""

import os
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from aliquot.host.child import status_for_signal
from aliquot.host.folders.home import Home, Homes
from aliquot.host.folders.job_folder import JobFolder, NewerFormatError, folder_of
from aliquot.host.folders.outcome import Outcome, Stop, StopReason, stop_now
from aliquot.host.job import Job
from aliquot.host.ledger.survey import Survey
from aliquot.host.state import boot_id
from aliquot.model.request import Request
from aliquot.support.errors import InputError

EVICTED_STATUS = 123
OUT_OF_TIME_STATUS = 124  # as timeout(1) gives
NO_STATUS = 125  # of a job that never ran, or whose status is lost

_SIGTERM = 15
# When a keeper is killed, its parent records the job's status, a moment after the job's end has become visible.
_LATE_STATUS_S = 2


class Result(NamedTuple):
    state: Literal["succeeded", "failed"] | StopReason
    status: int
    note: str = ""
    ended_at: float | None = None
    peak_memory_mib: int | None = None


class Found(NamedTuple):
    job: Job
    home: Home
    folder: JobFolder

    def result(self) -> Result | None:
        """Return None while the job waits or runs."""
        folder = self.folder
        if folder.stage == "active" and (folder.is_alive() or folder.never_ran(self.job)):
            return None
        outcome = folder.outcome()
        if folder.stage == "queued" and outcome.stop is None:
            return None
        if not os.path.lexists(folder.path):  # It moved while we looked.
            return None
        result = result_of(self.job, outcome)
        # A program may handle SIGTERM and exit with 0, which a script would take for finished work.
        if result.state == "cancelled" and result.status == 0:
            return result._replace(status=status_for_signal(_SIGTERM))
        return result


def result_of(job: Job, outcome: Outcome) -> Result:
    stop, exit, peak = outcome
    peak_mib = peak.memory_mib if peak else None
    if stop:
        ended_at = max(stop.at, exit.at) if exit else stop.at
        return Result(stop.reason, _status_after(stop, outcome), stop.note, ended_at, peak_mib)
    if exit:
        return Result("failed" if exit.status else "succeeded", exit.status, "", exit.at, peak_mib)
    return Result("lost", NO_STATUS, _why_lost(job), None, peak_mib)


def _status_after(stop: Stop, outcome: Outcome) -> int:
    if stop.reason in ("timed-out", "idle"):
        return OUT_OF_TIME_STATUS
    if stop.reason == "evicted":
        return EVICTED_STATUS
    if stop.reason != "cancelled":
        return NO_STATUS
    return outcome.exit.status if outcome.exit else status_for_signal(_SIGTERM)


def _why_lost(job: Job) -> str:
    if not job.boot_id:
        return "its files are damaged"
    if job.boot_id != boot_id():
        return f"the machine was restarted while it {'ran' if job.slices else 'waited'}"
    if job.slices:
        return "its keeper was killed, so its exit status is unknown"
    return "it was killed while it waited"


class Results:
    def __init__(self) -> None:
        self._homes = Homes()
        self._seen_lost_at: dict[int, float] = {}

    def find(self, job_id: int) -> Found | None:
        # Ours first, so that no other user can answer for a job of ours by naming a folder after it.
        for home in sorted(self._homes.all(), key=lambda home: home.uid != os.geteuid()):
            while folder := home.find(job_id):
                job = _job_in(folder, home, job_id)
                if os.path.lexists(folder.path):
                    return Found(job, home, folder)
        return None

    def require(self, job_id: int) -> Found:
        found = self.find(job_id)
        if found is None:
            raise _not_found(job_id)
        return found

    def final(self, found: Found) -> Result | None:
        """Return a job's result once it can no longer change."""
        result = found.result()
        if result is None or result.state != "lost" or found.job.boot_id != boot_id():
            return result
        seen_at = self._seen_lost_at.setdefault(found.job.id, time.monotonic())
        return result if time.monotonic() - seen_at > _LATE_STATUS_S else None

    def check_dependencies(self, job: Job) -> Stop | bool:
        """Return why a job can never start, or else whether all that it comes after have succeeded."""
        all_have_ended = True
        for job_id in job.after:
            found = self.find(job_id)
            if found is None:
                return stop_now("skipped", f"it came after job {job_id}, which is no longer known")
            result = self.final(found)
            if result is None:
                all_have_ended = False
            elif result.state != "succeeded":
                return stop_now("skipped", f"it came after job {job_id}, which did not succeed ({result.state})")
        return all_have_ended

    def awaited(self) -> dict[int, int]:
        """Return the jobs that a waiting job comes after, each with one such job."""
        return {
            job_id: job.id for job in Survey().take(self._homes.all()).jobs if not job.slices for job_id in job.after
        }

    def ended(self) -> Iterator[tuple[Found, Result]]:
        """Give every user's jobs that have ended, including those that their owner has not archived yet."""
        for home in self._homes.all():
            for job_id in sorted({*home.ids("queued"), *home.ids("active"), *home.ids("ended")}):
                folder = home.find(job_id)
                if folder is None:
                    continue
                found = Found(_job_in(folder, home, job_id), home, folder)
                if result := found.result():
                    yield found, result


def live_old_job(job_id: int) -> Job | None:
    """Return the job if it is one of release 0.1.0, and runs or waits."""
    from aliquot.host.ledger.index import read_old_jobs  # here, since a client of the service needs no database

    return next((job for job in read_old_jobs() if job.id == job_id and folder_of(job).is_alive()), None)


def _not_found(job_id: int) -> InputError:
    if live_old_job(job_id):
        return InputError(
            f"job {job_id} is from an older Aliquot, which keeps no status or output. "
            "It has ended once aliquot jobs no longer lists it."
        )
    return InputError(f"there is no job {job_id}. See aliquot jobs --all.")


def _job_in(folder: JobFolder, home: Home, job_id: int) -> Job:
    try:
        return folder.job(home.uid) or _damaged_job(job_id, home)
    except NewerFormatError:
        if home.uid == os.geteuid():
            raise
        return _damaged_job(job_id, home)  # Another user's file must not keep us from our own jobs' results.


def _damaged_job(job_id: int, home: Home) -> Job:
    return Job(job_id, home.uid, 0, (), Request("unknown"), frozenset(), 0, home=str(home.path))
