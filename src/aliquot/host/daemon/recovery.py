"""Which jobs the service starts with."""

import logging
from contextlib import suppress

from msgspec.structs import replace

from aliquot.drivers.procfs import user_name
from aliquot.host.daemon.rules import as_admitted, why_refused
from aliquot.host.daemon.store import Stored, last_id_of_shared_ledger
from aliquot.host.folders.home import Home
from aliquot.host.job import MOST_WAITING_JOBS, Job
from aliquot.host.ledger.index import MOST_ID, read_old_jobs
from aliquot.host.ledger.survey import Survey
from aliquot.host.limits import Limits
from aliquot.host.machine import Machine
from aliquot.host.queue import next_turn
from aliquot.support.errors import InputError

_log = logging.getLogger(__name__)


def carried_over(homes: list[Home], limits: Limits) -> Stored:
    """Return the jobs as their owners describe them, which is all that there is when the service arrives."""
    found = _jobs_in(homes) + Survey().take([], read_old_jobs()).jobs
    used_ids = [last_id_of_shared_ledger(), *(job.id for job in found)]
    used_ids += [job_id for home in homes for job_id in home.used_ids()]
    last_id = max((job_id for job_id in used_ids if 0 <= job_id < MOST_ID), default=0)

    # Counted from 0 again, since a turn near the highest would leave none for later jobs.
    ranks = {turn: rank for rank, turn in enumerate(sorted({job.turn for job in found}))}
    jobs: dict[int, Job] = {}
    for job in found:
        if job.id in jobs or job.id > last_id:
            _log.warning("job %d of %s is left out, since that can't be its number.", job.id, user_name(job.uid))
            continue
        longest_s = limits.of(job.uid).max_time_s
        if longest_s and not job.slices:
            job = replace(job, time_s=min(job.time_s or longest_s, longest_s))
        jobs[job.id] = replace(job, turn=ranks[job.turn])
    return Stored(jobs, last_id)


def with_latest_jobs(stored: Stored, homes: list[Home], limits: Limits, machine: Machine) -> Stored:
    """Add the jobs that a power cut kept from our files. They may as well be forged, so they count as new ones."""
    jobs = dict(stored.jobs)
    for job in sorted(_jobs_in(homes), key=lambda job: job.id):
        if job.id in jobs or not stored.last_id < job.id <= stored.last_id + MOST_WAITING_JOBS:
            continue
        job = as_admitted(job, limits.of(job.uid), machine)
        if not why_refused(job, jobs.values(), limits.of(job.uid), machine):
            jobs[job.id] = replace(job, turn=next_turn(list(jobs.values()), job.uid))
    return Stored(jobs, max([stored.last_id, *jobs]))


def _jobs_in(homes: list[Home]) -> list[Job]:
    jobs = []
    for home in homes:
        with suppress(InputError):  # One user's folder must not keep the service from starting.
            jobs += Survey().take([home]).jobs
    return jobs
