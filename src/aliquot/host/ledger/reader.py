"""Reads the ledger for a process that may have no right to write it, and must not hold jobs up."""

from aliquot.host.folders.home import Homes
from aliquot.host.job import Job
from aliquot.host.ledger.client import ServiceClient
from aliquot.host.ledger.index import read_old_jobs
from aliquot.host.ledger.presence import has_service
from aliquot.host.state import ledger_path

_SERVICE_TIMEOUT_S = 1.5


class LedgerReader:
    def __init__(self) -> None:
        self._homes = Homes()

    def started(self) -> list[Job] | None:
        """Return the jobs that were given slices, though some may have ended. None if there is no ledger."""
        if has_service():
            return ServiceClient(timeout_s=_SERVICE_TIMEOUT_S, patience_s=0).running()
        homes = self._homes.all()
        if not homes and not ledger_path().exists():
            return None
        jobs = read_old_jobs()
        for home in homes:
            for job_id in home.ids("active"):
                if job := home.folder("active", job_id).job(home.uid):
                    jobs.append(job)
        return sorted((job for job in jobs if job.slices), key=lambda job: job.id)
