"""Runs another program in the foreground, passing signals on to it."""

import ctypes
import errno
import os
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from aliquot.support.errors import AliquotError

PASSED_ON = frozenset(
    signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU", "PWR")
)

_SENT_BY_KERNEL = 0x80  # SI_KERNEL
# A shell's exit statuses.
_NOT_EXECUTABLE = 126
_NOT_FOUND = 127
_SIGNAL_SET_BYTES = 128

_libc = ctypes.CDLL(None)


class CommandError(AliquotError):
    def __init__(self, program: str, number: int) -> None:
        super().__init__(f"{program}: {os.strerror(number)}. Check the command after --.")
        self.number = number
        self.exit_status = _NOT_FOUND if number == errno.ENOENT else _NOT_EXECUTABLE


def status_for_signal(number: int) -> int:
    """Return the exit status that a shell gives a program which that signal ended."""
    return 128 + number


def exit_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else status_for_signal(-code)


def hold_signals() -> set[int]:
    """Block signals, so that they wait to be asked for. Return the mask that a child should get."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, {*PASSED_ON, signal.SIGCHLD}))


def wait_for_signal(numbers: Iterable[int], timeout_s: float) -> int | None:
    """Return the blocked signal that arrives, or None once the time is up or the process has been continued.

    `signal.sigtimedwait` makes a signal up if the process was stopped for longer than its timeout, as by Ctrl-Z.
    """
    wanted = ctypes.create_string_buffer(_SIGNAL_SET_BYTES)
    for number in numbers:
        _libc.sigaddset(wanted, number)
    timeout = (ctypes.c_long * 2)(*divmod(round(timeout_s * 10**9), 10**9))  # a timespec
    received: int = _libc.sigtimedwait(wanted, None, timeout)
    return received if received > 0 else None


def spawn(command: Sequence[str], environment: Mapping[str, str], mask: Iterable[int]) -> int:
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    if not command[0]:
        raise CommandError(command[0], errno.ENOENT)
    try:
        return os.posix_spawnp(command[0], list(command), environment, setsigmask=mask, setsigdef=ignored_by_python)
    except OSError as error:
        raise CommandError(command[0], error.errno or errno.EINVAL) from None


def reap(pid: int) -> int | None:
    """Collect every child that has ended. Return the given one's exit status if it was among them."""
    found = None
    with suppress(ChildProcessError):
        while True:
            ended_pid, status = os.waitpid(-1, os.WNOHANG)
            if not ended_pid:
                break
            if ended_pid == pid:
                found = exit_status(status)
    return found


def attend(pid: int, ended: Callable[[], int | None]) -> int:
    """Pass signals on until the process ends, and return its exit status. `ended` is asked for it after each signal."""
    while (status := ended()) is None:
        received = signal.sigwaitinfo({*PASSED_ON, signal.SIGCHLD})
        # What the terminal sends, such as Ctrl-C, has reached the child already.
        from_terminal = received.si_code == _SENT_BY_KERNEL and received.si_signo != signal.SIGHUP
        if received.si_signo != signal.SIGCHLD and not from_terminal:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, received.si_signo)
    return status


def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    pid = spawn(command, environment, hold_signals())
    return attend(pid, lambda: reap(pid))
