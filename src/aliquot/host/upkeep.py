"""What each command does for its user's other jobs, since with no service nothing else would."""

import fcntl
import os
import pwd
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn

from aliquot.drivers import procfs
from aliquot.host.environment import PRELOAD_VARIABLE, execute_outside_job
from aliquot.host.folders.files import PRIVATE, read_start
from aliquot.host.folders.home import Home, Homes
from aliquot.host.processes import DISPATCHER_MODULE, is_dispatcher
from aliquot.host.state import STATE_VARIABLE, state_path

_FORGET_EVERY = 20  # calls, on average
_PID_DIGITS = 10
_MOST_DESCRIPTORS = 2**20


def tend_own_jobs() -> None:
    """Archive the jobs whose keepers were killed, and start a dispatcher if detached jobs have none."""
    for home in Homes().own():
        home.archive_the_dead()
        if has_detached_jobs(home):
            wake_dispatcher(home)


def has_detached_jobs(home: Home) -> bool:
    if home.ids("queued"):
        return True
    return any(home.folder("active", job_id).launch_file.exists() for job_id in home.ids("active"))


def forget_now_and_then(home: Home) -> None:
    """Looking for old jobs takes a few milliseconds, which not every job should pay."""
    if os.urandom(1)[0] < 256 / _FORGET_EVERY:
        home.forget_old_jobs()


def lock_dispatcher(home: Home) -> int | None:
    """Return the locked descriptor, or None if a dispatcher has it."""
    descriptor = os.open(home.dispatcher_lock, os.O_RDWR | os.O_CREAT, PRIVATE)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    os.utime(descriptor)
    return descriptor


def dispatcher_of(home: Home) -> int | None:
    written = read_start(home.dispatcher_lock, _PID_DIGITS).strip()
    if not written.isdigit():
        return None
    pid = int(written)
    serves_home = os.fsencode(home.path) in procfs.read(pid, "cmdline").split(b"\0")
    return pid if serves_home and is_dispatcher(pid) else None


def wake_dispatcher(home: Home) -> None:
    with suppress(OSError):  # The next command tries again.
        descriptor = lock_dispatcher(home)
        if descriptor is not None:
            os.close(descriptor)
            start_dispatcher(home, os.environ)


def start_dispatcher(home: Home, variables: Mapping[str, str]) -> None:
    """Start one as the home's owner, with no tie to this process. It exits at once if the home has one."""
    environment = {**variables, STATE_VARIABLE: str(state_path())}
    environment.pop(PRELOAD_VARIABLE, None)
    has_begun, beginning = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.setsid()
            if os.fork() == 0:
                _become_dispatcher(home, environment, beginning)
        finally:
            os._exit(0)
    os.close(beginning)
    with suppress(ChildProcessError):
        os.waitpid(child, 0)
    # Until its program has begun, a keeper above us would take it for a part of its job. Another user could stop it.
    if home.uid == os.geteuid():
        os.read(has_begun, 1)
    os.close(has_begun)


def _become_dispatcher(home: Home, environment: Mapping[str, str], beginning: int) -> NoReturn:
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
    if home.uid != os.geteuid():
        account = pwd.getpwuid(home.uid)
        os.initgroups(account.pw_name, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(home.uid)
    # Taken now and handed on. Otherwise each job that is submitted while Python starts would start another dispatcher.
    lock = lock_dispatcher(home)
    if lock is None:
        os._exit(0)
    os.set_inheritable(lock, True)
    with suppress(OSError):
        os.pwrite(lock, str(os.getpid()).encode().ljust(_PID_DIGITS), 0)
    with suppress(OSError):
        os.dup2(os.open(home.path / "dispatcher.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, PRIVATE), 2)

    arguments = [sys.executable, "-P", "-m", DISPATCHER_MODULE, str(home.path), str(lock)]
    execute_outside_job(arguments, environment)
