"""What the service does for each question, given who is asking."""

import asyncio
import logging

import msgspec
from msgspec.structs import replace

from aliquot.drivers.procfs import user_name
from aliquot.host import history, profiling
from aliquot.host.cancel import cancelled_by, ending, no_such_job, not_yours
from aliquot.host.daemon.admissions import Admissions
from aliquot.host.daemon.settings import Settings
from aliquot.host.folders.outcome import Stop
from aliquot.host.job import MOST_NAME_CHARACTERS, Job
from aliquot.host.ledger import protocol, sizes
from aliquot.host.stopping import STEP_S
from aliquot.model.use import JobUse
from aliquot.support.errors import InputError

_HISTORY_MODE = 0o644
_MOST_USE_BYTES = 16 * 1024  # A device takes about 400.

_log = logging.getLogger(__name__)


async def answer(question: protocol.Question, uid: int, admissions: Admissions, settings: Settings) -> object:
    match question:
        case protocol.Submit(proposal):
            return admissions.submit(uid, proposal)
        case protocol.Start(job_id):
            decision = admissions.start(uid, job_id)
            return (
                protocol.Decision(started=decision)
                if isinstance(decision, Job)
                else protocol.Decision(waiting=decision)
            )
        case protocol.PutBack(job_id):
            admissions.put_back(uid, job_id)
        case protocol.Resize() | protocol.Borrow() | protocol.Settle():
            return admissions.amend(uid, question)
        case protocol.WhatToReturn(job_id):
            return sizes.recalls(admissions.schedule()).get(job_id)
        case protocol.WhyWaiting(job_id):
            return admissions.schedule().why_waiting(job_id)
        case protocol.NextDetached(home):
            return admissions.schedule().next_detached(home)
        case protocol.Listing():
            return admissions.schedule().listing()
        case protocol.Running():
            return [job for job in admissions.live().jobs if job.slices]
        case protocol.Remember(uses):
            _remember(uses, uid)
        case protocol.Cancel(job_ids, grace_s):
            await _cancel(job_ids, grace_s, uid, admissions, settings)
        case protocol.Profiling(is_paused, duration_s):
            profiling.store(is_paused, duration_s)
    return None


async def end_jobs(jobs: list[Job], stop: Stop, grace_s: float, admissions: Admissions) -> None:
    # Those that wait leave the ledger first, whatever their owners do to their folders.
    for job in jobs:
        if not job.slices:
            admissions.drop(job.id)
    for _ in ending(jobs, stop, grace_s):
        await asyncio.sleep(STEP_S)


def _remember(uses: list[JobUse], uid: int) -> None:
    own_uses = [replace(use, user=user_name(uid), name=use.name[:MOST_NAME_CHARACTERS]) for use in uses]
    if any(len(msgspec.json.encode(use)) > _MOST_USE_BYTES for use in own_uses):
        raise InputError("that is too long to be one job's use.")
    history.remember(*own_uses, owned_mode=_HISTORY_MODE)


async def _cancel(job_ids: list[int], grace_s: float, uid: int, admissions: Admissions, settings: Settings) -> None:
    live = {job.id: job for job in admissions.live().jobs}
    jobs = [live[job_id] for job_id in dict.fromkeys(job_ids) if job_id in live]
    if job_ids and not jobs:
        raise no_such_job(*job_ids)
    for job in jobs:
        if job.uid != uid and not settings.is_administrator(uid):
            raise not_yours(job)
    for job in jobs:
        _log.info("%s cancels job %d of %s.", user_name(uid), job.id, user_name(job.uid))
    await end_jobs(jobs, cancelled_by(uid), grace_s, admissions)
