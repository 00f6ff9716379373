"""The allocations of an elastic job that are waiting for its limit to be raised."""

import os
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aliquot.drivers.limiter import layout
from aliquot.drivers.limiter.access import opened, write
from aliquot.drivers.limiter.counters import counted_slices, held_bytes, living_rows
from aliquot.drivers.limiter.limits import read_status
from aliquot.model.grant import Slice
from aliquot.support.quantity import MIB

_KIB = 1024
_SEATS_BYTES = layout.WISHES * layout.WISH.size


class Wish(NamedTuple):
    """One waiting allocation."""

    seat: int
    kib: int
    row: int
    column: int
    ticket: int  # tells it from its seat's earlier wishes


class Wishes(NamedTuple):
    """Sizes are by position among all of the grant's slices. No wanted size is below its limit or above its ceiling."""

    held_mib: tuple[int, ...]
    wanted_mib: tuple[int, ...]  # the limits under which the most waiting allocations fit
    least_mib: tuple[int, ...]  # the limits under which one more fits, on each slice that has one waiting
    waiting: tuple[Wish, ...] = ()  # It is empty if no allocation needs a higher limit than the slices have.


def is_wishing(counters: Path) -> bool:
    """Return whether `read_wishes` may find an allocation waiting. With no wish, that takes a single read."""
    try:
        with opened(counters) as descriptor:
            # A process that is killed as it waits leaves its wish behind, and nobody would ever answer that.
            rows = {wish.row for wish in _read_seats(descriptor)}
            return bool(rows) and not rows.isdisjoint(living_rows(descriptor, descriptor))
    except OSError:
        return False


def read_wishes(counters: Path, slices: Sequence[Slice]) -> Wishes:
    """Return what a job holds and wants. It takes no lock, and a file that can't be read wants nothing.

    `slices` are the caller's record of the grant. To grant a wish, pass higher limits to `set_limits`.
    """
    held: Sequence[int] = (0,) * layout.SLICES
    wishes: list[Wish] = []
    with suppress(OSError), opened(counters) as descriptor:
        rows = living_rows(descriptor, descriptor)
        # In this order, since an allocation that is charged meanwhile must not count both as held and as waiting.
        held = held_bytes(descriptor, rows)
        if read_status(descriptor).is_resizable:
            wishes = living_wishes(descriptor, rows)

    columns = {piece.id: column for column, piece in enumerate(counted_slices(slices))}
    held_mib, wanted_mib, least_mib = [], [], []
    waiting: list[Wish] = []
    for piece in slices:
        column = columns.get(piece.id)
        holding = 0 if column is None else held[column]
        own = [wish for wish in wishes if wish.column == column]
        steps = [limit for limit in limits_to_fit(holding, own) if limit > piece.memory_mib]
        allowed = [limit for limit in steps if limit <= piece.ceiling_mib] or [piece.memory_mib]
        held_mib.append(whole_mib(holding))
        wanted_mib.append(allowed[-1])
        least_mib.append(allowed[0])
        if steps:
            waiting += own
    return Wishes(tuple(held_mib), tuple(wanted_mib), tuple(least_mib), tuple(waiting))


def deny_wishes(counters: Path, wishes: Wishes) -> None:
    """Have the waiting allocations fail now, but for those that fit by now. Later wishes are not affected."""
    with suppress(OSError), opened(counters, os.O_RDWR) as descriptor:
        if not read_status(descriptor).is_resizable:
            return
        for seat, *fields in wishes.waiting:
            write(descriptor, layout.WISH.pack(*fields), layout.DENIALS_AT + seat * layout.WISH.size)


def living_wishes(descriptor: int, rows: Container[int]) -> list[Wish]:
    # A wish that is being posted may be read in part, and then differs from one reading to the next.
    first = _read_seats(descriptor)
    second = set(_read_seats(descriptor)) if first else set()
    return [wish for wish in first if wish in second and wish.row in rows]


def limits_to_fit(holding_bytes: int, wishes: Iterable[Wish]) -> list[int]:
    """Return the limits in MiB under which the smallest wish fits, the two smallest, and so on."""
    limits = []
    total_bytes = holding_bytes
    for kib in sorted(wish.kib for wish in wishes):
        total_bytes += kib * _KIB
        limits.append(whole_mib(total_bytes))
    return limits


def whole_mib(size_bytes: int) -> int:
    return (size_bytes + MIB - 1) // MIB


def _read_seats(descriptor: int) -> list[Wish]:
    """Return the wishes that have not been denied."""
    data = os.pread(descriptor, 2 * _SEATS_BYTES, layout.WISHES_AT)
    if len(data) < 2 * _SEATS_BYTES or data.startswith(bytes(_SEATS_BYTES)):
        return []
    posted = layout.WISH.iter_unpack(data[:_SEATS_BYTES])
    denied = layout.WISH.iter_unpack(data[_SEATS_BYTES:])
    pairs = enumerate(zip(posted, denied, strict=True))
    wishes = [Wish(seat, *fields) for seat, (fields, denial) in pairs if fields != denial]
    return [wish for wish in wishes if wish.ticket]
