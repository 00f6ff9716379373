"""A job of `aliquot run`, as the ledger knows it."""

import math
import os
from typing import Annotated

from msgspec import Meta, Struct

from aliquot.model.device import Natural
from aliquot.model.grant import Slice
from aliquot.model.request import Request

MOST_NAME_CHARACTERS = 200
MOST_DEPENDENCIES = 1000
MOST_WAITING_JOBS = 10_000  # of one user
LAST_NUMBER = 10**15 - 1  # of a job, and of a turn
LONGEST_TIME_S = 3650 * 86400

# Jobs are read from other users' files and connections, so each field has its bounds.
JobId = Annotated[int, Meta(ge=0, le=LAST_NUMBER)]
_Seconds = Annotated[float, Meta(ge=0, le=1e11)]
_MOST_DEVICES = 32
_MOST_MEMORY_MIB = 2**32
_Slices = Annotated[tuple[Slice, ...], Meta(max_length=_MOST_DEVICES)]


class Change(Struct, frozen=True):
    """A change of size that is under way. The job's limiter has one of the two."""

    old: _Slices
    new: _Slices


class Job(Struct, frozen=True):
    id: JobId
    uid: int
    turn: JobId  # waiting jobs are served by turn, and then by id
    command: tuple[str, ...]  # Empty until it is read from the job's folder, which only a listing needs.
    request: Request
    candidates: Annotated[frozenset[str], Meta(max_length=256)]  # the devices that its environment allows
    submitted_at: _Seconds
    started_at: _Seconds | None = None
    slices: _Slices = ()  # what is set aside for it. During a change that covers both sizes.
    name: Annotated[str, Meta(max_length=MOST_NAME_CHARACTERS)] = ""
    time_s: Annotated[float, Meta(gt=0, le=LONGEST_TIME_S)] | None = None  # its time limit
    after: Annotated[tuple[JobId, ...], Meta(max_length=MOST_DEPENDENCIES)] = ()
    detached: bool = False
    home: str = ""  # its owner's folder. A job of the first release has none, and keeps its files in the ledger's.
    boot_id: str = ""  # of the boot in which it started, or else was submitted
    started_clock_s: _Seconds | None = None  # by the monotonic clock, which all of a boot's processes share
    # A release that doesn't know the rest takes `slices` as held for good, which is safe.
    ceiling_mib: Annotated[int, Meta(ge=0, le=_MOST_MEMORY_MIB)] = 0  # up to which it may borrow. With 0 it doesn't.
    resizable: bool = False  # even if it gets whole GPUs
    change: Change | None = None
    # For each slice, how often the job had been refused memory when it was last given more.
    outgrown_refusals: Annotated[tuple[Natural, ...], Meta(max_length=_MOST_DEVICES)] = ()

    def __post_init__(self) -> None:
        request = self.request
        sizes_are_possible = (
            1 <= request.count <= _MOST_DEVICES
            and 0 <= request.cores <= 100
            and 1 <= request.memory_percent <= 100
            and (request.memory_mib is None or 1 <= request.memory_mib <= _MOST_MEMORY_MIB)
            and request.mode in ("fraction", "soft")
            and request.template is None
        )
        if not sizes_are_possible:
            raise ValueError("its request is impossible")
        if self.change and not _ids(self.change.old) == _ids(self.change.new) == _ids(self.slices):
            raise ValueError("its change of size is for other devices")

    @property
    def slices_in_force(self) -> tuple[Slice, ...]:
        return self.change.old if self.change else self.slices

    @property
    def asked_for_whole(self) -> bool:
        """Beside a desktop, it may have been given less than its devices' size."""
        return self.request.memory_mib is None and self.request.cores == 100

    @property
    def is_elastic(self) -> bool:
        return any(piece.ceiling_mib for piece in self.slices)

    @property
    def latest_end(self) -> float:
        """When its time limit ends it, in seconds since 1970."""
        if self.time_s is None or self.started_at is None:
            return math.inf
        return self.started_at + self.time_s

    @property
    def deadline_clock_s(self) -> float | None:
        if self.time_s is None or self.started_clock_s is None:
            return None
        return self.started_clock_s + self.time_s


def _ids(slices: tuple[Slice, ...]) -> list[str]:
    return [piece.id for piece in slices]


def shown_argument(argument: str) -> str:
    """Return a command's argument as text that can be stored. A byte that is not UTF-8 is written as an escape."""
    return os.fsencode(argument).decode(errors="backslashreplace")
