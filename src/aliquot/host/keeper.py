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

_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36
_NUMBER = struct.Struct("i")


def run_kept(
    command: Sequence[str], environment: Mapping[str, str], mask: Iterable[int], lock: int, started: Callable[[], None]
) -> int:
    """Takes over the descriptor `lock`. Returns the command's exit status, though its children may live on."""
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
    started()

    def wait_status() -> int | None:
        with suppress(BlockingIOError):
            if (status := _receive(reports)) is not None:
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
    return int(_NUMBER.unpack(data)[0]) if data else None


def _keep(
    command: Sequence[str], environment: Mapping[str, str], mask: Iterable[int], lock: int, reporter: int, wrapper: int
) -> NoReturn:
    def report(number: int) -> None:
        with suppress(OSError):
            os.write(reporter, _NUMBER.pack(number))
            if os.getppid() == wrapper:
                os.kill(wrapper, signal.SIGCHLD)

    os.write(lock, str(os.getpid()).encode())
    # The command holds the lock too, in case the keeper is killed, on a number that scripts don't redirect.
    inherited = fcntl.fcntl(lock, fcntl.F_DUPFD, 100)
    os.close(lock)
    try:
        pid = spawn(command, environment, mask)
    except OSError as error:
        os.close(inherited)
        report(-(error.errno or 1))
        os._exit(0)
    os.setsid()
    os.chdir("/")
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {inherited, reporter}:
        with suppress(OSError):
            os.close(descriptor)
    report(pid)

    while (ended := os.wait())[0] != pid:
        pass
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        os.close(inherited)  # Before the wrapper returns, so that whatever runs next finds the slice free.
    report(ended[1])
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)
