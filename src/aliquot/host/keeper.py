"""Holds a job's lock for as long as any of its processes lives.

A lock that the command merely inherits is lost when a child closes its descriptors, as daemons do. So the command
runs under a keeper, which adopts every orphan and exits with the last. It has a session of its own, so killing the
wrapper or its process group doesn't end it.
"""

import ctypes
import fcntl
import os
import signal
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from aliquot.host.child import CommandError, attend, reap, spawn
from aliquot.host.processes import KEEPER_NAME
from aliquot.support.errors import AliquotError

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_FIRST_UNUSUAL_DESCRIPTOR = 100  # Scripts don't redirect numbers this high.
# The keeper sends the wrapper two of these: the command's pid or a negative errno, and then its wait status.
_NUMBER = struct.Struct("i")


def run_kept(
    command: Sequence[str], environment: Mapping[str, str], mask: Iterable[int], lock: int, on_start: Callable[[], None]
) -> int:
    """Take over the descriptor `lock`. Return the command's exit status, though its children may live on."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # If the keeper is killed, the command becomes our child.
    reports, reporter = os.pipe()
    wrapper = os.getpid()
    if os.fork() == 0:
        try:
            prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            prctl(_PR_SET_NAME, KEEPER_NAME, 0, 0, 0)
            _keep(command, environment, mask, lock, reporter, wrapper)
        finally:
            os._exit(1)
    os.close(lock)
    os.close(reporter)

    pid = _receive(reports)
    if pid is None:
        raise AliquotError("the job was killed while it was starting.")
    if pid < 0:
        raise CommandError(command[0], -pid)
    os.set_blocking(reports, False)
    on_start()

    def wait_status() -> int | None:
        with suppress(BlockingIOError):
            status = _receive(reports)
            if status is not None:
                return status
            # The keeper is dead. It left the command to us, unless it took the command's status with it.
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                return signal.SIGKILL
        return reap(pid)

    return attend(pid, wait_status)


def _receive(reports: int) -> int | None:
    data = os.read(reports, _NUMBER.size)
    if not data:
        return None
    (number,) = _NUMBER.unpack(data)
    return int(number)


def _keep(
    command: Sequence[str], environment: Mapping[str, str], mask: Iterable[int], lock: int, reporter: int, wrapper: int
) -> NoReturn:
    def report(number: int) -> None:
        with suppress(OSError):
            os.write(reporter, _NUMBER.pack(number))
            if os.getppid() == wrapper:
                os.kill(wrapper, signal.SIGCHLD)

    os.write(lock, str(os.getpid()).encode())
    # The command holds the lock too, in case the keeper is killed.
    inherited = fcntl.fcntl(lock, fcntl.F_DUPFD, _FIRST_UNUSUAL_DESCRIPTOR)
    os.close(lock)
    try:
        pid = spawn(command, environment, mask)
    except OSError as error:
        os.close(inherited)
        report(-(error.errno or 1))
        os._exit(0)
    os.setsid()
    os.chdir("/")
    _close_all_but({inherited, reporter})
    report(pid)

    status = _wait_for(pid)
    if not _has_living_children():
        os.close(inherited)  # Before the wrapper returns, so that whatever runs next finds the slice free.
    report(status)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def _close_all_but(kept: set[int]) -> None:
    for name in os.listdir("/proc/self/fd"):
        if int(name) not in kept:
            with suppress(OSError):
                os.close(int(name))


def _wait_for(pid: int) -> int:
    """Collect children until that one ends, and return its wait status."""
    while True:
        ended_pid, status = os.wait()
        if ended_pid == pid:
            return status


def _has_living_children() -> bool:
    while True:
        try:
            ended_pid, _ = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if not ended_pid:
            return True
