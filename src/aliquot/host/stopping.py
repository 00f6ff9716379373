"""Ends a job's processes."""

import os
import signal
import time
from contextlib import suppress

from aliquot.host.folders.job_folder import folder_of
from aliquot.host.folders.outcome import Stop, stop_now
from aliquot.host.job import Job
from aliquot.host.processes import ProcessTree, is_dispatcher, is_keeper, lock_holders
from aliquot.support.text import duration_text

GRACE_S = 10
STEP_S = 0.05

_KEEPERS_EXTRA_S = 2  # A keeper outlives the job's processes, to record how they ended.


def out_of_time(job: Job) -> Stop:
    return stop_now("timed-out", f"it reached its time limit of {duration_text(job.time_s or 0)}")


def evicted(job: Job, for_job: int) -> Stop:
    guaranteed_mib = job.slices_in_force[0].guaranteed_mib
    why = f"it had borrowed memory beyond its {guaranteed_mib} MiB, and job {for_job} needed it"
    return stop_now("evicted", f"{why}. A job that stays within its --memory is never evicted")


class Stopper:
    """Asks every process of a job to end, and kills those that are left after `grace_s`. It never waits."""

    def __init__(self, job: Job, grace_s: float = GRACE_S) -> None:
        self._job = job
        self._grace_s = grace_s
        self._began = time.monotonic()
        self._asked: set[int] = set()

    @property
    def overdue_s(self) -> float:
        return time.monotonic() - self._began - self._grace_s

    def step(self) -> None:
        """Call this every `STEP_S` for as long as the job lives."""
        for pid in self._processes():
            if self.overdue_s >= (_KEEPERS_EXTRA_S if is_keeper(pid) else 0):
                _send(pid, signal.SIGKILL)
            elif pid not in self._asked:
                _send(pid, signal.SIGTERM)
                _send(pid, signal.SIGCONT)  # A stopped process has to be continued to act on the signal.
                self._asked.add(pid)

    def _processes(self) -> list[int]:
        # A dispatcher holds a job's lock while it starts the job.
        holders = [pid for pid in lock_holders(folder_of(self._job), self._job.uid) if not is_dispatcher(pid)]
        tree = ProcessTree()
        pids = tree.of_roots(holders) - {os.getpid()}
        # A shell that saw its child end first would carry on, and might exit 0.
        return tree.parents_first(pids)


def _send(pid: int, signal_number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal_number)
