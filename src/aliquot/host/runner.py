"""Takes a job from its request, through the queue, to its exit status."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from aliquot.drivers.base import Launch, Say
from aliquot.drivers.procfs import user_name
from aliquot.host.child import PASSED_ON, hold_signals, status_for_signal
from aliquot.host.environment import is_in_a_slice, job_environment
from aliquot.host.history import MOST_NAME_CHARACTERS, name_of, remember
from aliquot.host.job_folder import JobFolder
from aliquot.host.keeper import run_kept
from aliquot.host.ledger import Job, Ledger, LedgerBusyError, Transaction
from aliquot.host.machine import Machine
from aliquot.host.meter import JobMeter
from aliquot.host.queue import decide, next_turn, waiting_ahead_of
from aliquot.host.request import RunOptions, candidate_devices, request_for
from aliquot.host.state import open_to_all
from aliquot.host.usage import measure
from aliquot.model.grant import CorePolicy, Slice
from aliquot.model.use import USE_VERSION, JobUse
from aliquot.placement.reasons import describe_request
from aliquot.support.errors import AliquotError, InputError
from aliquot.support.native import GRANT_FILE, POD_LIMITER_DIR
from aliquot.support.text import printable

_POLL_S = 0.1
_RESCAN_S = 2
_FRONT_OF_QUEUE = 8  # This many waiting jobs watch the running ones closely.
_ABSENT_S = 15  # A waiter that has been stopped for this long keeps its turn, but no longer holds others up.


class BusyError(AliquotError):
    exit_status = os.EX_TEMPFAIL


def run_job(command: Sequence[str], options: RunOptions, say: Say) -> int:
    if (POD_LIMITER_DIR / GRANT_FILE).exists():
        raise InputError("this container already has a slice. Run the command by itself.")
    if is_in_a_slice():
        raise InputError("this job already has a slice, and sees nothing beyond it. Run the command by itself.")
    signal_mask = hold_signals()
    machine = Machine()
    ledger = Ledger()
    devices = candidate_devices(options, machine)
    request = request_for(options, devices, machine, say)

    with ledger.transaction() as transaction:
        turn = next_turn(transaction.jobs, os.getuid())
        job, lock = transaction.submit(turn, command, request, frozenset(device.id for device in devices))
        queued = _QueuedJob(job, lock, ledger, machine, options.core_policy)
        obstacle = queued.try_start(transaction)
    if obstacle is not None:
        why = f"needs {describe_request(request, machine.config)}: {obstacle}"
        if not options.wait:
            raise BusyError(f"busy: the job {why}. Leave out --no-wait to queue.")
        say(f"job {job.id} is waiting. It {why}. See aliquot jobs.")
        if signal_number := queued.wait_until_started():
            return status_for_signal(signal_number)
        say(f"job {job.id} has started.")

    environment = queued.environment(Launch(command, options.visible_as, say))
    began = time.time()
    started = replace(job, slices=queued.slices)
    counters_file = ledger.folder(job.id).counters_file
    meter = JobMeter(started.slices, machine, counters_file, read=lambda: measure(started, ledger, machine))
    status = run_kept(command, environment, signal_mask, lock, on_start=meter.start)

    name = printable(options.name) if options.name else name_of(command)
    use = JobUse(USE_VERSION, user_name(os.getuid()), name[:MOST_NAME_CHARACTERS], began, status, meter.finish())
    _record(use, options.record, say)
    return status


def _record(use: JobUse, path: Path | None, say: Say) -> None:
    """Failures are only reported, since the exit status is the job's own."""
    if path:
        try:
            path.write_bytes(msgspec.json.encode(use) + b"\n")
        except OSError as error:
            say(f"--record: {path}: {error.strerror}.")
    try:
        remember(use)
    except AliquotError as error:
        say(f"the job's use is not in the history: {error}.")


def _ending_signal(timeout_s: float) -> int | None:
    """Wait for a signal that should end a waiting job, and return its number."""
    received = signal.sigtimedwait(PASSED_ON, timeout_s)
    if received is None:
        return None
    # A blocked signal is delivered even if it is ignored, as SIGHUP is under nohup.
    if signal.getsignal(received.si_signo) == signal.SIG_IGN:
        return None
    return received.si_signo


class _QueuedJob:
    """This process's job, from when it is in the ledger until it has its slices and its environment."""

    def __init__(self, job: Job, lock: int, ledger: Ledger, machine: Machine, core_policy: CorePolicy) -> None:
        self._job = job
        self._lock = lock
        self._ledger = ledger
        self._machine = machine
        self._core_policy = core_policy
        self._active_jobs: list[Job] = []
        self._limiter: Path | None = None
        self.slices: tuple[Slice, ...] = ()

    def try_start(self, transaction: Transaction) -> str | None:
        """Return why the job has to wait, or None if it has its slices."""
        if not any(job.id == self._job.id for job in transaction.jobs):
            raise AliquotError(f"job {self._job.id} is no longer in the ledger. Run it again.")
        self._active_jobs = [job for job in transaction.jobs if job.slices or self._is_still_waiting(job)]
        without_jobs = self._machine.without_jobs(transaction.jobs, self._ledger)
        decision = decide(self._job, self._active_jobs, without_jobs)
        if isinstance(decision, str):
            return decision
        self.slices = decision
        transaction.start(self._job, self.slices)
        self._limiter = self._install_limiter()
        return None

    def wait_until_started(self) -> int | None:
        """Return the number of the signal that ended the wait, if one did."""
        while True:
            if signal_number := self._wait_for_change():
                return signal_number
            has_started = False
            with suppress(LedgerBusyError), self._ledger.transaction() as transaction:
                has_started = self.try_start(transaction) is None
            if has_started:
                return None

    def environment(self, launch: Launch) -> dict[str, str]:
        """Call this outside a transaction, since a driver may be slow to answer."""
        variables = {"ALIQUOT_JOB_ID": str(self._job.id)}
        for driver in self._machine.drivers:
            own_slices = [piece for piece in self.slices if driver.owns(piece)]
            variables |= driver.job_environment(own_slices, self._machine.scan, launch)
        if self._limiter is None:
            return job_environment(variables, libraries=[])
        try:
            with open_to_all():
                libraries = self._ledger.folder(self._job.id).install_inheritance(self._limiter, variables)
        except OSError as error:
            raise AliquotError(f"{self._limiter.parent}: {error.strerror}.") from None
        return job_environment(variables, libraries)

    def _is_still_waiting(self, job: Job) -> bool:
        return self._ledger.folder(job.id).touched_at() > time.time() - _ABSENT_S

    def _wait_for_change(self) -> int | None:
        """Wait until a job has gone, or other programs may have. Return the number of a signal that ends the wait."""
        # The further back in the queue, the less often we look: a hundred waiters must not take the jobs' CPUs.
        ahead = waiting_ahead_of(self._job, self._active_jobs)
        watched = self._folders_to_watch(ahead)
        pause_s = _POLL_S if watched else _RESCAN_S
        rescan_at = time.monotonic() + _RESCAN_S * max(1, len(ahead) / _FRONT_OF_QUEUE)
        while all(folder.is_alive() for folder in watched):
            os.utime(self._lock)  # shows the others that we are still waiting
            if signal_number := _ending_signal(pause_s):
                return signal_number
            if time.monotonic() > rescan_at:
                self._machine.rescan()
                break
        return _ending_signal(timeout_s=0)

    def _folders_to_watch(self, ahead: list[Job]) -> list[JobFolder]:
        jobs = []
        if len(ahead) < _FRONT_OF_QUEUE:
            jobs += [job for job in self._active_jobs if job.slices]
        if len(ahead) < 2 * _FRONT_OF_QUEUE:
            jobs += ahead[:_FRONT_OF_QUEUE]
        return [self._ledger.folder(job.id) for job in jobs]

    def _install_limiter(self) -> Path | None:
        """Return the library to preload, if the job needs one."""
        driver = self._machine.driver_of(self.slices[0])
        if not driver.vendor.needs_limiter:
            return None
        folder = self._ledger.folder(self._job.id)
        sizes_mib = {device.id: device.memory_mib for device in self._machine.scan.devices}
        # A job that asked for whole devices may have been given less than their size, beside a desktop.
        request = self._job.request
        asked_for_whole = request.memory_mib is None and request.cores == 100
        fills_them = all(piece.memory_mib >= sizes_mib[piece.id] and piece.cores in (0, 100) for piece in self.slices)
        if not (asked_for_whole or fills_them):
            return folder.install_limiter(self.slices, self._core_policy)
        if len(self.slices) == driver.device_count(self._machine.scan):
            return None  # There is no other device to keep it from.
        whole = tuple(replace(piece, memory_mib=sizes_mib[piece.id], cores=100) for piece in self.slices)
        return folder.install_guard(whole, self._core_policy)
