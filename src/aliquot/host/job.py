"""A job of `aliquot run`, as the ledger knows it."""

import os
from typing import Annotated

from msgspec import Meta, Struct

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


class Job(Struct, frozen=True):
    id: JobId
    uid: int
    turn: JobId  # waiting jobs are served by turn, and then by id
    command: tuple[str, ...]  # Empty until it is read from the job's folder, which only a listing needs.
    request: Request
    candidates: Annotated[frozenset[str], Meta(max_length=256)]  # the devices that its environment allows
    submitted_at: _Seconds
    started_at: _Seconds | None = None
    slices: Annotated[tuple[Slice, ...], Meta(max_length=_MOST_DEVICES)] = ()
    name: Annotated[str, Meta(max_length=MOST_NAME_CHARACTERS)] = ""
    time_s: Annotated[float, Meta(gt=0, le=LONGEST_TIME_S)] | None = None  # its time limit
    after: Annotated[tuple[JobId, ...], Meta(max_length=MOST_DEPENDENCIES)] = ()
    detached: bool = False
    home: str = ""  # its owner's folder. A job of the first release has none, and keeps its files in the ledger's.
    boot_id: str = ""  # of the boot in which it started, or else was submitted
    started_clock_s: _Seconds | None = None  # by the monotonic clock, which all of a boot's processes share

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

    @property
    def deadline_clock_s(self) -> float | None:
        if self.time_s is None or self.started_clock_s is None:
            return None
        return self.started_clock_s + self.time_s


def shown_argument(argument: str) -> str:
    """Return a command's argument as text that can be stored. A byte that is not UTF-8 is written as an escape."""
    return os.fsencode(argument).decode(errors="backslashreplace")
