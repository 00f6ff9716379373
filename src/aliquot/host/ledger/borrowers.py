"""Reads what elastic jobs do with their loans."""

import time
from collections.abc import Iterable

from aliquot.drivers.limiter import read_wishes
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.job import Job
from aliquot.host.ledger.survey import ABSENT_S
from aliquot.host.loans import Borrower


def read_borrowers(jobs: Iterable[Job], are_enforced: bool) -> dict[int, Borrower]:
    """Return the elastic jobs whose loans can be had back, by their numbers.

    Only a job's steward gives a loan back, unless they `are_enforced` by the service.
    """
    borrowers = {}
    for job in jobs:
        if not job.is_elastic:
            continue
        folder = folder_of(job)
        if not are_enforced and abs(time.time() - folder.steward_seen_at()) > ABSENT_S:
            continue
        wishes = read_wishes(folder.counters_file, job.slices)
        borrowers[job.id] = Borrower(wishes.held_mib, wishes.least_mib, folder.outcome().stop is not None)
    return borrowers
