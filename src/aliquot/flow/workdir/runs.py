"""Each run's record, which other machines can read, and the lock that gives a work folder to one run at a time."""

import errno
import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import BinaryIO, Literal

import msgspec
from msgspec import Struct

from aliquot.flow.settings.profiles import Site
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir.folder import write_bytes
from aliquot.flow.workdir.work import WorkDir
from aliquot.model.use import Use
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import AliquotError, InputError

Outcome = Literal["running", "succeeded", "failed", "cancelled", "interrupted"]
Status = Literal["waiting", "submitted", "cached", "completed", "failed", "ignored", "skipped", "cancelled"]
NEW = "it has not run before"  # the reason of a call that is no rerun
_HEARTBEAT_S = 5
_SILENT_S = 90  # A run with no heartbeat for this long is dead. NFS may show a file's time up to a minute late.
_QUIET_TRIES = 3  # to take the lock, which someone who asks for the status holds for a moment


class RunInfo(Struct):
    number: int
    file: str
    workflow: str
    parameters: dict[str, str]
    profile: str
    host: str
    pid: int
    began: float
    dry_run: bool = False
    ended: float | None = None
    outcome: Outcome = "running"
    recorded: bool = False  # whether what its tasks read was recorded, as the first release did not


class TaskRecord(Struct, omit_defaults=True):
    number: int
    task: str
    label: str
    status: Status
    attempt: int = 0
    folder: str = ""
    job: str | None = None
    problem: str = ""
    exit: int | None = None
    submitted: float | None = None
    began: float | None = None
    ended: float | None = None
    cpu_s: float | None = None
    peak_bytes: int | None = None
    host: str = ""
    gpu_job: str | None = None
    gpu_use: Use | None = None
    resources: Resources = Resources()
    why: tuple[str, ...] = ()  # it was not taken from the cache
    unrecorded: bool = False  # as the first release's results are


class ActiveJob(Struct, omit_defaults=True):
    """A job that may be queued or running. It is noted before it is submitted."""

    name: str
    folder: str
    site: Site
    resources: Resources
    id: str | None = None


class Run:
    """The folder of one run: what was launched, and a record of each change in a task's status."""

    def __init__(self, work_dir: WorkDir, number: int) -> None:
        self._work_dir = work_dir
        self.number = number
        self.path = work_dir.runs / str(number)

    def info(self) -> RunInfo | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self.path / "run.json").read_bytes(), type=RunInfo)
        return None

    def save(self, info: RunInfo) -> None:
        info.recorded = True
        self.path.mkdir(exist_ok=True)
        write_atomically(self.path / "run.json", msgspec.json.encode(info))

    def append(self, records: list[TaskRecord]) -> None:
        with open(self.path / "tasks.jsonl", "ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(records))

    def tasks(self) -> list[TaskRecord]:
        """Return the latest record of each attempt."""
        latest: dict[tuple[int, int], TaskRecord] = {}
        decoder = msgspec.json.Decoder(TaskRecord)
        with suppress(FileNotFoundError), open(self.path / "tasks.jsonl", "rb") as file:
            for line in file:
                with suppress(msgspec.DecodeError):  # The last may be half written.
                    record = decoder.decode(line)
                    latest[record.number, max(record.attempt, 1)] = record
        return [latest[key] for key in sorted(latest)]

    def is_alive(self) -> bool:
        info = self.info()
        if not info or info.outcome != "running":
            return False
        if info.host == os.uname().nodename:
            return _is_locked(self._work_dir)
        with suppress(OSError), open(self.path / "run.json", "rb") as file:  # Opening it makes NFS ask again.
            return time.time() - os.fstat(file.fileno()).st_mtime < _SILENT_S
        return False

    def ask_to_cancel(self) -> None:
        (self.path / "cancel").touch()

    def should_cancel(self) -> bool:
        return "cancel" in os.listdir(self.path)  # NFS remembers for a while that a name was not there.

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Keep touching run.json, by which other machines can tell that the run is alive."""

        def beat() -> None:
            while not done.wait(_HEARTBEAT_S):
                with suppress(OSError):
                    os.utime(self.path / "run.json")

        done = threading.Event()
        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()


def all_runs(work_dir: WorkDir) -> list[Run]:
    """Return the runs, the oldest first."""
    if not work_dir.runs.is_dir():
        return []
    numbers = sorted(int(name) for name in os.listdir(work_dir.runs) if name.isdecimal())
    return [Run(work_dir, number) for number in numbers]


def last_run(work_dir: WorkDir) -> Run | None:
    runs = all_runs(work_dir)
    return runs[-1] if runs else None


def find_run(work_dir: WorkDir, number: int | None) -> tuple[Run, RunInfo]:
    """Return the run with this number, or with no number the latest."""
    for run in reversed(all_runs(work_dir)):
        if number is not None and run.number != number:
            continue
        if info := run.info():
            return run, info
    which = "run" if number is None else f"run {number}"
    raise InputError(f"there is no {which} in {work_dir.path}. Go to the folder where it was started.")


def _is_locked(work_dir: WorkDir) -> bool:
    with suppress(FileNotFoundError), open(work_dir.path / "lock", "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


class BusyError(AliquotError):
    exit_status = 75  # EX_TEMPFAIL


@contextmanager
def sole_use(work_dir: WorkDir, waiting: Callable[[str], None] | None) -> Iterator[None]:
    """Lock the work folder. If it is in use, tell `waiting` and wait, or without that raise BusyError.

    Some file systems' locks hold only within a machine, so another machine's run is also known by its heartbeat.
    """
    with open(work_dir.path / "lock", "ab") as file:
        for tries in count():
            locked = _try_lock(file, work_dir)
            last = last_run(work_dir)
            info = last.info() if last else None
            alive_elsewhere = last and info and info.host != os.uname().nodename and last.is_alive()
            if locked and not alive_elsewhere:
                break
            if tries < _QUIET_TRIES:
                time.sleep(0.05)
                continue
            user = f"run {info.number} on {info.host}" if info else "another run"
            if not waiting:
                raise BusyError(f"{user} is using this folder. Wait, or run aliquot flow cancel.")
            waiting(f"{user} is using this folder. Waiting for it to end.")
            time.sleep(0.5)
        yield


def _try_lock(file: BinaryIO, work_dir: WorkDir) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise AliquotError(
            f"{work_dir.path} can't be locked ({error.strerror}). Work on a file system that has locks."
        ) from None
    return True


class ActiveJobs:
    """A file for each job that may be in flight, so that a later driver can adopt or cancel it."""

    def __init__(self, work_dir: WorkDir) -> None:
        self._folder = work_dir.active

    def all(self) -> dict[str, ActiveJob]:
        """Return the jobs by their folders. A job's file has a line for each time that it was noted."""
        if not self._folder.is_dir():
            return {}
        found = {}
        for name in os.listdir(self._folder):
            with suppress(OSError):
                for line in (self._folder / name).read_bytes().splitlines():
                    with suppress(msgspec.DecodeError):
                        job = msgspec.json.decode(line, type=ActiveJob)
                        found[job.folder] = job
        return found

    def note(self, job: ActiveJob) -> None:
        write_bytes(self._folder, job.folder.replace("/", ""), msgspec.json.encode(job) + b"\n", os.O_APPEND)

    def forget(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self._folder, folder.replace("/", "")))
