"""Each run's record, which other machines can read, and the lock that gives a work folder to one run at a time."""

import errno
import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import msgspec
from msgspec import Struct

from aliquot.flow.graph import Status
from aliquot.flow.settings.profiles import Site
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir.folder import write_bytes
from aliquot.flow.workdir.work import WorkDir
from aliquot.model.use import Use
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import AliquotError, InputError

Outcome = Literal["running", "succeeded", "failed", "cancelled", "interrupted"]
_BEAT_S, _SILENT_S = 5, 90  # NFS may show a file's time up to a minute late.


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


class ActiveJob(Struct, omit_defaults=True):
    """One that may be queued or running. It is noted before it is submitted."""

    name: str
    folder: str
    site: Site
    resources: Resources
    id: str | None = None


class Run:
    def __init__(self, work: WorkDir, number: int) -> None:
        self._work, self.number, self.path = work, number, work.runs / str(number)

    def info(self) -> RunInfo | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self.path / "run.json").read_bytes(), type=RunInfo)
        return None

    def save(self, info: RunInfo) -> None:
        self.path.mkdir(exist_ok=True)
        write_atomically(self.path / "run.json", msgspec.json.encode(info))

    def append(self, records: list[TaskRecord]) -> None:
        with open(self.path / "tasks.jsonl", "ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(records))

    def tasks(self) -> list[TaskRecord]:
        """The latest word on each attempt."""
        latest: dict[tuple[int, int], TaskRecord] = {}
        decoder = msgspec.json.Decoder(TaskRecord)
        with suppress(FileNotFoundError), open(self.path / "tasks.jsonl", "rb") as file:
            for line in file:
                with suppress(msgspec.DecodeError):  # The last may be half written.
                    record = decoder.decode(line)
                    latest[record.number, max(record.attempt, 1)] = record
        return [latest[key] for key in sorted(latest)]

    def is_alive(self) -> bool:
        if not (info := self.info()) or info.outcome != "running":
            return False
        if info.host == os.uname().nodename:
            return _is_locked(self._work)
        with suppress(OSError), open(self.path / "run.json", "rb") as file:  # Opening it makes NFS ask again.
            return time.time() - os.fstat(file.fileno()).st_mtime < _SILENT_S
        return False

    def ask_to_cancel(self) -> None:
        (self.path / "cancel").touch()

    def should_cancel(self) -> bool:
        return "cancel" in os.listdir(self.path)  # NFS remembers for a while that a name was not there.

    @contextmanager
    def beating(self) -> Iterator[None]:
        def beat() -> None:
            while not done.wait(_BEAT_S):
                with suppress(OSError):
                    os.utime(self.path / "run.json")

        done = threading.Event()
        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()


def all_runs(work: WorkDir) -> list[Run]:
    names = os.listdir(work.runs) if work.runs.is_dir() else []
    return [Run(work, number) for number in sorted(int(name) for name in names if name.isdecimal())]


def find_run(work: WorkDir, number: int | None) -> tuple[Run, RunInfo]:
    for run in reversed(all_runs(work)):
        if number in (None, run.number) and (info := run.info()):
            return run, info
    raise InputError(
        f"there is no run {'' if number is None else f'{number} '}in {work.path}. "
        "Go to the folder where it was started."
    )


def _is_locked(work: WorkDir) -> bool:
    with suppress(FileNotFoundError), open(work.path / "lock", "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


class BusyError(AliquotError):
    exit_status = 75  # EX_TEMPFAIL


@contextmanager
def sole_use(work: WorkDir, waiting: Callable[[str], None] | None) -> Iterator[None]:
    """Some file systems' locks hold only within a machine, so another machine's run is also known by its beat."""
    with open(work.path / "lock", "ab") as file:
        for tries in range(2**62):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                locked = True
            except OSError as error:
                if error.errno not in (errno.EAGAIN, errno.EACCES):
                    raise AliquotError(
                        f"{work.path} can't be locked ({error.strerror}). Work on a file system that has locks."
                    ) from None
                locked = False
            info = (last := all_runs(work)[-1:]) and last[0].info()
            if locked and not (info and info.host != os.uname().nodename and last[0].is_alive()):
                break
            if tries > 2:  # Someone asking for the status holds it for a moment.
                message = (
                    f"run {info.number} on {info.host} is using this folder."
                    if info
                    else "another run is using this folder."
                )
                if not waiting:
                    raise BusyError(f"{message} Wait, or run aliquot flow cancel.")
                waiting(f"{message} Waiting for it to end.")
            time.sleep(0.05 if tries < 3 else 0.5)
        yield


class ActiveJobs:
    def __init__(self, work: WorkDir) -> None:
        self._folder = work.active

    def all(self) -> dict[str, ActiveJob]:
        """By folder. A file has a line for each time it was noted."""
        found = {}
        for name in os.listdir(self._folder) if self._folder.is_dir() else ():
            with suppress(OSError):
                for line in (self._folder / name).read_bytes().splitlines():
                    with suppress(msgspec.DecodeError):
                        job = msgspec.json.decode(line, type=ActiveJob)
                        found[job.folder] = job
        return found

    def note(self, job: ActiveJob) -> None:
        write_bytes(self._folder, job.folder.replace("/", ""), msgspec.json.encode(job) + b"\n", os.O_APPEND)

    def forget(self, folder: str) -> None:
        (self._folder / folder.replace("/", "")).unlink(missing_ok=True)
