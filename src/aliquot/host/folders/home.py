"""Each user's home for jobs: a folder that everyone can read, and that nobody else can write, move or replace.

Jobs load their limiter from it, and the ledger is rebuilt from it.
"""

import os
import re
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aliquot.host.folders.files import job_ids_in, make_folder
from aliquot.host.folders.job_folder import STAGES, JobFolder, Stage
from aliquot.host.folders.trust import is_closed_folder, is_ours_alone, protects_entries
from aliquot.host.job import Job
from aliquot.host.state import (
    STATE_VARIABLE,
    exact_modes,
    is_bind_mount,
    reporting_errors,
    state_path,
    why_unfit_for_a_ledger,
)
from aliquot.support.errors import InputError

KEPT_JOBS = 1000  # Of each user, this many jobs that have ended are always kept.
KEPT_OUTPUT_S = 30 * 86400  # An older one is kept this long if it was detached.

# For a state directory in or beside which no home is safe. In a pod, /var/tmp is often a volume that all may write.
_FALLBACKS = ("/var/tmp", "/dev/shm")
_NAME_ENDING = "[0-9]+(-[0-9a-f]+)?"
_ABANDONED_DRAFT_S = 3600


class Home(NamedTuple):
    path: Path
    uid: int

    @property
    def dispatcher_lock(self) -> Path:
        """The dispatcher holds this, and touches it to show that it is at work."""
        return self.path / "dispatcher.lock"

    def ids(self, stage: Stage) -> list[int]:
        return job_ids_in(self.path / stage)

    def folder(self, stage: Stage, job_id: int) -> JobFolder:
        return JobFolder(self.path / stage / str(job_id))

    def find(self, job_id: int) -> JobFolder | None:
        # In the order in which a job moves, so that one that is moving is not missed. It can go back to the queue.
        stages: tuple[Stage, ...] = ("queued", "active", "queued", "ended")
        for stage in stages:
            folder = self.folder(stage, job_id)
            if os.path.lexists(folder.path):
                return folder
        return None

    def dispatched_at(self) -> float:
        try:
            return self.dispatcher_lock.lstat().st_mtime
        except OSError:
            return 0

    def new_draft(self) -> JobFolder:
        for stage in STAGES:
            make_folder(self.path / stage)
        draft = JobFolder(self.path / "drafts" / os.urandom(8).hex())
        make_folder(draft.path)
        return draft

    def archive_the_dead(self) -> None:
        """Archive the jobs whose keepers were killed, or that a reboot ended."""
        for job_id in self.ids("active"):
            folder = self.folder("active", job_id)
            if folder.is_alive():
                continue
            job = folder.job(self.uid)
            # A dispatcher may have put the job back in the queue, and taken it out again, while we looked.
            if (job is None or not folder.never_ran(job)) and not folder.is_alive():
                folder.archive()

    def used_ids(self) -> list[int]:
        """Return the numbers of the jobs that have ended, and the highest of those that were forgotten."""
        return self.ids("ended") + job_ids_in(self.path / "forgotten")

    def forget(self, folder: JobFolder) -> None:
        """Remove a job that has ended. Its number stays used, even if the ledger is lost."""
        folder.remove()
        marks = self.path / "forgotten"
        with suppress(OSError):
            make_folder(marks)
            (marks / folder.path.name).touch()
            for job_id in sorted(job_ids_in(marks))[:-1]:
                (marks / str(job_id)).unlink()

    def forget_old_jobs(self) -> None:
        now = time.time()
        for job_id in sorted(self.ids("ended"))[:-KEPT_JOBS]:
            folder = self.folder("ended", job_id)
            # Its last change was when the job ended.
            if not folder.output_file.exists() or _changed_at(folder.path) < now - KEPT_OUTPUT_S:
                folder.remove()
        for draft in (self.path / "drafts").glob("*"):
            if _changed_at(draft) < now - _ABANDONED_DRAFT_S:
                JobFolder(draft).remove()


def home_of(job: Job) -> Home:
    return Home(Path(job.home), job.uid)


def as_it_is_now(job: Job) -> Job:
    """Return a job of ours that has started, with the size that it has now or had at its end."""
    folder = home_of(job).find(job.id)
    later = folder.job(job.uid) if folder else None
    return later if later and len(later.slices) == len(job.slices) else job


class _Place(NamedTuple):
    """Where homes may be, and how their names start."""

    folder: Path
    prefix: str


class Homes:
    """Finds every user's home. There is no list of them, which could be lost."""

    def __init__(self) -> None:
        self._state = state_path()
        self._known: dict[_Place, tuple[int, list[Home]]] = {}  # with the time of the place's last change

    def all(self) -> list[Home]:
        return [home for place in self._places() for home in self._homes_in(place)]

    def last_moves(self) -> list[float]:
        """Return times that change when any job comes, starts, goes or changes its size."""
        return [_changed_at(home.path / stage) for home in self.all() for stage in ("queued", "active")]

    def own(self) -> list[Home]:
        """A user usually has one, but two first jobs at once may each make one."""
        return [home for home in self.all() if home.uid == os.geteuid() and is_ours_alone(home.path)]

    def own_or_new(self) -> Home:
        if own := self.own():
            return own[0]
        for place in self._places_for_a_new_home():
            is_safe = protects_entries(place.folder) and not why_unfit_for_a_ledger(place.folder)
            if is_safe and os.access(place.folder, os.W_OK):
                with reporting_errors(place.folder):
                    return Home(_make_home(place), os.geteuid())
        raise InputError(
            f"{self._state}: another user could replace the folder that your jobs load their limiter from. "
            f"Give it to root with the mode 1777, or set {STATE_VARIABLE} for all users to such a folder."
        )

    def _places_for_a_new_home(self) -> list[_Place]:
        inside, beside, *fallbacks = self._places()
        if is_bind_mount(inside.folder):  # As in a container, whose other folders the machine's users can't see.
            return [inside]
        # With no root, the state directory belongs to whoever came first, and the homes are beside it. They stay there
        # under the service, so that they outlast a state directory that is deleted from /var/tmp.
        if (inside.folder / "service").is_dir() and beside.folder == fallbacks[0].folder:
            return [beside, inside]
        return [inside, beside, *fallbacks]

    def _places(self) -> list[_Place]:
        state = Path(os.path.realpath(self._state))  # Users may reach it by different links.
        digest = zlib.crc32(os.fsencode(state))
        return [
            _Place(state, "user-"),
            _Place(state.parent, f"{state.name}-user-"),
            *(_Place(Path(os.path.realpath(folder)), f"aliquot-{digest:08x}-user-") for folder in _FALLBACKS),
        ]

    def _homes_in(self, place: _Place) -> list[Home]:
        try:
            changed_at_ns = place.folder.stat().st_mtime_ns
            known_at_ns, homes = self._known.get(place, (None, []))
            if known_at_ns == changed_at_ns:
                return homes
            pattern = re.compile(re.escape(place.prefix) + _NAME_ENDING)
            names = sorted(name for name in os.listdir(place.folder) if pattern.fullmatch(name))
        except OSError:
            return []
        homes = []
        for name in names:
            with suppress(OSError):
                found = (place.folder / name).lstat()
                if is_closed_folder(found):
                    homes.append(Home(place.folder / name, found.st_uid))
        # A folder's time moves in ticks, so a change that closely follows another may not show in it.
        if changed_at_ns < time.time_ns() - 10**9:
            self._known[place] = (changed_at_ns, homes)
        return homes


def _make_home(place: _Place) -> Path:
    path = place.folder / f"{place.prefix}{os.geteuid()}"
    with exact_modes():
        with suppress(FileExistsError):
            path.mkdir(0o755)
        if not is_ours_alone(path):  # Another user has taken the name.
            path = path.with_name(f"{path.name}-{os.urandom(4).hex()}")
            path.mkdir(0o755)
    if not is_ours_alone(path):
        path.rmdir()
        raise InputError(f"{place.folder} doesn't keep owners and modes. Set {STATE_VARIABLE} to another folder.")
    return path


def _changed_at(path: Path) -> float:
    try:
        return path.lstat().st_ctime
    except OSError:
        return 0
