"""What the service does unasked, about once a second."""

import asyncio
import logging
import math
import os
import pwd
import re
import time

from aliquot.drivers.procfs import user_name
from aliquot.host.cancel import mark
from aliquot.host.daemon.admissions import Admissions
from aliquot.host.daemon.answers import end_jobs
from aliquot.host.folders.home import Home, home_of
from aliquot.host.folders.outcome import Stop, stop_now
from aliquot.host.job import Job
from aliquot.host.ledger import sizes
from aliquot.host.machine import Machine
from aliquot.host.outsiders import find_outsiders
from aliquot.host.stalls import disk_shortage
from aliquot.host.state import boot_id, state_path
from aliquot.host.stopping import GRACE_S, evicted, out_of_time
from aliquot.host.upkeep import start_dispatcher
from aliquot.support.errors import AliquotError
from aliquot.support.text import printable

_KEEPERS_MARGIN_S = 2  # A job's keeper ends it on time, unless its owner has stopped or killed the keeper.
_RECALL_S = GRACE_S + 5  # A borrower's steward has given its loan back by then, unless its owner has stopped it.
_SILENT_DISPATCHER_S = 3
_RESTART_EVERY_S = 5
_SLOW_ROUND_S = 5
# A dispatcher's user can read its variables, so it gets only those that it needs to find Aliquot and the devices.
_PASSED_ON = re.compile(r"ALIQUOT_.*|ASCEND_.*|LC_.*|LANG|LD_LIBRARY_PATH|PATH|PYTHONPATH|TZ")

_log = logging.getLogger(__name__)


class Rounds:
    def __init__(self, admissions: Admissions, machine: Machine) -> None:
        self._admissions = admissions
        self._machine = machine
        self._ending: dict[int, asyncio.Task[None]] = {}
        self._recalled_since: dict[int, float] = {}
        self._restarted_at: dict[Home, float] = {}
        self._outsiders: set[tuple[int, str]] = set()
        self._slow_round_at = -math.inf
        self._without_account: set[int] = set()

    def make_one(self) -> None:
        self._machine.rescan()
        jobs = self._admissions.live().jobs
        self._end_overdue(jobs)
        self._restart_dispatchers(jobs)
        self._evict_overdue(jobs)
        self._admissions.settle_abandoned()
        if time.monotonic() - self._slow_round_at > _SLOW_ROUND_S:
            self._slow_round_at = time.monotonic()
            self._report_outsiders(jobs)
            self._admissions.pass_over_dawdlers()
            for home, job_id in self._admissions.strays():
                mark(home, job_id, stop_now("lost", "the service does not know it"))

    def _end_overdue(self, jobs: list[Job]) -> None:
        for job in jobs:
            deadline = job.deadline_clock_s
            if deadline is None or job.boot_id != boot_id() or job.id in self._ending:
                continue
            if time.monotonic() > deadline + _KEEPERS_MARGIN_S:
                self._ending[job.id] = asyncio.create_task(self._end(job, out_of_time(job)))

    def _evict_overdue(self, jobs: list[Job]) -> None:
        borrowers = [job for job in jobs if job.is_elastic and job.id not in self._ending]
        # On a full disk no loan can be struck off, and no job could start in its place.
        recalls = sizes.recalls(self._admissions.schedule()) if borrowers and not disk_shortage(state_path()) else {}
        now = time.monotonic()
        recalled = [job for job in borrowers if job.id in recalls and recalls[job.id].is_claim]
        self._recalled_since = {job.id: self._recalled_since.get(job.id, now) for job in recalled}
        for job in recalled:
            if now - self._recalled_since[job.id] > _RECALL_S:
                _log.info("job %d of %s has not given its loan back, and is evicted.", job.id, user_name(job.uid))
                self._ending[job.id] = asyncio.create_task(self._end(job, evicted(job, recalls[job.id].for_job)))

    async def _end(self, job: Job, stop: Stop) -> None:
        try:
            await end_jobs([job], stop, GRACE_S, self._admissions)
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
                self._restart_dispatcher(home)

    def _restart_dispatcher(self, home: Home) -> None:
        try:
            account = pwd.getpwuid(home.uid)
        except KeyError:
            if home.uid not in self._without_account:
                self._without_account.add(home.uid)
                _log.warning("the jobs of uid %d wait, since there is no such account.", home.uid)
            return
        variables = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
        variables |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
        start_dispatcher(home, variables)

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
