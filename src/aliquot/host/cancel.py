"""Ends jobs at a user's or an administrator's word."""

import os
import pwd
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from aliquot.drivers.procfs import user_name
from aliquot.host.folders.home import Home, Homes, home_of
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.folders.outcome import Stop, stop_now
from aliquot.host.job import Job
from aliquot.host.ledger.client import ServiceClient
from aliquot.host.ledger.index import read_old_jobs
from aliquot.host.ledger.presence import ServiceDownError, has_service
from aliquot.host.ledger.survey import Survey
from aliquot.host.results import Results, live_old_job
from aliquot.host.stopping import STEP_S, Stopper
from aliquot.support.errors import AliquotError, InputError, one_of

KILL_S = 10  # how long a killed process may take to go

_NO_GROUP = 65534


def cancel_jobs(job_ids: Sequence[int], grace_s: float) -> list[int]:
    """Return, once the jobs have gone, those that were neither running nor waiting. Raise InputError if none was."""
    results = Results()
    found = {job_id: _live_job(job_id, results) for job_id in job_ids}
    jobs = [job for job in found.values() if job]
    passed_over = [job_id for job_id, job in found.items() if job is None]
    uid = os.geteuid()
    are_all_ours = bool(jobs) and all(job.uid == uid for job in jobs)
    # The service knows who is an administrator, and which folder is truly that job's.
    if (passed_over or not are_all_ours) and has_service():
        try:
            ServiceClient().cancel(job_ids, grace_s)
            return passed_over if jobs else []  # With none, it has found a job whose folder we can't.
        except ServiceDownError:
            if uid != 0 and not are_all_ours:
                raise
    if not jobs:
        raise no_such_job(*passed_over)
    for job in jobs:
        if uid not in (0, job.uid):
            raise not_yours(job)
    _cancel(jobs, grace_s)
    return passed_over


def cancel_own_jobs(grace_s: float) -> int:
    """Cancel all of our own, and return how many there were."""
    old_jobs = [job for job in read_old_jobs() if job.uid == os.geteuid()]
    jobs = Survey().take(Homes().own(), old_jobs).jobs
    _cancel(jobs, grace_s)
    return len(jobs)


def cancel_detached_jobs(grace_s: float) -> int:
    """Cancel all of our own that are detached, and return how many there were."""
    jobs = [job for job in Survey().take(Homes().own()).jobs if job.detached]
    _cancel(jobs, grace_s)
    return len(jobs)


def _cancel(jobs: Sequence[Job], grace_s: float) -> None:
    for _ in ending(jobs, cancelled_by(os.geteuid()), grace_s):
        time.sleep(STEP_S)


def cancelled_by(uid: int) -> Stop:
    return stop_now("cancelled", f"it was cancelled by {user_name(uid)}")


def not_yours(job: Job) -> InputError:
    return InputError(f"job {job.id} is another user's. Ask them, or an administrator, to cancel it.")


def no_such_job(*job_ids: int) -> InputError:
    numbers = one_of(map(str, job_ids))
    return InputError(f"there is no job {numbers} running or waiting. See aliquot jobs --all.")


def ending(jobs: Sequence[Job], stop: Stop, grace_s: float) -> Iterator[None]:
    """End the jobs. This yields whenever the caller should let `STEP_S` pass."""
    # Waiting jobs first, or they would start in the room that the others leave. The last first, or one that comes
    # after another would be skipped before it could be cancelled.
    in_order = sorted(jobs, key=lambda job: (bool(job.slices), -job.id))
    for job in in_order:
        if job.home:
            mark(home_of(job), job.id, stop)
    stoppers = {job: Stopper(job, grace_s) for job in in_order}
    while True:
        stoppers = {job: stopper for job, stopper in stoppers.items() if folder_of(job).is_alive()}
        if not stoppers:
            return
        for job, stopper in stoppers.items():
            if stopper.overdue_s > KILL_S:
                raise AliquotError(f"job {job.id} has processes that won't end, or that can't be reached from here.")
            stopper.step()
        yield


def _live_job(job_id: int, results: Results) -> Job | None:
    found = results.find(job_id)
    if found and found.result() is None:
        return found.job
    return live_old_job(job_id)


def mark(home: Home, job_id: int, stop: Stop) -> None:
    """Record why a job ends, which also keeps it from starting. A queued one has then ended."""
    with _acting_as(home.uid), suppress(OSError):
        folder = home.find(job_id)
        if folder is None:
            return
        folder.note(stop)
        if folder.stage == "queued":
            folder.archive()


@contextmanager
def _acting_as(uid: int) -> Iterator[None]:
    """Root writes in a user's folder with only that user's rights, since any name there may be a link."""
    if uid == os.geteuid():
        yield
        return
    try:
        gid = pwd.getpwuid(uid).pw_gid
    except KeyError:
        gid = _NO_GROUP
    own_gid = os.getegid()
    own_groups = os.getgroups()
    os.setgroups([])
    os.setegid(gid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(own_gid)
        os.setgroups(own_groups)
