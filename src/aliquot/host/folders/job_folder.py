"""A job's own files, which only its owner can write. The folder's parent says which stage the job is at.

    drafts/ ---> queued/ <---> active/ ---> ended/
       |            |            ^            ^
       |            +------------|------------+
       +-------------------------+

A job is queued if it is detached and has no process yet, and active while it has one, waiting or running. Each step is
a rename, so of two processes that race for a job only one gets it.
"""

import fcntl
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from aliquot.drivers.limiter import Counters, read_counters
from aliquot.host.folders import output
from aliquot.host.folders.files import PRIVATE, PUBLIC, create, opened, read_start
from aliquot.host.folders.limiter_files import remove_limiter
from aliquot.host.folders.outcome import Exit, Outcome, Peak, Stop, create_outcome, read_outcome, write_line
from aliquot.host.folders.resize_lock import ResizeLock
from aliquot.host.folders.trust import is_ours_alone
from aliquot.host.job import Job, shown_argument
from aliquot.host.state import boot_id, ledger_path
from aliquot.support.errors import InputError
from aliquot.support.locks import lock_for_life, writer_of
from aliquot.support.native import COUNTERS_FILE
from aliquot.support.quantity import MIB

JOB_FOLDER_VERSION = 1

Stage = Literal["drafts", "queued", "active", "ended"]
STAGES: tuple[Stage, ...] = ("drafts", "queued", "active", "ended")

_MOST_ENTRY_BYTES = 64 * 1024
_MOST_COMMAND_BYTES = 4 * MIB  # more than the kernel lets a command be
_PID_DIGITS = 10


class NewerFormatError(InputError):
    pass


class _Versioned(Struct):
    version: int


class _Entry(Struct):
    version: int
    job: Job


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def stage(self) -> str:
        return self.path.parent.name

    @property
    def lock(self) -> Path:
        return self.path / "lock"

    @property
    def counters_file(self) -> Path:
        return self.path / COUNTERS_FILE

    @property
    def launch_file(self) -> Path:
        """What a detached job needs to start: its exact arguments and its environment."""
        return self.path / "launch"

    @property
    def output_file(self) -> Path:
        return self.path / "output"

    @property
    def spawned_file(self) -> Path:
        """A detached job's own process makes this just before it runs the command, and fails if it is there."""
        return self.path / "spawned"

    @property
    def unrecorded_file(self) -> Path:
        """A detached job has this until what it used has been recorded."""
        return self.path / "unrecorded"

    @property
    def resize_lock(self) -> ResizeLock:
        return ResizeLock(self.path / "resize.lock")

    @property
    def steward_lock(self) -> Path:
        """The job's steward holds this, and touches it to show that it is at work."""
        return self.path / "steward.lock"

    # Who the job is

    def fill(self, command: Sequence[str]) -> None:
        """Write the files that every job has, but for its entry."""
        words = "".join(f"{shown_argument(argument)}\0" for argument in command)
        create(self.path / "command", words.encode(), PUBLIC)
        create_outcome(self.path / "outcome")

    def publish(self, job: Job) -> None:
        """Turn a draft into a job that others see."""
        self._write_entry("submitted.json", job)
        self.path.rename(Path(job.home, "queued" if job.detached else "active", str(job.id)))

    def record_start(self, job: Job) -> None:
        # Readers take no lock, and must never see half of it.
        (self.path / "starting.json").unlink(missing_ok=True)
        self._write_entry("starting.json", job)
        (self.path / "starting.json").rename(self.path / "started.json")

    def record_size(self, job: Job) -> None:
        """Bring a running job's entry up to date."""
        if job.slices and replace(job, command=()) != self.job(job.uid):
            self.record_start(job)

    def job(self, uid: int) -> Job | None:
        """Return the job as it is now, or None if its entry has gone or is damaged. `uid` owns the folder."""
        job = _read_entry(self.path, "started.json") or _read_entry(self.path, "submitted.json")
        if job is None:
            return None
        # Whatever the file says, a user speaks only for their own folder.
        return replace(job, id=int(self.path.name), uid=uid, home=str(self.path.parent.parent))

    def command(self) -> tuple[str, ...]:
        """Return nothing for another user's job that has ended."""
        words = read_start(self.path / "command", _MOST_COMMAND_BYTES).decode(errors="replace")
        return tuple(words.split("\0")[:-1])

    def _write_entry(self, name: str, job: Job) -> None:
        entry = _Entry(JOB_FOLDER_VERSION, replace(job, command=()))
        create(self.path / name, msgspec.json.encode(entry), PUBLIC)

    # Whether it lives

    def take_lock(self) -> int:
        """Return the locked descriptor. The kernel drops the lock with its last holder, and at a reboot."""
        self.lock.unlink(missing_ok=True)
        # Private until it is locked, or another user's read lock could keep us from it. The blanks are for a pid.
        create(self.lock, b" " * _PID_DIGITS, PRIVATE)
        descriptor = os.open(self.lock, os.O_RDWR)
        lock_for_life(descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)  # the kind of lock that the first release looks for
        os.fchmod(descriptor, PUBLIC)
        return descriptor

    def is_alive(self) -> bool:
        # With its keeper killed, a daemon that holds device memory still counts.
        return self._is_locked() or bool(self.counters().pids)

    def _is_locked(self) -> bool:
        try:
            with opened(self.lock) as descriptor:
                return writer_of(descriptor, 0) is not None
        except OSError:
            return False

    def never_ran(self, job: Job) -> bool:
        """Return whether a job that has no process is a detached one that is still to be run."""
        if not job.detached or os.path.lexists(self.spawned_file):
            return False
        # A power cut may have lost the mark, and no job may run twice.
        if job.slices and job.boot_id != boot_id():
            return False
        # Last, since a folder that has just been archived has no mark here either.
        return self.outcome().stop is None and os.path.lexists(self.path)

    def counters(self) -> Counters:
        return read_counters(self.counters_file)

    def keeper_pid(self) -> int | None:
        try:
            return int(read_start(self.lock, _PID_DIGITS))
        except ValueError:
            return None

    def touched_at(self) -> float:
        """Return when the job last showed that it is still waiting."""
        return _modified_at(self.lock)

    def steward_seen_at(self) -> float:
        return _modified_at(self.steward_lock)

    def sized_at(self) -> float:
        """Return when the job's slices were last written down."""
        return _modified_at(self.path / "started.json")

    # How it ends

    def outcome(self) -> Outcome:
        """Return what has been noted so far, even if the folder has moved on."""
        for path in self._outcome_files():
            if outcome := read_outcome(path):
                return outcome
        return Outcome()

    def _outcome_files(self) -> Iterator[Path]:
        yield self.path / "outcome"
        if self.stage in STAGES:
            for stage in STAGES[STAGES.index(self.stage) + 1 :]:
                yield self.path.parent.with_name(stage) / self.path.name / "outcome"

    def note(self, line: Stop | Exit | Peak) -> None:
        """Add to the job's outcome, even if the folder has moved on. The first reason to stop stands."""
        if isinstance(line, Stop) and self.outcome().stop:
            return
        for path in self._outcome_files():
            # Nobody can be told of a failure, and the job is then listed as lost.
            with suppress(OSError):
                write_line(path, line)
                return

    def move_to(self, stage: Stage) -> "JobFolder":
        """Raise FileNotFoundError if another process has moved it first."""
        return JobFolder(self.path.rename(self.path.parent.with_name(stage) / self.path.name))

    def has_begun_to_start(self) -> bool:
        return any((self.path / name).exists() for name in ("started.json", "starting.json"))

    def undo_start(self) -> None:
        """Give back the slices of a job whose command has not run."""
        for name in ("started.json", "starting.json", self.output_file.name):
            (self.path / name).unlink(missing_ok=True)
        remove_limiter(self.path)

    def archive(self) -> None:
        """Keep what `aliquot jobs --all` and `aliquot logs` need of a job that has no process left."""
        if peak_bytes := max(self.counters().peak_bytes):
            self.note(Peak(math.ceil(peak_bytes / MIB)))
        try:
            folder = self.move_to("ended")
        except FileNotFoundError:
            return
        except OSError:
            folder = self  # On a full disk even a rename can fail. It is tried again once this has freed some room.
        with suppress(OSError):
            folder.launch_file.unlink(missing_ok=True)
            for lock in (folder.lock, folder.resize_lock.path, folder.steward_lock):
                lock.unlink(missing_ok=True)
            (folder.path / "command").chmod(PRIVATE)  # Arguments may be secret, and `ps` no longer shows them.
            output.release_room(folder.output_file)
            remove_limiter(folder.path)

    def remove(self) -> None:
        import shutil  # here, since it is slow to import and most jobs remove nothing

        shutil.rmtree(self.path, ignore_errors=True)


class OldJobFolder(JobFolder):
    """The folder of a job that the first release started, which is in the ledger's. It is only read."""

    def _is_locked(self) -> bool:
        try:
            with opened(self.lock) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def note(self, line: Stop | Exit | Peak) -> None:
        """It has no outcome."""


def folder_of(job: Job, stage: Stage = "active") -> JobFolder:
    if not job.home:
        return OldJobFolder(ledger_path() / "jobs" / str(job.id))
    return JobFolder(Path(job.home, stage, str(job.id)))


def read_queued_job(home: str, uid: int, job_id: int) -> Job | None:
    """Return None if the job has moved on, is damaged, or was cancelled on a disk too full to move it.

    Every command reads the whole queue, so paths are plain text here: making a Path costs more than reading a file.
    """
    folder = f"{home}/queued/{job_id}"
    job = _read_entry(folder, "submitted.json")
    outcome = read_outcome(f"{folder}/outcome") or JobFolder(Path(folder)).outcome()
    if job is None or outcome.stop:
        return None
    # Whatever the file says, a user speaks only for their own folder, and a queued job holds nothing.
    return replace(job, id=job_id, uid=uid, home=home, started_at=None, started_clock_s=None, slices=(), change=None)


def _modified_at(path: Path) -> float:
    try:
        return path.lstat().st_mtime
    except OSError:
        return 0


def _read_entry(folder: Path | str, name: str) -> Job | None:
    data = read_start(f"{folder}/{name}", _MOST_ENTRY_BYTES)
    try:
        version = msgspec.json.decode(data, type=_Versioned).version
        if version <= JOB_FOLDER_VERSION:
            return msgspec.json.decode(data, type=_Entry).job
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    # A job of our own would be cleared away as damaged, and the slices of one that runs would be given away.
    path = Path(folder)
    if is_ours_alone(path) or (name == "started.json" and JobFolder(path).is_alive()):
        raise NewerFormatError(f"{path} has format version {version}, from a newer Aliquot. Upgrade.")
    return None


def write_keeper_pid(lock: int) -> None:
    """Say that this process has started the job's command, and that the job's processes are its descendants."""
    with suppress(OSError):  # A filesystem that copies on write needs room even for this.
        os.pwrite(lock, str(os.getpid()).encode(), 0)
