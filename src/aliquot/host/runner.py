"""Takes a job in the foreground from its request, through the queue, to its exit status."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from aliquot.drivers.base import Launch, Say
from aliquot.host.child import (
    PASSED_ON,
    CommandError,
    attend,
    hold_signals,
    reap,
    spawn,
    status_for_signal,
    wait_for_signal,
)
from aliquot.host.folders.home import home_of
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.folders.outcome import Exit, Stop, stop_now
from aliquot.host.job import Job
from aliquot.host.keeper import Keeper, fork_keeper
from aliquot.host.ledger.ledger import Ledger
from aliquot.host.ledger.schedule import UnknownJobError
from aliquot.host.machine import Machine
from aliquot.host.request import RunOptions
from aliquot.host.results import NO_STATUS, Results, result_of
from aliquot.host.starter import environment_for, try_start
from aliquot.host.state import DiskFullError
from aliquot.host.submission import busy, describe_wait, drafting, propose, refuse_inside_a_slice
from aliquot.host.upkeep import forget_now_and_then, tend_own_jobs
from aliquot.host.waiting import Waiting
from aliquot.host.watch import JobWatch, write_record
from aliquot.support.errors import AliquotError, BusyError

_POLL_S = 0.1
_RESCAN_S = 2
_LONGEST_RESCAN_S = 10
_FRONT_OF_QUEUE = 8  # This many waiting processes watch the running jobs closely.
# A job that has room, and only lets an earlier one start first, doesn't count as waiting for this long.
_COURTESY_S = 5
_COURTESY_POLL_S = 0.02
_RECALL_S = 30  # With --no-wait, lent memory is waited for this long.
_TICK_S = 0.02  # A file's time can be this far behind.


def run_job(command: Sequence[str], options: RunOptions, say: Say) -> int:
    refuse_inside_a_slice()
    tend_own_jobs()
    signal_mask = hold_signals()
    machine = Machine()
    ledger = Ledger(machine, say)
    proposal = propose(command, options, machine, say)
    with drafting(proposal, command) as draft:
        lock = draft.take_lock()
        job = ledger.submit(proposal, draft)

    try:
        started = _Waiter(job, lock, options, ledger, machine, say).wait_for_slices()
        if isinstance(started, int):
            _end_unrun(job, started)
            return started
        environment = environment_for(started, Launch(command, options.visible_as, say), machine)
    except AliquotError as error:
        if options.wait:
            _end_unrun(job, error.exit_status)
        else:
            folder_of(job).remove()
        raise

    watch = JobWatch(started, machine, ledger, options.idle_timeout_s, say)
    keeper = fork_keeper(started, lock, lambda: spawn(command, environment, signal_mask))
    status = _attend(started, command, keeper, watch, say)

    use = watch.finish(status)
    if options.record:
        write_record(use, options.record, say)
    try:
        ledger.remember([use])
    except AliquotError as error:
        say(f"the job's use is not in the history: {str(error).removesuffix('.')}.")
    forget_now_and_then(home_of(job))
    return status


def _end_unrun(job: Job, status: int) -> None:
    folder = folder_of(job)
    folder.note(Exit(status, time.time()))
    folder.archive()


def _attend(job: Job, command: Sequence[str], keeper: Keeper, watch: JobWatch, say: Say) -> int:
    """Return the job's exit status, though the children of its command may live on."""
    folder = folder_of(job)
    pid = keeper.receive()
    if pid is None:
        raise AliquotError("the job was killed while it was starting.")
    if pid < 0:
        raise CommandError(command[0], -pid)
    os.set_blocking(keeper.reports, False)
    watch.look_in_background()

    def ended() -> int | None:
        with suppress(BlockingIOError):
            status = keeper.receive()
            if status is not None:
                return status
            # The keeper is dead. It left the command to us, unless it took the command's status with it.
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                recorded = folder.outcome().exit
                return recorded.status if recorded else status_for_signal(signal.SIGKILL)
        status = reap(pid)
        if status is not None:
            folder.note(Exit(status, time.time()))
        return status

    status = attend(pid, ended)
    outcome = folder.outcome()
    if outcome.stop is None:
        return status
    say(f"job {job.id} was ended: {outcome.stop.note}.")
    return result_of(job, outcome._replace(exit=Exit(status, time.time()))).status


class _Waiter:
    """This process's job, from when it is in the ledger until it has its slices."""

    def __init__(self, job: Job, lock: int, options: RunOptions, ledger: Ledger, machine: Machine, say: Say) -> None:
        self._job = job
        self._lock = lock
        self._options = options
        self._ledger = ledger
        self._machine = machine
        self._say = say
        self._results = Results()
        self._rescanned_at = time.monotonic()

    def wait_for_slices(self) -> Job | int:
        """Return the job with its slices, or else the status with which it ends."""
        began = time.monotonic()
        told: Waiting | None = None
        has_reclaimed = False
        while True:
            asked_at = time.time()
            try:
                decision = self._try()
            except UnknownJobError:
                if folder_of(self._job).outcome().stop is None:
                    raise
                return self._end(signal.SIGTERM)  # The service has cancelled it, and its signal is on the way.
            if isinstance(decision, Stop):
                folder_of(self._job).note(decision)
                self._say(f"job {self._job.id} is skipped: {decision.note}.")
                return NO_STATUS
            if isinstance(decision, Job):
                if told:
                    self._say(f"job {self._job.id} has started.")
                return decision

            waited_s = time.monotonic() - began
            is_courtesy = decision.has_room and waited_s < _COURTESY_S
            # This lasts, since an evicted job's memory can pass for another program's as it ends.
            has_reclaimed = has_reclaimed or decision.is_reclaiming
            is_owed = has_reclaimed and waited_s < _RECALL_S
            if not (is_courtesy or is_owed or self._options.wait):
                raise busy(self._job, decision, self._machine)
            # A wait with no place is for a fault, which someone may have to mend.
            is_news = told is None or (decision.place is None and decision.reason != told.reason)
            if not is_courtesy and is_news:
                self._say(describe_wait(self._job, decision, self._machine))
                told = decision
            if signal_number := self._wait_for_change(decision, asked_at):
                return self._end(signal_number)

    def _end(self, signal_number: int) -> int:
        folder = folder_of(self._job)
        if stop := folder.outcome().stop:
            self._say(f"job {self._job.id} was ended: {stop.note}.")
        else:
            folder.note(stop_now("cancelled", f"it got {signal.Signals(signal_number).name} while it waited"))
        return status_for_signal(signal_number)

    def _try(self) -> Job | Waiting | Stop:
        dependencies = self._results.check_dependencies(self._job)
        if isinstance(dependencies, Stop):
            return dependencies
        try:
            if not dependencies:
                return self._ledger.why_waiting(self._job) or Waiting(None, "a job that it comes after is ending")
            return try_start(self._job, self._options.core_policy, self._ledger, self._machine)
        except (DiskFullError, BusyError) as error:
            return Waiting(None, str(error).removesuffix("."))

    def _wait_for_change(self, waiting: Waiting, asked_at: float) -> int | None:
        """Wait until a job has gone or shrunk, or other programs may have. Return a signal that ends the wait."""
        # The further back in the queue, the less often we look: a hundred waiters must not take the jobs' CPUs.
        is_at_front = waiting.processes_ahead < _FRONT_OF_QUEUE
        watched = [folder_of(job) for job in waiting.watched if is_at_front or not job.slices]
        if waiting.processes_ahead >= 2 * _FRONT_OF_QUEUE:
            watched = []
        longest_s = min(_RESCAN_S * max(1, waiting.processes_ahead / _FRONT_OF_QUEUE), _LONGEST_RESCAN_S)
        if waiting.has_room:
            longest_s = _COURTESY_POLL_S * (1 + waiting.processes_ahead)
        elif waiting.is_reclaiming or (waiting.is_queue_moving and is_at_front):
            longest_s = _POLL_S

        give_up_at = time.monotonic() + longest_s
        while True:
            with suppress(OSError):
                os.utime(self._lock)  # shows the others that we are still waiting
            left_s = give_up_at - time.monotonic()
            if left_s <= 0 or not all(folder.is_alive() for folder in watched):
                break
            if signal_number := _ending_signal(min(left_s, _POLL_S if watched else _RESCAN_S)):
                return signal_number
            if any(folder.sized_at() > asked_at - _TICK_S for folder in watched):
                break
        if time.monotonic() - self._rescanned_at > _RESCAN_S:
            self._machine.rescan()
            self._rescanned_at = time.monotonic()
        return _ending_signal(timeout_s=0)


def _ending_signal(timeout_s: float) -> int | None:
    """Wait for a signal that should end a waiting job, and return its number."""
    received = wait_for_signal(PASSED_ON, timeout_s)
    if received is None:
        return None
    # A blocked signal is delivered even if it is ignored, as SIGHUP is under nohup.
    if signal.getsignal(received) == signal.SIG_IGN:
        return None
    return received
