"""Looks after a running job from its keeper's parent: measures it, and ends it if it stays idle."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from aliquot.drivers import procfs
from aliquot.drivers.base import Say
from aliquot.host.background import wake_steward
from aliquot.host.folders.home import as_it_is_now
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.folders.outcome import Peak, Stop, stop_now
from aliquot.host.job import Job
from aliquot.host.ledger.ledger import Ledger
from aliquot.host.machine import Machine
from aliquot.host.meter import JobMeter
from aliquot.host.stopping import GRACE_S, STEP_S, Stopper, out_of_time
from aliquot.host.usage import Reading, measure
from aliquot.model.use import USE_VERSION, JobUse
from aliquot.support.text import duration_text

_LONGEST_WARNING_S = 300
_IDLE_INTERVAL_S = 1  # A reading covers at least the last second, so no work falls between two of them.
_EVICTION_POLL_S = 0.25


class IdleTimer:
    """A job is idle while it runs nothing on any of its devices, and the memory that it holds stays the same."""

    def __init__(self, timeout_s: float, now: float) -> None:
        self._timeout_s = timeout_s
        self._warning_s = min(timeout_s / 2, _LONGEST_WARNING_S)
        self._active_at = now
        self._warned_at: float | None = None
        self._counts: list[tuple[int | None, int]] | None = None  # those that change only with use

    def observe(self, readings: list[Reading], now: float) -> Stop | str | None:
        """Return why the job is to end, or a warning for it."""
        counts = [(reading.memory_mib, reading.paid_until_ns) for reading in readings]
        has_changed = self._counts is not None and counts != self._counts
        self._counts = counts
        # A job is never ended for use that could not be read.
        if has_changed or any(reading.is_busy is not False for reading in readings):
            self._active_at = now
            self._warned_at = None
            return None
        if self._warned_at is None and now - self._active_at >= self._timeout_s - self._warning_s:
            self._warned_at = now
            idle = duration_text(round(now - self._active_at))
            left = duration_text(self._warning_s)
            return f"has not used its slice for {idle}, and will be ended in {left} unless it does (--idle-timeout)"
        if self._warned_at is not None and now - self._warned_at >= self._warning_s:
            return stop_now("idle", f"it did not use its slice for {duration_text(self._timeout_s)}")
        return None


class JobWatch:
    def __init__(self, job: Job, machine: Machine, ledger: Ledger, idle_timeout_s: float | None, say: Say) -> None:
        self.job = job
        self._folder = folder_of(job)
        self._ledger = ledger
        self._restoring = threading.Lock()
        self._say = say
        self._meter = JobMeter(
            job.slices, machine, self._folder.counters_file, lambda: measure(job, machine), job.started_clock_s
        )
        self._idle_timer = IdleTimer(idle_timeout_s, time.monotonic()) if idle_timeout_s else None
        self._stopper: Stopper | None = None
        self._awaits_eviction = job.is_elastic
        self._interval_s = _IDLE_INTERVAL_S
        self._read_at = time.monotonic() + self._interval_s

    def look(self) -> float:
        """Do what is due. Return how long it is until more is."""
        now = time.monotonic()
        if now >= self._read_at:
            self._follow_size()
            with suppress(OSError):
                self._check_idleness(self._meter.take_readings(self._interval_s), now)
            self._check_time(now)
            self._check_steward()
            with self._restoring:
                self._ledger.restore_if_deleted()
            self._interval_s = _IDLE_INTERVAL_S if self._idle_timer else self._meter.interval_s
            self._read_at = max(self._read_at, now - self._interval_s) + self._interval_s
        if self._stopper:
            self._stopper.step()
            return STEP_S
        pause_s = max(0, self._read_at - time.monotonic())
        if self._awaits_eviction:
            self._announce_eviction()
            return min(pause_s, _EVICTION_POLL_S)
        return pause_s

    def look_in_background(self) -> None:
        """On a thread, so that a driver that hangs keeps no signal from the job."""

        def run() -> None:
            while True:
                time.sleep(self.look())

        threading.Thread(target=run, daemon=True).start()

    def finish(self, status: int) -> JobUse:
        # Never released: restoring changes the umask, and the caller goes on to make files.
        self._restoring.acquire()
        self._follow_size()
        devices = self._meter.finish()
        peaks_mib = [use.peak_memory_mib for use in devices.values() if use.peak_memory_mib is not None]
        if peaks_mib:  # For whole GPUs there is no other record of it.
            self._folder.note(Peak(max(peaks_mib)))
        began = self.job.started_at or 0
        return JobUse(USE_VERSION, procfs.user_name(os.getuid()), self.job.name, began, status, devices)

    def _follow_size(self) -> None:
        job = as_it_is_now(self.job)
        self._meter.resize(job.slices_in_force, job.outgrown_refusals)

    def _check_idleness(self, readings: list[Reading], now: float) -> None:
        if self._idle_timer is None or self._stopper:
            return
        verdict = self._idle_timer.observe(readings, now)
        if isinstance(verdict, Stop):
            self._stop(verdict)
        elif verdict:
            self._say(f"job {self.job.id} {verdict}.")

    def _check_time(self, now: float) -> None:
        """The keeper ends a job at its time limit, unless it has been killed."""
        deadline = self.job.deadline_clock_s
        if deadline is None or now < deadline + _IDLE_INTERVAL_S or self._stopper:
            return
        if not self._has_keeper():
            self._stop(out_of_time(self.job))

    def _check_steward(self) -> None:
        """The keeper starts a job's steward, unless it has been killed."""
        may_need_one = self.job.is_elastic or self._folder.resize_lock.is_marked()
        if may_need_one and not self._has_keeper():
            wake_steward(self.job, os.environ)

    def _announce_eviction(self) -> None:
        """Say why the job has been signalled, while it still has time to save its work."""
        stop, exit, _ = self._folder.outcome()
        if stop is None:
            return
        self._awaits_eviction = False
        if stop.reason == "evicted" and exit is None:
            self._say(f"job {self.job.id} is being evicted, and has {GRACE_S} s to exit: {stop.note}.")

    def _has_keeper(self) -> bool:
        keeper = self._folder.keeper_pid()
        return keeper is not None and procfs.parent(keeper) is not None

    def _stop(self, stop: Stop) -> None:
        self._folder.note(stop)
        self._stopper = Stopper(self.job)


def write_record(use: JobUse, path: Path, say: Say) -> None:
    """A failure is only reported, since the exit status is the job's own."""
    try:
        path.write_bytes(msgspec.json.encode(use) + b"\n")
    except OSError as error:
        say(f"--record: {path}: {error.strerror}.")
