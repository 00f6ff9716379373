"""Starts one user's detached jobs, as that user: `python -m aliquot.host.detached.dispatcher HOME LOCK`.

LOCK is a descriptor that holds the home's dispatcher lock. It exits when the user has no job left. All that it knows is
in the jobs' folders, so if it is killed, another goes on where it stopped.
"""

import errno
import gc
import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from aliquot.drivers.base import Launch
from aliquot.host.child import CommandError, hold_signals
from aliquot.host.detached.changes import Changes
from aliquot.host.detached.launch import SavedLaunch, UnstartableError, enter, read_launch, spawn_detached
from aliquot.host.detached.queued import QueuedJobs
from aliquot.host.detached.recording import stand_in_for_dispatcher
from aliquot.host.detached.running import RunningJobs
from aliquot.host.folders import output
from aliquot.host.folders.home import Home, Homes
from aliquot.host.folders.job_folder import JobFolder, folder_of
from aliquot.host.folders.outcome import Stop, stop_now
from aliquot.host.folders.trust import is_ours_alone
from aliquot.host.job import Job
from aliquot.host.keeper import fork_keeper, name_process
from aliquot.host.ledger.ledger import Ledger
from aliquot.host.ledger.schedule import UnknownJobError
from aliquot.host.machine import Machine
from aliquot.host.starter import environment_for, try_start
from aliquot.host.state import DiskFullError, reporting_errors
from aliquot.host.upkeep import has_detached_jobs, lock_dispatcher
from aliquot.support.errors import AliquotError
from aliquot.support.native import LIMITER, NATIVE_DIR

_LOOK_S = 1  # for what gives no event: killed jobs, other programs' memory, room on the disk
_RESCAN_S = 2
_LINGER_S = 2  # so that a script which submits job after job keeps one dispatcher
_RETRY_S = 0.5
_PASSING_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EAGAIN, errno.ENOMEM, errno.ENFILE)


class Dispatcher:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._homes = Homes()
        self._changes = Changes(home)
        self._machine = Machine()
        self._ledger = Ledger(self._machine, self._log)
        self._queued = QueuedJobs(home)
        self._running = RunningJobs(home, self._machine, self._ledger)
        self._last_logged = ""

    def serve(self, lock: int) -> None:
        """Return once the user has no detached job, or no home."""
        needed_at = rescanned_at = time.monotonic()
        while is_ours_alone(self._home.path):
            with suppress(OSError):
                os.utime(lock)
            if not (NATIVE_DIR / LIMITER).exists():
                raise AliquotError(f"{NATIVE_DIR} has gone. The next command starts a dispatcher from its own Aliquot.")
            self._running.collect_children()
            self._settle_active()
            try:
                has_started = self._start_next()
            except AliquotError as error:
                self._log(str(error))
                has_started = False
                time.sleep(_RETRY_S)  # Our own renames would otherwise wake us at once.

            pause_s = min(self._running.look(), _LOOK_S)
            now = time.monotonic()
            if now - rescanned_at > _RESCAN_S:
                self._machine.rescan()
                rescanned_at = now
            if self._queued or self._running:
                needed_at = now
            elif now - needed_at > _LINGER_S:
                self._home.forget_old_jobs()
                return
            self._changes.wait(self._homes.all(), 0 if has_started else pause_s)

    def _settle_active(self) -> None:
        """Take over from a dispatcher or a keeper that was killed."""
        for job_id in self._home.ids("active"):
            folder = self._home.folder("active", job_id)
            job = folder.job(self._home.uid)
            if folder.is_alive():
                if job and job.detached and job.slices:
                    self._running.adopt(job)
            elif job and folder.never_ran(job):
                with suppress(OSError):
                    _requeue(folder)
            else:
                folder.archive()

    def _start_next(self) -> bool:
        """Return whether a job has left the queue."""
        self._queued.refresh()
        if not self._queued:
            return False
        job = self._ledger.next_detached(str(self._home.path))
        if job is None or not self._queued.check(job):
            return False
        with reporting_errors(self._home.path):
            return self._start(job)

    def _start(self, job: Job) -> bool:
        queued = folder_of(job, "queued")
        try:
            lock = queued.take_lock()
        except FileNotFoundError:  # It has just been cancelled.
            return False
        try:
            folder = queued.move_to("active")
            launch = read_launch(folder)
            if launch is None:
                folder.note(stop_now("lost", "its files are damaged"))
            if launch is None or folder.outcome().stop:
                folder.archive()
                return True
            started = self._take_slices(job, launch)
            if isinstance(started, Stop):
                folder.note(started)
                folder.archive()
                return True
            if started is None:
                return False
            self._running.adopt(started)
            spawn = partial(self._spawn, started, launch)
            stand_in = partial(stand_in_for_dispatcher, started, launch, self._machine, self._ledger)
            keeper = fork_keeper(started, os.dup(lock), spawn, if_orphaned=stand_in)
        except FileNotFoundError:
            return False
        finally:
            os.close(lock)  # A job that has not run is then put back in the queue.

        # Waiting for it keeps the jobs in order.
        pid = keeper.receive()
        os.close(keeper.reports)
        if pid is None:
            raise AliquotError(f"job {job.id} could not be started, and is tried again.")
        self._running.know_command(started, pid)
        return True

    def _take_slices(self, job: Job, launch: SavedLaunch) -> Job | Stop | None:
        try:
            started = try_start(job, launch.core_policy, self._ledger, self._machine)
        except UnknownJobError:
            return stop_now("lost", "the service does not know it")
        return started if isinstance(started, Job) else None

    def _spawn(self, job: Job, launch: SavedLaunch) -> int:
        """This runs in the job's keeper."""
        signal.set_wakeup_fd(-1)
        hold_signals()
        folder = folder_of(job)
        say = partial(output.tell, folder.output_file)
        try:
            enter(launch, say)
            environment = environment_for(job, Launch(launch.command, launch.visible_as, say), self._machine)
            return spawn_detached(launch.command, environment, folder)
        except Exception as error:
            if isinstance(error, DiskFullError) or getattr(error, "errno", None) in _PASSING_ERRORS:
                raise
            # Trying again would fail again, and hold up the user's other jobs for ever.
            failure = error if isinstance(error, CommandError) else UnstartableError(str(error) or repr(error))
            say(str(failure))
            raise failure from None

    def _log(self, text: str) -> None:
        if text != self._last_logged:
            self._last_logged = text
            with suppress(OSError):
                os.write(2, f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n".encode(errors="backslashreplace"))


def _requeue(folder: JobFolder) -> None:
    folder.undo_start()
    folder.lock.unlink(missing_ok=True)
    folder.move_to("queued")


def main() -> None:
    home = Home(Path(sys.argv[1]), os.geteuid())
    lock = int(sys.argv[2])
    os.set_inheritable(lock, False)
    name_process(b"aliquot-queue")
    dispatcher = Dispatcher(home)
    gc.freeze()  # Keepers are forks, and share these objects' pages for as long as nothing writes to them.
    while True:
        dispatcher.serve(lock)
        os.close(lock)
        # A job that is submitted just as we leave finds the lock still held, so we look again after letting it go.
        if not (is_ours_alone(home.path) and has_detached_jobs(home)):
            return
        new_lock = lock_dispatcher(home)
        if new_lock is None:
            return
        lock = new_lock


if __name__ == "__main__":
    try:
        main()
    except AliquotError as error:
        sys.exit(f"aliquot: {error}")
