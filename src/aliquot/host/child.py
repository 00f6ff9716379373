"""Runs another program in the foreground, passing signals on to it."""

import os
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from aliquot.support.errors import AliquotError

PASSED_ON = frozenset(
    signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU", "PWR")
)

_SENT_BY_KERNEL = 0x80


class CommandError(AliquotError):
    def __init__(self, program: str, number: int) -> None:
        super().__init__(f"{program}: {os.strerror(number)}. Check the command after --.")
        self.exit_status = 127 if isinstance(OSError(number, ""), FileNotFoundError) else 126


def hold_signals() -> set[int]:
    """From now on signals wait to be asked for. Returns the mask that a child should get."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, {*PASSED_ON, signal.SIGCHLD}))


def spawn(command: Sequence[str], environment: Mapping[str, str], mask: Iterable[int]) -> int:
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    if not command[0]:
        raise FileNotFoundError(2, "")
    return os.posix_spawnp(command[0], list(command), environment, setsigmask=mask, setsigdef=ignored_by_python)


def reap(pid: int) -> int | None:
    """Collects every child that has ended. Returns the given one's wait status if it was among them."""
    found = None
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            found = ended[1] if ended[0] == pid else found
    return found


def attend(pid: int, wait_status: Callable[[], int | None]) -> int:
    """Returns the process's exit status, or 128+N if signal N ended it. `wait_status` is asked after each SIGCHLD."""
    while (status := wait_status()) is None:
        received = signal.sigwaitinfo({*PASSED_ON, signal.SIGCHLD})
        # What the terminal sends, such as Ctrl-C, has reached the child already.
        from_terminal = received.si_code == _SENT_BY_KERNEL and received.si_signo != signal.SIGHUP
        if received.si_signo != signal.SIGCHLD and not from_terminal:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, received.si_signo)
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    try:
        pid = spawn(command, environment, hold_signals())
    except OSError as error:
        raise CommandError(command[0], error.errno or 0) from None
    return attend(pid, lambda: reap(pid))
