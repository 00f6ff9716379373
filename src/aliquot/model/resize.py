"""A change to the size of a running job's slices, and the ways in which one is refused."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import force_setattr, replace

from aliquot.model.device import Positive
from aliquot.model.grant import Slice
from aliquot.support.errors import AliquotError, BusyError, InputError

Percent = Annotated[int, Meta(ge=0, le=100)]
_LONGEST_MESSAGE = 1000

# A driver keeps several hundred MiB of each device for itself. If those were lent, a neighbour would run out of memory
# within its guarantee.
NEVER_LENT_MIB = 1024

Cause = Literal[
    "no-room",  # The device or a quota has too little left.
    "busy",  # The job didn't let its limiter be changed in time, or has not started yet.
    "holds-more",  # The job holds more memory than the new limit.
    "impossible",  # Trying again won't help.
]


class Size(Struct, frozen=True, omit_defaults=True):
    """Of each of a job's slices. None leaves a figure as it is."""

    memory_mib: Positive | None = None
    cores: Percent | None = None  # 0 is no cap


class Outcome(NamedTuple):
    """Of a resize that holds."""

    slices: tuple[Slice, ...]
    strands_memory: bool  # The job has all of a device's compute, and only part of its memory.


class Refusal(Struct, frozen=True):
    cause: Cause
    # It can follow "can't be resized: ", and ends with a full stop.
    message: Annotated[str, Meta(max_length=_LONGEST_MESSAGE)]

    def __post_init__(self) -> None:
        # It may quote a user's text. A longer one could be stored, and would make its whole record unreadable.
        if len(self.message) > _LONGEST_MESSAGE:
            force_setattr(self, "message", f"{self.message[: _LONGEST_MESSAGE - 3]}...")

    def error(self, subject: str) -> AliquotError:
        """Return the error with which `aliquot resize` exits. `subject` is such as "job 7"."""
        kind = BusyError if self.cause in ("no-room", "busy") else InputError
        return kind(f"{subject} can't be resized: {self.message}")


class ResizeRefusedError(Exception):
    """The old size still holds."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.refusal = Refusal(cause, message)


def resized(slices: Sequence[Slice], size: Size) -> tuple[Slice, ...]:
    """Return the slices with this as their guaranteed size."""
    return tuple(_resized(piece, size) for piece in slices)


def _resized(piece: Slice, size: Size) -> Slice:
    guaranteed_mib = size.memory_mib or piece.guaranteed_mib
    # A loan stays, unless memory is being cut: then the new size is the limit.
    is_cut = guaranteed_mib < piece.guaranteed_mib
    limit_mib = guaranteed_mib if is_cut else max(guaranteed_mib, piece.memory_mib)
    return replace(
        piece,
        memory_mib=limit_mib,
        borrowed_mib=limit_mib - guaranteed_mib,
        cores=piece.cores if size.cores is None else size.cores,
    )


def with_limits(slices: Sequence[Slice], limits_mib: Sequence[int]) -> tuple[Slice, ...]:
    """Return the slices with other memory limits and the same guarantees. No limit goes below its guarantee."""
    changed = []
    for piece, limit_mib in zip(slices, limits_mib, strict=True):
        borrowed_mib = max(0, limit_mib - piece.guaranteed_mib)
        changed.append(replace(piece, memory_mib=piece.guaranteed_mib + borrowed_mib, borrowed_mib=borrowed_mib))
    return tuple(changed)


def covering(old: Sequence[Slice], new: Sequence[Slice]) -> tuple[Slice, ...]:
    """Return what is set aside while either size may hold: the greater of each figure."""
    covers = []
    for before, after in zip(old, new, strict=True):
        limit_mib = max(before.memory_mib, after.memory_mib)
        guaranteed_mib = max(before.guaranteed_mib, after.guaranteed_mib)
        cores = max(before.cores, after.cores)
        covers.append(replace(before, memory_mib=limit_mib, borrowed_mib=limit_mib - guaranteed_mib, cores=cores))
    return tuple(covers)


def describe_size(slices: Sequence[Slice]) -> str:
    """Return the guaranteed size of a job's slices, such as "8192 MiB and 30%"."""
    sizes = []
    for piece in slices:
        cap = f"{piece.cores}%" if piece.cores else "no cap"
        sizes.append(f"{piece.guaranteed_mib} MiB and {cap}")
    return " or ".join(dict.fromkeys(sizes))
