"""Holds a job's lock for as long as any of its processes lives, ends it at its time limit, and records its status.

A lock that the command merely inherits is lost when a child closes its descriptors, as daemons do. So the command
runs under a keeper, which adopts every orphan and exits with the last. It has a session of its own, so killing its
parent or its parent's process group doesn't end it.
"""

import ctypes
import fcntl
import math
import os
import signal
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from aliquot.host.background import wake_steward
from aliquot.host.child import CommandError, reap, wait_for_signal
from aliquot.host.folders import output
from aliquot.host.folders.files import flush_to_disk
from aliquot.host.folders.home import home_of
from aliquot.host.folders.job_folder import folder_of, write_keeper_pid
from aliquot.host.folders.outcome import Exit
from aliquot.host.job import Job
from aliquot.host.processes import KEEPER_NAME, ProcessTree
from aliquot.host.stopping import STEP_S, Stopper, out_of_time

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_FIRST_UNUSUAL_DESCRIPTOR = 100  # Scripts don't redirect numbers this high.
_RENEW_ROOM_S = 0.5
_STEWARD_S = 0.5  # between looks at whether a job that may need a steward has one
_RECORDED_POLL_S = 0.05
_LONGEST_SLEEP_S = 86400
# The keeper sends its parent two of these: the command's pid or a negative errno, and then its exit status.
_NUMBER = struct.Struct("i")

_prctl = ctypes.CDLL(None).prctl


class Keeper(NamedTuple):
    pid: int
    reports: int  # a descriptor

    def receive(self) -> int | None:
        """Return its next report, or None if it has gone."""
        data = os.read(self.reports, _NUMBER.size)
        if not data:
            return None
        (number,) = _NUMBER.unpack(data)
        return int(number)


def name_process(name: bytes) -> None:
    _prctl(_PR_SET_NAME, name, 0, 0, 0)


def fork_keeper(
    job: Job, lock: int, spawn: Callable[[], int], if_orphaned: Callable[[], None] = lambda: None
) -> Keeper:
    """Take over the descriptor `lock`. The keeper calls `spawn`, which returns the pid of the job's command.

    If `spawn` raises CommandError, that is the job's end. Any other failure leaves the job as if it had never started.
    The keeper calls `if_orphaned` after the job's end if this process has gone before it recorded the job's use.
    """
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # If the keeper is killed, the command becomes our child.
    reports, reporter = os.pipe()
    parent = os.getpid()
    pid = os.fork()
    if pid == 0:
        try:
            _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            name_process(KEEPER_NAME)
            _Keeping(job, lock, reporter, parent).run(spawn, if_orphaned)
        finally:
            os._exit(1)
    os.close(lock)
    os.close(reporter)
    return Keeper(pid, reports)


class _Keeping:
    """The keeper's own side."""

    def __init__(self, job: Job, lock: int, reporter: int, parent: int) -> None:
        self._job = job
        self._folder = folder_of(job)
        self._reporter = reporter
        self._parent = parent
        self._stopper: Stopper | None = None
        self._is_start_durable = False
        self._variables = dict(os.environ)  # A detached job's own take their place.
        self._steward_due_at = -math.inf
        # The command holds the lock too, in case the keeper is killed.
        self._lock = fcntl.fcntl(lock, fcntl.F_DUPFD, _FIRST_UNUSUAL_DESCRIPTOR)
        os.close(lock)

    def run(self, spawn: Callable[[], int], if_orphaned: Callable[[], None]) -> NoReturn:
        try:
            pid = spawn()
        except CommandError as error:
            self._folder.note(Exit(error.exit_status, time.time()))
            self._finish()
            self._report(-error.number)
            os._exit(0)
        os.setsid()
        os.chdir("/")
        _close_all_but({self._lock, self._reporter})
        write_keeper_pid(self._lock)
        self._report(pid)
        self._promise_record()

        status = None
        while status is None:
            self._sleep()
            status = reap(pid)
        self._folder.note(Exit(status, time.time()))
        if _job_goes_on():
            self._report(status)
            while _job_goes_on():
                # A steward that is just starting can pass for one of the job's processes, and never ends first.
                while not (self._sleep() or self._job.is_elastic):
                    pass
            self._finish()
        else:
            self._finish()  # Before `aliquot run` returns, so that whatever runs next finds the slice free.
            self._report(status)
        if self._is_orphaned():
            if_orphaned()
        os._exit(0)

    def _promise_record(self) -> None:
        """Until we exit, a lock tells `aliquot wait` that a detached job's record is still to come."""
        with suppress(OSError):
            fcntl.flock(os.open(self._folder.unrecorded_file, os.O_RDONLY), fcntl.LOCK_EX)

    def _is_orphaned(self) -> bool:
        """Wait until our parent has recorded the job's use, or has gone. It may be killed just as the job ends."""
        while os.getppid() == self._parent:
            folder = home_of(self._job).find(self._job.id) if self._job.detached else None
            if folder is None or not folder.unrecorded_file.exists():
                return False
            time.sleep(_RECORDED_POLL_S)
        return True

    def _sleep(self) -> bool:
        """Do what is due, and wait until more is. Return whether a child has ended meanwhile."""
        deadline = self._job.deadline_clock_s or math.inf
        if self._stopper is None and time.monotonic() >= deadline:
            self._folder.note(out_of_time(self._job))
            self._stopper = Stopper(self._job)
        if self._stopper:
            self._stopper.step()
        pause_s = STEP_S if self._stopper else min(deadline - time.monotonic(), _LONGEST_SLEEP_S)
        if self._job.detached:
            pause_s = min(pause_s, _RENEW_ROOM_S)
        if self._job.is_elastic or self._folder.resize_lock.is_marked():
            self._keep_steward()
            pause_s = min(pause_s, _STEWARD_S)
        if wait_for_signal({signal.SIGCHLD}, max(0, pause_s)):
            return True
        if self._job.detached:
            output.renew_room(self._folder.output_file)
            self._make_start_durable()
        return False

    def _keep_steward(self) -> None:
        if time.monotonic() >= self._steward_due_at:
            self._steward_due_at = time.monotonic() + _STEWARD_S
            wake_steward(self._job, self._variables)

    def _make_start_durable(self) -> None:
        """After a power cut, a job that had started must not be found in the queue. Its start doesn't wait for this."""
        if self._is_start_durable:
            return
        self._is_start_durable = True
        with suppress(OSError):
            for path in (self._folder.spawned_file, self._folder.path, self._folder.path.parent):
                flush_to_disk(path)

    def _finish(self) -> None:
        stop = self._folder.outcome().stop
        if stop and self._job.detached:
            output.tell(self._folder.output_file, f"job {self._job.id} was ended: {stop.note}.")
        # A service may have started a process for the job, which is no child of ours and still holds memory.
        if not self._folder.counters().pids:
            self._folder.archive()
        os.close(self._lock)

    def _report(self, number: int) -> None:
        with suppress(OSError):
            os.write(self._reporter, _NUMBER.pack(number))
            if os.getppid() == self._parent:
                os.kill(self._parent, signal.SIGCHLD)


def _close_all_but(kept: set[int]) -> None:
    for name in os.listdir("/proc/self/fd"):
        if int(name) not in kept:
            with suppress(OSError):
                os.close(int(name))


def _job_goes_on() -> bool:
    while True:
        try:
            ended_pid, _ = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if not ended_pid:
            break
    tree = ProcessTree()
    family = tree.with_descendants([os.getpid()])
    of_the_job = tree.of_roots([os.getpid()])
    # A process may fork and end while /proc is read, so only a dispatcher or a steward that we see explains a child.
    return of_the_job == family or len(of_the_job) > 1
