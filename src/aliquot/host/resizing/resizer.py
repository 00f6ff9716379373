"""Takes one job through a change of size. ledger/sizes.py has the steps."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from aliquot.drivers.base import Say
from aliquot.drivers.limiter import set_limits
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.folders.limiter_files import rewrite_grant
from aliquot.host.job import Job
from aliquot.host.ledger.ledger import Ledger
from aliquot.host.ledger.protocol import Settle
from aliquot.host.ledger.schedule import UnknownJobError
from aliquot.host.processes import is_keeper
from aliquot.host.state import reporting_errors
from aliquot.model.grant import Slice
from aliquot.model.resize import ResizeRefusedError
from aliquot.support.errors import AliquotError
from aliquot.support.native import COUNTERS_LOCKS_FILE


class Resizer:
    def __init__(self, job: Job, ledger: Ledger, say: Say) -> None:
        self._job = job
        self._folder = folder_of(job)
        self._ledger = ledger
        self._say = say

    @contextmanager
    def changing(self, patience_s: float) -> Iterator[None]:
        """Give the sole right to change the job's size. However that ends, the ledger gets the limiter's size."""
        lock = self._folder.resize_lock
        with reporting_errors(Path(self._job.home)):
            descriptor = lock.take(patience_s)
        if descriptor is None:
            raise ResizeRefusedError("busy", "another change of its size is under way. Try again.")
        try:
            if lock.is_marked():
                self._settle()
            with reporting_errors(Path(self._job.home)):
                lock.mark(descriptor)
            self._alert_keeper()
            try:
                yield
            finally:
                self._settle_or_leave(descriptor)
        finally:
            os.close(descriptor)

    def set_limits(self, old: Sequence[Slice], new: Sequence[Slice], *, yielding: bool = False) -> tuple[Slice, ...]:
        locks = self._folder.path / COUNTERS_LOCKS_FILE
        return set_limits(self._folder.counters_file, locks, old, new, yielding=yielding)

    def ring(self) -> None:
        """Wake those who may have room now, or may have to give some back: dispatchers and stewards."""
        with suppress(OSError):
            os.utime(self._folder.path.parent)

    def _alert_keeper(self) -> None:
        """It watches from now until the mark has gone, and starts a steward if we are killed."""
        keeper = self._folder.keeper_pid()
        if keeper and is_keeper(keeper):
            with suppress(OSError):
                os.kill(keeper, signal.SIGCHLD)

    def _settle_or_leave(self, descriptor: int) -> None:
        try:
            self._settle()
            self._folder.resize_lock.clear(descriptor)
        except UnknownJobError:
            pass  # It has ended.
        except AliquotError as error:
            if self._folder.is_alive():
                self._say(f"{error} Job {self._job.id}'s size is put in the ledger once that is mended.")

    def _settle(self) -> None:
        before = self._folder.job(self._job.uid)
        job = self._ledger.amend(self._job, Settle(self._job.id)).job
        with reporting_errors(Path(job.home)):
            rewrite_grant(self._folder.path, job.slices)
        if before and before.slices != job.slices:
            self.ring()
