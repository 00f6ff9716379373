"""Starts the programs that look after a user's jobs, with no tie to the process that starts them."""

import fcntl
import os
import pwd
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from aliquot.host.environment import PRELOAD_VARIABLE, execute_outside_job
from aliquot.host.folders.files import PRIVATE
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.job import Job
from aliquot.host.processes import STEWARD_MODULE
from aliquot.host.state import STATE_VARIABLE, state_path

_MOST_DESCRIPTORS = 2**20


class Program(NamedTuple):
    """It is run as `python -m MODULE FOLDER LOCK`."""

    module: str
    folder: Path
    uid: int
    log: Path
    take_lock: Callable[[], int | None]  # returns the locked descriptor, or None if the program is running already


def lock_file(path: Path) -> int | None:
    """Return the locked descriptor, or None if another process has it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, PRIVATE)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def wake_steward(job: Job, variables: Mapping[str, str]) -> None:
    """Start a steward for a running job of ours that needs one and has none."""
    folder = folder_of(job)
    if not (job.is_elastic or folder.resize_lock.is_abandoned()):
        return
    with suppress(OSError):  # The caller tries again.
        descriptor = lock_file(folder.steward_lock)
        if descriptor is None:
            return
        os.close(descriptor)
        log = Path(job.home, "steward.log")
        start(Program(STEWARD_MODULE, folder.path, job.uid, log, lambda: lock_file(folder.steward_lock)), variables)


def start(program: Program, variables: Mapping[str, str]) -> None:
    """Start it as its user. It exits at once if another has its lock."""
    environment = {**variables, STATE_VARIABLE: str(state_path())}
    environment.pop(PRELOAD_VARIABLE, None)
    has_begun, beginning = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.setsid()
            if os.fork() == 0:
                _become(program, environment, beginning)
        finally:
            os._exit(0)
    os.close(beginning)
    with suppress(ChildProcessError):
        os.waitpid(child, 0)
    # Until its program has begun, a keeper above us would take it for a part of its job. Another user could stop it.
    if program.uid == os.geteuid():
        os.read(has_begun, 1)
    os.close(has_begun)


def _become(program: Program, environment: Mapping[str, str], beginning: int) -> NoReturn:
    """`beginning` is a descriptor that stays open until the program has begun."""
    os.chdir("/")
    # Our standard streams may be closed, as a keeper's are, and then new descriptors take their numbers.
    kept_descriptor = fcntl.fcntl(beginning, fcntl.F_DUPFD_CLOEXEC, 3)
    nothing = fcntl.fcntl(os.open(os.devnull, os.O_RDWR), fcntl.F_DUPFD, 3)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    os.closerange(3, kept_descriptor)
    os.closerange(kept_descriptor + 1, _MOST_DESCRIPTORS)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if program.uid != os.geteuid():
        account = pwd.getpwuid(program.uid)
        os.initgroups(account.pw_name, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(program.uid)
    # Taken now and handed on. Otherwise each command that is run while Python starts would start another.
    lock = program.take_lock()
    if lock is None:
        os._exit(0)
    os.set_inheritable(lock, True)
    with suppress(OSError):
        os.dup2(os.open(program.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, PRIVATE), 2)

    arguments = [sys.executable, "-P", "-m", program.module, str(program.folder), str(lock)]
    execute_outside_job(arguments, environment)
