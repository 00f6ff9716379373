"""A dispatcher's own running jobs: watches them, and records what they used."""

import math
import os
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from aliquot.host.child import exit_status
from aliquot.host.detached.launch import SavedLaunch, read_launch
from aliquot.host.detached.recording import record
from aliquot.host.folders import output
from aliquot.host.folders.home import Home, home_of
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.folders.outcome import Exit
from aliquot.host.job import Job
from aliquot.host.ledger.ledger import Ledger
from aliquot.host.ledger.presence import ServiceDownError
from aliquot.host.machine import Machine
from aliquot.host.results import result_of
from aliquot.host.upkeep import forget_now_and_then
from aliquot.host.watch import JobWatch
from aliquot.model.use import JobUse
from aliquot.support.errors import AliquotError

# Writing the history waits for the disk, so it is not done between one job's end and the next one's start.
_REMEMBER_AFTER_S = 1


class _Running(NamedTuple):
    watch: JobWatch
    launch: SavedLaunch | None


class RunningJobs:
    def __init__(self, home: Home, machine: Machine, ledger: Ledger) -> None:
        self._home = home
        self._machine = machine
        self._ledger = ledger
        self._running: dict[int, _Running] = {}
        self._jobs_by_pid: dict[int, Job] = {}  # of their commands
        self._unremembered: list[JobUse] = []
        self._remember_at = math.inf

    def __bool__(self) -> bool:
        return bool(self._running or self._unremembered)

    def adopt(self, job: Job) -> None:
        if job.id in self._running:
            return
        folder = folder_of(job)
        launch = read_launch(folder)
        idle_timeout_s = launch.idle_timeout_s if launch else None
        watch = JobWatch(job, self._machine, self._ledger, idle_timeout_s, partial(output.tell, folder.output_file))
        self._running[job.id] = _Running(watch, launch)

    def know_command(self, job: Job, pid: int) -> None:
        self._jobs_by_pid[pid] = job

    def collect_children(self) -> None:
        """Our children are keepers, and the commands of those that were killed."""
        with suppress(ChildProcessError):
            while True:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                job = self._jobs_by_pid.pop(pid, None)
                if job and folder_of(job).outcome().exit is None:
                    _record_end(job, exit_status(wait_status))

    def look(self) -> float:
        """Do what is due. Return how long it is until more is."""
        pause_s = math.inf
        for running in list(self._running.values()):
            if folder_of(running.watch.job).is_alive():
                pause_s = min(pause_s, running.watch.look())
            else:
                self._finish(running)
        if time.monotonic() >= self._remember_at:
            self._remember()
        return pause_s

    def _finish(self, running: _Running) -> None:
        job = running.watch.job
        self.collect_children()
        del self._running[job.id]
        self._jobs_by_pid = {pid: other for pid, other in self._jobs_by_pid.items() if other.id != job.id}
        use = running.watch.finish(result_of(job, folder_of(job).outcome()).status)
        if not record(job, running.launch, use):
            return
        self._unremembered.append(use)
        self._remember_at = min(self._remember_at, time.monotonic() + _REMEMBER_AFTER_S)

    def _remember(self) -> None:
        try:
            self._ledger.remember(self._unremembered)
        except ServiceDownError:
            self._remember_at = time.monotonic() + _REMEMBER_AFTER_S
            return
        except AliquotError:
            pass  # Only advice goes by the history.
        self._unremembered = []
        self._remember_at = math.inf
        forget_now_and_then(self._home)


def _record_end(job: Job, status: int) -> None:
    """Do what the job's keeper would have done, had it not been killed."""
    folder = home_of(job).find(job.id) or folder_of(job)  # Any command may have archived it by now.
    if stop := folder.outcome().stop:
        output.tell(folder.output_file, f"job {job.id} was ended: {stop.note}.")
    folder.note(Exit(status, time.time()))
