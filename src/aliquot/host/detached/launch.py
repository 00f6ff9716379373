"""All that a detached job would have inherited from the shell, kept in a file that only its owner can read."""

import errno
import os
import resource
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from aliquot.drivers.base import Say, VisibleAs
from aliquot.host.child import CommandError
from aliquot.host.detached.rights import Rights, is_higher, resource_named, rights_in_use, rights_of
from aliquot.host.folders.files import PRIVATE, create
from aliquot.host.folders.job_folder import JobFolder
from aliquot.host.request import RunOptions
from aliquot.host.state import STATE_VARIABLE, state_path
from aliquot.model.grant import CorePolicy
from aliquot.support.errors import InputError

_SPARE_DESCRIPTOR = 9


class SavedLaunch(Struct, frozen=True):
    """Arguments, variables and paths are bytes, since they need not be UTF-8."""

    arguments: tuple[bytes, ...]
    environment: dict[bytes, bytes]
    directory: bytes
    umask: int
    rights: Rights
    cpus: frozenset[int]
    core_policy: CorePolicy
    visible_as: VisibleAs
    idle_timeout_s: float | None
    record: bytes | None

    @property
    def command(self) -> list[str]:
        return [os.fsdecode(argument) for argument in self.arguments]


def save_launch(folder: JobFolder, command: Sequence[str], options: RunOptions) -> None:
    try:
        directory = os.getcwdb()
    except FileNotFoundError:
        raise InputError("the current folder has been removed, and the job would start there. Go to another.") from None
    umask = os.umask(0)
    os.umask(umask)
    environment = {name: value for name, value in os.environb.items() if name}
    if os.environ.get(STATE_VARIABLE):  # The job's keeper goes by it too, from another folder.
        environment[os.fsencode(STATE_VARIABLE)] = os.fsencode(state_path())
    launch = SavedLaunch(
        arguments=tuple(map(os.fsencode, command)),
        environment=environment,
        directory=directory,
        umask=umask,
        rights=rights_in_use(),
        cpus=frozenset(os.sched_getaffinity(0)),
        core_policy=options.core_policy,
        visible_as=options.visible_as,
        idle_timeout_s=options.idle_timeout_s,
        record=os.fsencode(options.record.absolute()) if options.record else None,
    )
    create(folder.launch_file, msgspec.msgpack.encode(launch), PRIVATE)
    create(folder.unrecorded_file, b"", PRIVATE)


def read_launch(folder: JobFolder) -> SavedLaunch | None:
    """Return None if the file has gone or is damaged."""
    try:
        return msgspec.msgpack.decode(folder.launch_file.read_bytes(), type=SavedLaunch)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def enter(launch: SavedLaunch, say: Say) -> None:
    """Give this process the surroundings of the one that submitted the job, as far as it is allowed to."""
    if missing := rights_of(os.getpid()).lacks(launch.rights):
        say(f"this job runs without {', '.join(missing)}, which your dispatcher lacks.")
    os.environb.clear()
    os.environb.update(launch.environment)
    os.umask(launch.umask)
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, launch.rights.niceness)
    with suppress(OSError):
        os.sched_setaffinity(0, launch.cpus)
    for name, soft in launch.rights.limits.items():
        _, hard = resource.getrlimit(resource_named(name))
        resource.setrlimit(resource_named(name), (hard if is_higher(soft, hard) else soft, hard))
    try:
        os.chdir(launch.directory)
    except OSError as error:
        raise UnstartableError(f"its folder {Path(os.fsdecode(launch.directory))}: {error.strerror}.") from None


def spawn_detached(command: Sequence[str], environment: Mapping[str, str], folder: JobFolder) -> int:
    """Run the command, unless it has been run. Raise OSError if it has not, and may be tried again."""
    actions = [
        (os.POSIX_SPAWN_OPEN, 1, folder.output_file, os.O_WRONLY | os.O_APPEND, 0),
        (os.POSIX_SPAWN_DUP2, 1, 2),
        # The new process makes the mark itself, so no kill of ours can fall between the mark and the command.
        (os.POSIX_SPAWN_OPEN, _SPARE_DESCRIPTOR, folder.spawned_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE),
        (os.POSIX_SPAWN_CLOSE, _SPARE_DESCRIPTOR),
    ]
    if not command[0]:
        raise CommandError(command[0], errno.ENOENT)
    # Whatever the dispatcher blocks or ignores, such as SIGHUP under nohup, is nothing to this job.
    catchable = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
    try:
        return os.posix_spawnp(
            command[0],
            list(command),
            environment,
            file_actions=actions,
            setsid=True,
            setsigmask=(),
            setsigdef=catchable,
        )
    except OSError as error:
        if not folder.spawned_file.exists():
            raise
        raise CommandError(command[0], error.errno or errno.EINVAL) from None


class UnstartableError(CommandError):
    """A job can't be run, for a reason other than its program."""

    def __init__(self, message: str) -> None:
        super().__init__("", errno.EACCES)
        self.args = (f"the job can't start: {message}",)
