"""Reads what a job's processes hold, and what the job has done so far."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from aliquot.drivers.limiter import layout
from aliquot.drivers.limiter.access import opened, read
from aliquot.drivers.limiter.layout import SLICES
from aliquot.model.grant import Slice
from aliquot.support.locks import writer_of
from aliquot.vendors.registry import all_vendors


class Counters(NamedTuple):
    """Sizes are by position among the grant's `counted_slices`."""

    used_bytes: tuple[int, ...] = (0,) * SLICES
    peak_bytes: tuple[int, ...] = (0,) * SLICES
    refusals: tuple[int, ...] = (0,) * SLICES
    pids: frozenset[int] = frozenset()  # of the live processes that hold memory; 0 for one in another namespace
    job_id: int = 0  # by which the node's board knows the job. It is 0 until a limiter counts.
    paid_until_ns: tuple[int, ...] = (0,) * SLICES  # It moves whenever a job with a compute cap runs anything.


def counted_slices(slices: Iterable[Slice]) -> tuple[Slice, ...]:
    """Return those of a grant's slices that have a column in the counters, in the order of the columns."""
    # The limiter knows a fraction by a kind that has its vendor's name, and a soft slice by its mode alone.
    limited = {(vendor.name, mode) for vendor in all_vendors() for mode in vendor.resizable_modes}
    return tuple(piece for piece in slices if piece.mode == "soft" or (piece.kind, piece.mode) in limited)[:SLICES]


def read_counters(path: Path) -> Counters:
    """A file that can't be read counts nothing."""
    try:
        with opened(path) as descriptor:
            return read_open_counters(descriptor)
    except OSError:
        return Counters()


def read_open_counters(descriptor: int) -> Counters:
    job_id, _, *slice_fields = layout.HEADER.unpack(read(descriptor, layout.HEADER.size, 0))
    living = living_rows(descriptor, descriptor)
    return Counters(
        used_bytes=held_bytes(descriptor, living),
        peak_bytes=_of_each_slice(slice_fields, "peak_bytes"),
        refusals=_of_each_slice(slice_fields, "refusals"),
        pids=frozenset(living.values()),
        job_id=job_id,
        paid_until_ns=_of_each_slice(slice_fields, "paid_until"),
    )


def living_rows(descriptor: int, locks: int) -> dict[int, int]:
    """Return the process of each row that counts. `locks` is a file in which the job locks its rows."""
    _, rows_used, *_ = layout.HEADER.unpack(read(descriptor, layout.HEADER.size, 0))
    pids = {row: writer_of(locks, layout.FIRST_ROW_BYTE + row) for row in range(min(rows_used, layout.ROWS))}
    return {row: pid for row, pid in pids.items() if pid is not None}


def held_bytes(descriptor: int, rows: Iterable[int]) -> tuple[int, ...]:
    """Return the rows' sum for each slice."""
    totals: Sequence[int] = (0,) * SLICES
    for row in rows:
        held = layout.ROW.unpack(read(descriptor, layout.ROW.size, layout.ROWS_AT + row * layout.ROW.size))
        totals = [total + more for total, more in zip(totals, held, strict=True)]
    return tuple(totals)


def asked_bytes(descriptor: int, rows: Iterable[int]) -> int:
    """Return what the rows' processes are being charged for at this instant, on whichever slices."""
    words = (read(descriptor, layout.WORD.size, layout.ASKING_AT + row * layout.WORD.size) for row in rows)
    return sum(layout.WORD.unpack(word)[0] for word in words)


def _of_each_slice(slice_fields: list[int], name: str) -> tuple[int, ...]:
    first = layout.SLICE_FIELDS.index(name)
    return tuple(slice_fields[first :: len(layout.SLICE_FIELDS)])
