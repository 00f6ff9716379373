"""What each command does for its user's other jobs, since with no service nothing else would."""

import os
from collections.abc import Mapping
from contextlib import suppress

from aliquot.drivers import procfs
from aliquot.host.background import Program, lock_file, start, wake_steward
from aliquot.host.folders.files import read_start
from aliquot.host.folders.home import Home, Homes
from aliquot.host.processes import DISPATCHER_MODULE, is_dispatcher

_FORGET_EVERY = 20  # calls, on average
_PID_DIGITS = 10


def tend_own_jobs() -> None:
    """Archive the jobs whose keepers were killed, and start any dispatcher or steward that is missing."""
    for home in Homes().own():
        home.archive_the_dead()
        if has_detached_jobs(home):
            wake_dispatcher(home)
        _wake_stewards(home)


def _wake_stewards(home: Home) -> None:
    for job_id in home.ids("active"):
        folder = home.folder("active", job_id)
        if not (os.path.lexists(folder.steward_lock) or folder.resize_lock.is_marked()):
            continue
        if job := folder.job(home.uid):
            wake_steward(job, os.environ)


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
    descriptor = lock_file(home.dispatcher_lock)
    if descriptor is not None:
        os.utime(descriptor)
    return descriptor


def dispatcher_of(home: Home) -> int | None:
    written = read_start(home.dispatcher_lock, _PID_DIGITS).strip()
    if not written.isdigit():
        return None
    pid = int(written)
    serves_home = os.fsencode(home.path) in procfs.read(pid, "cmdline").split(b"\0")
    return pid if serves_home and is_dispatcher(pid) else None


def dispatcher_lends(home: Home) -> bool:
    """Return whether the home's dispatcher is of a release that can start an elastic job."""
    written = read_start(home.dispatcher_lock, 2 * _PID_DIGITS)
    return written[:_PID_DIGITS] == written[_PID_DIGITS:]


def is_dispatcher_locked(home: Home) -> bool:
    descriptor = lock_dispatcher(home)
    if descriptor is None:
        return True
    os.close(descriptor)
    return False


def wake_dispatcher(home: Home) -> None:
    with suppress(OSError):  # The next command tries again.
        if not is_dispatcher_locked(home):
            start_dispatcher(home, os.environ)


def start_dispatcher(home: Home, variables: Mapping[str, str]) -> None:
    """Start one as the home's owner, with no tie to this process. It exits at once if the home has one."""

    def take_lock() -> int | None:
        lock = lock_dispatcher(home)
        if lock is not None:
            with suppress(OSError):
                # Twice, since a release that knows nothing of loans writes it once.
                os.pwrite(lock, 2 * str(os.getpid()).encode().ljust(_PID_DIGITS), 0)
        return lock

    start(Program(DISPATCHER_MODULE, home.path, home.uid, home.path / "dispatcher.log", take_lock), variables)
