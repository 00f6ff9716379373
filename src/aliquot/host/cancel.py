"""Ends a job."""

import os
import signal
import time
from contextlib import suppress

from aliquot.host.ledger import Ledger
from aliquot.host.processes import ProcessTree, lock_holders
from aliquot.support.errors import AliquotError, InputError

_KILL_S = 10


def cancel_jobs(ledger: Ledger, job_ids: list[int], grace_s: float) -> None:
    """Asks every process of each job to end, and kills those that are left after `grace_s`."""
    jobs = {job.id: job for job in ledger.jobs()}
    for job_id in job_ids:
        if job_id not in jobs:
            raise InputError(f"there is no job {job_id}. It may have ended: see aliquot jobs.")
        if os.getuid() not in (0, jobs[job_id].uid):
            raise InputError(f"job {job_id} is another user's. Ask them, or an administrator, to cancel it.")

    # Waiting jobs first, or they would start in the room that the others leave.
    alive = [ledger.folder(job_id) for job_id in sorted(job_ids, key=lambda job_id: bool(jobs[job_id].slices))]
    began = time.monotonic()
    asked: set[int] = set()
    while alive := [folder for folder in alive if folder.is_alive()]:
        waited_s = time.monotonic() - began
        if waited_s > grace_s + _KILL_S:
            raise AliquotError(
                f"job {alive[0].path.name} has processes that won't end, or that can't be reached from here."
            )
        for folder in alive:
            tree = ProcessTree()
            # A shell that saw its child end first would carry on, and might exit 0.
            for pid in tree.parents_first(tree.with_descendants(lock_holders(folder)) - {os.getpid()}):
                # A stopped process has to be continued to act on the signal.
                numbers = (
                    [signal.SIGKILL]
                    if waited_s >= grace_s
                    else []
                    if pid in asked
                    else [signal.SIGTERM, signal.SIGCONT]
                )
                asked.add(pid)
                for number in numbers:
                    with suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, number)
        time.sleep(0.05)
