"""What the service does unasked, about once a second."""

import asyncio
import logging
import os
import pwd
import time

from aliquot.drivers.procfs import user_name
from aliquot.host.daemon.admissions import Admissions
from aliquot.host.daemon.answers import end_jobs
from aliquot.host.folders.home import Home, home_of
from aliquot.host.job import Job
from aliquot.host.machine import Machine
from aliquot.host.outsiders import find_outsiders
from aliquot.host.state import boot_id
from aliquot.host.stopping import GRACE_S, out_of_time
from aliquot.host.upkeep import start_dispatcher
from aliquot.support.errors import AliquotError
from aliquot.support.text import printable

_KEEPERS_MARGIN_S = 2  # A job's keeper ends it on time, unless its owner has stopped or killed the keeper.
_SILENT_DISPATCHER_S = 3
_RESTART_EVERY_S = 5
_OUTSIDERS_EVERY_S = 10
_SYSTEMDS_OWN = ("NOTIFY_SOCKET", "INVOCATION_ID", "JOURNAL_STREAM")

_log = logging.getLogger(__name__)


class Rounds:
    def __init__(self, admissions: Admissions, machine: Machine) -> None:
        self._admissions = admissions
        self._machine = machine
        self._ending: dict[int, asyncio.Task[None]] = {}
        self._restarted_at: dict[Home, float] = {}
        self._outsiders: set[tuple[int, str]] = set()
        self._outsiders_at = 0.0

    def make_one(self) -> None:
        self._machine.rescan()
        jobs = self._admissions.live().jobs
        self._end_overdue(jobs)
        self._restart_dispatchers(jobs)
        if time.monotonic() - self._outsiders_at > _OUTSIDERS_EVERY_S:
            self._outsiders_at = time.monotonic()
            self._report_outsiders(jobs)
        self._admissions.save()

    def _end_overdue(self, jobs: list[Job]) -> None:
        for job in jobs:
            deadline = job.deadline_clock_s
            if deadline is None or job.boot_id != boot_id() or job.id in self._ending:
                continue
            if time.monotonic() > deadline + _KEEPERS_MARGIN_S:
                self._ending[job.id] = asyncio.create_task(self._end(job))

    async def _end(self, job: Job) -> None:
        try:
            await end_jobs([job], out_of_time(job), GRACE_S, self._admissions)
        except AliquotError as error:
            _log.warning("%s", error)
        finally:
            del self._ending[job.id]

    def _restart_dispatchers(self, jobs: list[Job]) -> None:
        """After a reboot or a kill, nobody has to log in for their jobs to go on."""
        now = time.monotonic()
        homes = {home_of(job) for job in {job.home: job for job in jobs if job.detached}.values()}
        self._restarted_at = {home: at for home, at in self._restarted_at.items() if now - at < _RESTART_EVERY_S}
        for home in homes - self._restarted_at.keys():
            is_silent = abs(time.time() - home.dispatched_at()) > _SILENT_DISPATCHER_S
            if is_silent and os.geteuid() in (0, home.uid):
                self._restarted_at[home] = now
                _restart_dispatcher(home)

    def _report_outsiders(self, jobs: list[Job]) -> None:
        found = {(outsider.pid, outsider.device_id): outsider for outsider in find_outsiders(jobs, self._machine)}
        for key in found.keys() - self._outsiders:
            outsider = found[key]
            _log.warning(
                "process %d (%s) of %s holds %s MiB of GPU %d outside Aliquot.",
                outsider.pid,
                printable(outsider.program or "unknown"),
                outsider.user or "an unknown user",
                outsider.memory_mib,
                outsider.index,
            )
        self._outsiders = set(found)


def _restart_dispatcher(home: Home) -> None:
    try:
        account = pwd.getpwuid(home.uid)
    except KeyError:
        _log.warning("the jobs of %s wait, since there is no such account.", user_name(home.uid))
        return
    variables = {name: value for name, value in os.environ.items() if name not in _SYSTEMDS_OWN}
    start_dispatcher(home, variables | {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name})
