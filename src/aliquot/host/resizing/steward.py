"""Looks after one job's size, as its owner: `python -m aliquot.host.resizing.steward FOLDER LOCK`.

An elastic job has a steward for as long as it runs. It borrows what the job wishes for, gives back what the job doesn't
need or others do, and ends the job if it holds what another is guaranteed. Any other job gets one only to settle a
resize that was killed. The keeper can't do this itself: it is a fork, in which the vendors' libraries don't work.

LOCK is a descriptor that holds the job's steward lock. If the steward is killed, another goes on from the job's folder.
"""

import math
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from aliquot.drivers.limiter import deny_wishes, is_wishing, read_wishes
from aliquot.host.folders.home import Homes
from aliquot.host.folders.job_folder import JobFolder
from aliquot.host.job import Job
from aliquot.host.keeper import name_process
from aliquot.host.ledger.ledger import Ledger
from aliquot.host.ledger.protocol import Borrow
from aliquot.host.loans import Recall, rounded_limit_mib
from aliquot.host.machine import Machine
from aliquot.host.resizing.resizer import Resizer
from aliquot.host.stalls import disk_shortage
from aliquot.host.state import state_path
from aliquot.host.stopping import STEP_S, Stopper, evicted
from aliquot.model.resize import ResizeRefusedError, with_limits
from aliquot.support.errors import AliquotError

_WISH_S = 0.02  # between looks for a waiting allocation, each of which is one read
_LOOK_S = 0.1
_ASK_S = 1  # between questions to the ledger, while no job comes, goes or changes
_RESCAN_S = 5
_LONGEST_WISH_S = 3  # The limiter itself gives up after 5.
_UNUSED_S = 5  # What a job has not held of its loan for this long goes back.
_LONGEST_YIELD_S = 5  # A job that is stopped in the middle of an allocation can't yield, and is evicted instead.
_LOCK_S = 0.05


class Steward:
    def __init__(self, job: Job, folder: JobFolder) -> None:
        self._job = job
        self._folder = folder
        self._homes = Homes()
        self._machine = Machine()
        self._ledger = Ledger(self._machine, self._log)
        self._resizer = Resizer(job, self._ledger, self._log)
        self._last_logged = ""
        self._moves: list[float] = []
        self._peaks_mib = [0] * len(job.slices)
        # By the monotonic clock.
        self._asked_at = -math.inf
        self._rescanned_at = self._peaks_since = time.monotonic()
        self._recalled_since: float | None = None

    def serve(self, lock: int) -> None:
        """Return once the job has ended, or needs nothing more."""
        look_at = -math.inf
        while True:
            try:
                if time.monotonic() >= look_at:
                    look_at = time.monotonic() + _LOOK_S
                    if not self._look(lock):
                        return
                if is_wishing(self._folder.counters_file):
                    self._answer_wishes()
            except ResizeRefusedError:
                pass  # The job or its size is busy for now.
            except AliquotError as error:
                self._log(str(error))
                time.sleep(_LOOK_S)
            time.sleep(_WISH_S)

    def _look(self, lock: int) -> bool:
        """Return whether there is more to come."""
        job = self._folder.job(self._job.uid)
        if job is None or not self._folder.is_alive():
            return False
        self._know(job)
        with suppress(OSError):
            os.utime(lock)  # shows the others that the job's loan can be had back
        if self._folder.resize_lock.is_abandoned():
            with self._resizer.changing(_LOCK_S):
                return True
        if any(piece.borrowed_mib for piece in job.slices):
            self._obey_recall()
            self._return_unused()
        return job.is_elastic

    # Borrowing

    def _answer_wishes(self) -> None:
        counters = self._folder.counters_file
        wishes = read_wishes(counters, self._job.slices)
        if not wishes.waiting:
            return
        try:
            if self._borrow():
                return
        except ResizeRefusedError as error:
            if error.refusal.cause == "busy":
                raise
            self._log(f"it can't borrow: {error}")
        except AliquotError as error:
            self._log(str(error))
        deny_wishes(counters, wishes)

    def _borrow(self) -> bool:
        """Return False if the waiting allocations can't have the memory."""
        self._rescan_if_due()
        give_up_at = time.monotonic() + _LONGEST_WISH_S
        try:
            with self._resizer.changing(_LOCK_S):
                self._reread()  # It may have been resized since we looked.
                while (has_borrowed := self._ask_for_loan()) is None and time.monotonic() < give_up_at:
                    self._resizer.ring()
                    time.sleep(_LOOK_S)
        finally:
            self._reread()
        return bool(has_borrowed)

    def _ask_for_loan(self) -> bool | None:
        """Return None while other borrowers have yet to yield their idle loans."""
        job = self._job
        wishes = read_wishes(self._folder.counters_file, job.slices)
        if not wishes.waiting:
            return True
        amended, refusal, _ = self._ledger.amend(job, Borrow(job.id, wishes.least_mib, wishes.wanted_mib))
        if refusal:
            return False
        if amended.change is None:
            return None
        self._resizer.set_limits(amended.change.old, amended.change.new)
        self._peaks_since = time.monotonic()
        return True

    # Giving back

    def _obey_recall(self) -> None:
        stop = self._folder.outcome().stop
        if stop and stop.reason == "evicted":  # An earlier steward was killed at it.
            self._end_job()
        recall = self._recall_if_due()
        if recall is None:
            return
        now = time.monotonic()
        self._recalled_since = self._recalled_since or now
        is_overdue = recall.is_claim and now - self._recalled_since > _LONGEST_YIELD_S
        if recall.evicts or is_overdue:
            self._evict(recall)
            return
        self._yield_to([0] * len(self._job.slices))

    def _recall_if_due(self) -> Recall | None:
        moves = self._homes.last_moves()
        is_due = time.monotonic() - self._asked_at > _ASK_S or self._recalled_since is not None
        if moves == self._moves and not is_due:
            return None
        self._moves = moves
        self._asked_at = time.monotonic()
        self._rescan_if_due()
        recall = self._ledger.recall(self._job)
        if recall is None:
            self._recalled_since = None
        return recall

    def _evict(self, recall: Recall) -> None:
        if self._folder.outcome().stop:  # Whoever is ending it chose its grace.
            return
        if disk_shortage(state_path()):  # The other job couldn't start.
            return
        self._machine.rescan()  # A device that has just failed would be of no use to the other job.
        if self._ledger.recall(self._job) == recall:
            self._folder.note(evicted(self._job, recall.for_job))
            self._end_job()

    def _end_job(self) -> None:
        stopper = Stopper(self._job)
        while self._folder.is_alive():
            stopper.step()
            deny_wishes(self._folder.counters_file, read_wishes(self._folder.counters_file, self._job.slices))
            with suppress(OSError):
                os.utime(self._folder.steward_lock)
            time.sleep(STEP_S)
        self._resizer.ring()
        sys.exit()

    def _return_unused(self) -> None:
        held_mib = read_wishes(self._folder.counters_file, self._job.slices).held_mib
        self._peaks_mib = list(map(max, self._peaks_mib, held_mib))
        if time.monotonic() - self._peaks_since < _UNUSED_S:
            return
        limits_mib = list(map(rounded_limit_mib, self._peaks_mib))
        self._peaks_mib = list(held_mib)
        self._peaks_since = time.monotonic()
        pairs = zip(self._job.slices, limits_mib, strict=True)
        if any(piece.borrowed_mib and limit_mib < piece.memory_mib for piece, limit_mib in pairs):
            self._yield_to(limits_mib)

    def _yield_to(self, limits_mib: list[int]) -> None:
        """Lower the job's limits towards these, as far as its guarantees and what it holds allow."""
        with self._resizer.changing(_LOCK_S):
            self._reread()
            old = self._job.slices
            lower_mib = [min(piece.memory_mib, limit_mib) for piece, limit_mib in zip(old, limits_mib, strict=True)]
            self._resizer.set_limits(old, with_limits(old, lower_mib), yielding=True)
        self._reread()

    def _reread(self) -> None:
        self._know(self._folder.job(self._job.uid) or self._job)

    def _know(self, job: Job) -> None:
        if job.slices != self._job.slices:
            self._recalled_since = None
            self._asked_at = -math.inf
        self._job = job

    def _rescan_if_due(self) -> None:
        if time.monotonic() - self._rescanned_at > _RESCAN_S:
            self._machine.rescan()
            self._rescanned_at = time.monotonic()

    def _log(self, text: str) -> None:
        if text != self._last_logged:
            self._last_logged = text
            line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} job {self._job.id}: {text}\n"
            with suppress(OSError):
                os.write(2, line.encode(errors="backslashreplace"))


def main() -> None:
    folder = JobFolder(Path(sys.argv[1]))
    lock = int(sys.argv[2])
    name_process(b"aliquot-steward")
    if job := folder.job(os.geteuid()):
        Steward(job, folder).serve(lock)


if __name__ == "__main__":
    try:
        main()
    except AliquotError as error:
        sys.exit(f"aliquot: {error}")
