"""What clients ask of the service. A connection carries one line of JSON each way.

No question says who is asking. The service has that from the kernel.
"""

from typing import Annotated, Generic, NamedTuple, TypeVar

from msgspec import Meta, Struct

from aliquot.host.job import Job, JobId
from aliquot.host.waiting import Waiting
from aliquot.model import resize
from aliquot.model.device import MAX_DEVICES, Natural
from aliquot.model.use import JobUse

SOCKET_NAME = "socket"
MOST_QUESTION_BYTES = 256 * 1024
MOST_USES = 50  # in one question

_Answer = TypeVar("_Answer")
_Limits = Annotated[tuple[Natural, ...], Meta(max_length=MAX_DEVICES)]  # in MiB, in the order of a job's slices


class _Question(Struct, tag=True, tag_field="ask", frozen=True):
    pass


class Submit(_Question, frozen=True):
    proposal: Job


class Start(_Question, frozen=True):
    job_id: JobId


class PutBack(_Question, frozen=True):
    job_id: JobId


class WhyWaiting(_Question, frozen=True):
    job_id: JobId


class NextDetached(_Question, frozen=True):
    home: str


class Listing(_Question, frozen=True):
    pass


class Running(_Question, frozen=True):
    pass


class Remember(_Question, frozen=True):
    uses: Annotated[list[JobUse], Meta(max_length=MOST_USES)]


class Cancel(_Question, frozen=True):
    job_ids: list[JobId]
    grace_s: Annotated[float, Meta(ge=0)]


class Profiling(_Question, frozen=True):
    is_paused: bool
    duration_s: Annotated[float, Meta(ge=0, le=1e10)] | None


class Resize(_Question, frozen=True):
    job_id: JobId
    size: resize.Size


class Borrow(_Question, frozen=True):
    job_id: JobId
    least_mib: _Limits  # that would be of any use
    wanted_mib: _Limits


class Settle(_Question, frozen=True):
    job_id: JobId


class WhatToReturn(_Question, frozen=True):
    job_id: JobId


Amend = Resize | Borrow | Settle  # Every ledger answers these alike: see sizes.py.
_OfTheQueue = Submit | Start | PutBack | WhyWaiting | NextDetached | Listing | Running
Question = _OfTheQueue | Amend | WhatToReturn | Remember | Cancel | Profiling


class Amendment(NamedTuple):
    """The answer to a question of `Amend`."""

    job: Job
    refusal: resize.Refusal | None = None
    waits_for: tuple[int, ...] = ()  # the borrowers that must give memory back first. Ask again meanwhile.


class Decision(Struct, frozen=True):
    """The answer to `Start`, which has one of the two."""

    started: Job | None = None
    waiting: Waiting | None = None


class Refusal(Struct, frozen=True):
    kind: str  # input, busy, disk-full, unknown-job or failed
    message: str


class Reply(Struct, Generic[_Answer], frozen=True):
    answer: _Answer | None = None
    refusal: Refusal | None = None


def socket_path(folder_descriptor: int) -> str:
    """A socket's path may have only 107 bytes, so it is reached through its folder's descriptor."""
    return f"/proc/self/fd/{folder_descriptor}/{SOCKET_NAME}"
