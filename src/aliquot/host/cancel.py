"""Ends a job."""

import os
import signal
import time
from contextlib import suppress

from aliquot.host.job_folder import JobFolder
from aliquot.host.ledger import Ledger
from aliquot.host.processes import ProcessTree, lock_holders
from aliquot.support.errors import AliquotError, InputError

_KILL_S = 10  # how long a killed process may take to go
_POLL_S = 0.05


def cancel_jobs(ledger: Ledger, job_ids: list[int], grace_s: float) -> None:
    """Ask every process of each job to end, and kill those that are left after `grace_s`."""
    jobs = {job.id: job for job in ledger.jobs()}
    for job_id in job_ids:
        if job_id not in jobs:
            raise InputError(f"there is no job {job_id}. It may have ended: see aliquot jobs.")
        if os.getuid() not in (0, jobs[job_id].uid):
            raise InputError(f"job {job_id} is another user's. Ask them, or an administrator, to cancel it.")

    # Waiting jobs first, or they would start in the room that the others leave.
    waiting_first = sorted(job_ids, key=lambda job_id: bool(jobs[job_id].slices))
    folders = [ledger.folder(job_id) for job_id in waiting_first]
    began = time.monotonic()
    asked: set[int] = set()
    while True:
        folders = [folder for folder in folders if folder.is_alive()]
        if not folders:
            return
        waited_s = time.monotonic() - began
        if waited_s > grace_s + _KILL_S:
            job_name = folders[0].path.name
            raise AliquotError(f"job {job_name} has processes that won't end, or that can't be reached from here.")
        for folder in folders:
            for pid in _processes_of(folder):
                if waited_s >= grace_s:
                    _send(pid, signal.SIGKILL)
                elif pid not in asked:
                    _send(pid, signal.SIGTERM)
                    _send(pid, signal.SIGCONT)  # A stopped process has to be continued to act on the signal.
                    asked.add(pid)
        time.sleep(_POLL_S)


def _processes_of(folder: JobFolder) -> list[int]:
    tree = ProcessTree()
    pids = tree.with_descendants(lock_holders(folder)) - {os.getpid()}
    # A shell that saw its child end first would carry on, and might exit 0.
    return tree.parents_first(pids)


def _send(pid: int, signal_number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal_number)
