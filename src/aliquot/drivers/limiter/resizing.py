"""Changes a job's limits from outside, by the protocol with which its own processes charge memory."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from aliquot.drivers.limiter import layout
from aliquot.drivers.limiter.access import opened, read, write
from aliquot.drivers.limiter.counters import asked_bytes, counted_slices, held_bytes, living_rows
from aliquot.drivers.limiter.limits import Limit, Table, commit_table, read_status, read_table, with_sizes
from aliquot.drivers.limiter.wishes import limits_to_fit, living_wishes, whole_mib
from aliquot.model.grant import Slice
from aliquot.model.resize import ResizeRefusedError
from aliquot.support.locks import try_to_lock, unlock, writer_of

PATIENCE_S = 2.0
_PAUSE_S = 0.001
_LARGEST_MIB = 2**32 - 1

_WHOLE = (
    "it started with whole devices, so no limiter counts its memory. "
    'Start it again as resizable: a pod with the annotation aliquot.io/resizable: "true", a job with --resizable.'
)
_OLDER = "it started under an older release's limiter, which can't change its limits. Start it again."
_BUSY = "one of its processes is stopped in the middle of an allocation, or keeps its counters locked. Try again."


class _Files(NamedTuple):
    counters: int
    locks: int


class _Holding(NamedTuple):
    held_bytes: int
    asked_bytes: int  # by charges that began before the shrink, and may or may not be for this slice
    wish_limits_mib: list[int]  # under which more and more of its waiting allocations fit


class _UnsettledError(Exception):
    """Whether a shrink fits depends on a charge or a free that is under way."""


def check_resizable(counters: Path, locks: Path | None) -> None:
    """Raise ResizeRefusedError if `set_limits` would refuse this job whatever the size. It changes nothing."""
    with _opened(counters, locks) as files:
        _check_limiters(files)


def set_limits(
    counters: Path, locks: Path | None, old: Sequence[Slice], new: Sequence[Slice], *, yielding: bool = False
) -> tuple[Slice, ...]:
    """Put new sizes in force for all of a job's slices at once, and return them. Or raise ResizeRefusedError.

    `locks` is the job's private file for locks. A pod has none. `old` is the caller's record of the grant.
    With `yielding`, a limit falls only as far towards the new one as what the job holds allows, and the rest is a loan.
    """
    _check_sizes(old, new)
    deadline = time.monotonic() + PATIENCE_S
    with _opened(counters, locks) as files:
        while time.monotonic() < deadline:
            # The lock is given up between tries, since the job's other processes may be waiting for it.
            if try_to_lock(files.locks, layout.CHARGING_BYTE):
                try:
                    return with_sizes(new, _change(files, counted_slices(old), counted_slices(new), yielding))
                except _UnsettledError:
                    pass
                finally:
                    unlock(files.locks, layout.CHARGING_BYTE)
            time.sleep(_PAUSE_S)
    raise ResizeRefusedError("busy", _BUSY)


def _check_sizes(old: Sequence[Slice], new: Sequence[Slice]) -> None:
    counted = counted_slices(new)
    if not counted:
        raise ResizeRefusedError("impossible", "no limiter holds any of its devices.")
    if [piece.id for piece in counted_slices(old)] != [piece.id for piece in counted]:
        raise ResizeRefusedError("impossible", "the new size is for other devices than it has.")
    if any(piece not in counted and piece not in old for piece in new):
        raise ResizeRefusedError("impossible", "it has a device that no limiter holds, whose size can't change.")
    for limit in map(Limit.of, counted):
        if not limit.is_valid or min(limit) < 0 or max(limit) > _LARGEST_MIB:
            raise ResizeRefusedError("impossible", "a slice needs some memory, and at most 100% of the compute.")


@contextmanager
def _opened(counters: Path, locks: Path | None) -> Iterator[_Files]:
    """Give the job's files. Whatever goes wrong with them becomes a refusal."""
    try:
        with ExitStack() as stack:
            descriptor = stack.enter_context(opened(counters, os.O_RDWR))
            if not read_status(descriptor).is_resizable:
                raise ResizeRefusedError("impossible", _OLDER)
            yield _Files(descriptor, stack.enter_context(opened(locks, os.O_RDWR)) if locks else descriptor)
    except FileNotFoundError:
        raise ResizeRefusedError("impossible", _WHOLE) from None
    except BlockingIOError:
        raise ResizeRefusedError("busy", _BUSY) from None
    except OSError as error:
        raise ResizeRefusedError("impossible", f"its limiter's counters can't be changed: {error.strerror}.") from None


def _check_limiters(files: _Files) -> None:
    # A limiter says that it follows before it gives the job an id, and before it takes a row.
    (job_id,) = layout.WORD.unpack(read(files.counters, layout.WORD.size, 0))
    status = read_status(files.counters)
    if status.has_stepped_aside:
        raise ResizeRefusedError("impossible", _WHOLE)
    if job_id and not status.is_followed:
        raise ResizeRefusedError("impossible", _OLDER)
    for row, pid in living_rows(files.counters, files.locks).items():
        follows = writer_of(files.locks, layout.FIRST_FOLLOWER_BYTE + row) is not None
        if not follows and writer_of(files.locks, layout.FIRST_ROW_BYTE + row) == pid:  # It hasn't just ended.
            raise ResizeRefusedError("impossible", _OLDER)


def _change(files: _Files, old: Sequence[Slice], new: Sequence[Slice], yielding: bool) -> tuple[Limit, ...]:
    """Return the limits that are in force afterwards. The caller holds the charging lock."""
    _check_limiters(files)
    before = read_table(files.counters, len(old)) or Table(0, tuple(map(Limit.of, old)))
    limits = tuple(map(Limit.of, new))
    if all(after.memory_mib >= limit.memory_mib for limit, after in zip(before.limits, limits, strict=True)):
        _commit(files, before, limits)
        return limits

    # From here on no charge is made without the lock, so what the job holds can only fall. If we are killed, the next
    # process to get the lock clears the flag.
    write(files.counters, b"\1", layout.SHRINKING_AT)
    try:
        sizes = zip(old, new, before.limits, _holdings(files, len(old)), strict=True)
        limits = tuple(_fitted(*size, yielding=yielding) for size in sizes)
        _commit(files, before, limits)
    finally:
        write(files.counters, b"\0", layout.SHRINKING_AT)
    return limits


def _commit(files: _Files, before: Table, limits: tuple[Limit, ...]) -> None:
    if limits == before.limits and read_table(files.counters, len(limits)):
        return
    resizes = before.resizes
    if [limit.guaranteed_mib for limit in limits] != [limit.guaranteed_mib for limit in before.limits]:
        resizes += 1
    commit_table(files.counters, Table(resizes, limits))


def _holdings(files: _Files, columns: int) -> list[_Holding]:
    # Memory goes from wished to asked for to held, so in this order none of it is missed.
    rows = living_rows(files.counters, files.locks)
    wishes = living_wishes(files.counters, rows)
    asked = asked_bytes(files.counters, rows)
    held = held_bytes(files.counters, rows)
    if held != held_bytes(files.counters, rows):  # A word that changes as it is copied can read as anything.
        raise _UnsettledError
    holdings = []
    for column in range(columns):
        own = [wish for wish in wishes if wish.column == column]
        holdings.append(_Holding(held[column], asked, limits_to_fit(held[column], own)))
    return holdings


def _fitted(old: Slice, new: Slice, in_force: Limit, holding: _Holding, *, yielding: bool) -> Limit:
    """Return the limit that a slice can have now."""
    limit = Limit.of(new)
    if limit.memory_mib >= in_force.memory_mib:
        return limit
    held_mib = whole_mib(holding.held_bytes)
    if yielding:
        # A wish that fits the limit in force has been granted. The job can write that limit, so ours bounds it.
        most_mib = min(in_force.memory_mib, max(old.memory_mib, new.memory_mib))
        granted_mib = [wished_mib for wished_mib in holding.wish_limits_mib if wished_mib <= most_mib]
        memory_mib = max(limit.memory_mib, min(held_mib, most_mib), *granted_mib)
        limit = limit._replace(memory_mib=memory_mib, borrowed_mib=memory_mib - limit.guaranteed_mib)
        if memory_mib == in_force.memory_mib:
            return limit
    if held_mib > limit.memory_mib:
        raise ResizeRefusedError("holds-more", _holds_more(new, held_mib))
    if whole_mib(holding.held_bytes + holding.asked_bytes) > limit.memory_mib:
        raise _UnsettledError
    return limit


def _holds_more(piece: Slice, held_mib: int) -> str:
    return (
        f"it holds {held_mib} MiB on {piece.id}, which is more than {piece.memory_mib} MiB. That includes what its "
        "framework and its memory pools only keep cached. Have it free some first."
    )
