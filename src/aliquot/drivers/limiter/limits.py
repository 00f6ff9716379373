"""The sizes in force, which override those of a job's grant file once they have been set."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.drivers.limiter import layout
from aliquot.drivers.limiter.access import opened, read, write
from aliquot.drivers.limiter.counters import counted_slices
from aliquot.model.grant import Slice
from aliquot.support.atomic import write_atomically

_LAST_GENERATION = 254  # It is even and the first is odd, so the two tables always take turns.
_READ_ATTEMPTS = 10


class Status(NamedTuple):
    version: bytes
    generation: int  # 0 until the limits are first set
    is_shrinking: bool  # Every charge waits for the charging lock.
    is_followed: bool  # A limiter that follows the live limits has counted for the job.
    has_stepped_aside: bool  # The job has used its whole devices with nothing counting.

    @property
    def is_resizable(self) -> bool:
        return self.version == layout.LIVE_VERSION


class Limit(NamedTuple):
    memory_mib: int
    borrowed_mib: int
    ceiling_mib: int
    cores: int

    @classmethod
    def of(cls, piece: Slice) -> "Limit":
        return cls(piece.memory_mib, piece.borrowed_mib, piece.ceiling_mib, piece.cores)

    @property
    def guaranteed_mib(self) -> int:
        return self.memory_mib - self.borrowed_mib

    @property
    def is_valid(self) -> bool:
        return self.memory_mib > 0 and self.guaranteed_mib >= 0 and self.cores <= 100


class Table(NamedTuple):
    resizes: int  # how often guaranteed memory has changed. After each time, a job is told of its limit again.
    limits: tuple[Limit, ...]  # by column


def make_resizable(counters: Path) -> None:
    """Mark a counters file as one whose job can be resized. Call it before the job starts."""
    with opened(counters, os.O_RDWR) as descriptor:
        if os.fstat(descriptor).st_size < layout.COUNTERS_BYTES:
            os.ftruncate(descriptor, layout.COUNTERS_BYTES)
        write(descriptor, layout.LIVE_VERSION, layout.LIVE_AT)


def read_limits(counters: Path, slices: Sequence[Slice]) -> tuple[Slice, ...] | None:
    """Return a grant's slices with the sizes in force, or None if those were never set or can't be read.

    It takes no lock. A job can write any sizes in its own file, so compare them with yours and don't adopt them.
    """
    try:
        with opened(counters) as descriptor:
            table = read_table(descriptor, len(counted_slices(slices)))
    except OSError:
        return None
    return with_sizes(slices, table.limits) if table else None


def reset_counters(counters: Path) -> None:
    """Replace a file with one that has only its sizes in force, as after a reboot. Whoever has it mapped keeps that."""
    with opened(counters) as descriptor:
        mode = stat.S_IMODE(os.fstat(descriptor).st_mode) & 0o666
        status = read_status(descriptor)
        tables = read(descriptor, 2 * layout.TABLE_BYTES, layout.TABLES_AT)
    if not status.is_resizable:
        write_atomically(counters, b"", mode)
        return
    content = bytearray(layout.COUNTERS_BYTES)
    layout.LIVE_HEADER.pack_into(content, layout.LIVE_AT, status.version, status.generation, False, False, False)
    content[layout.TABLES_AT : layout.TABLES_AT + len(tables)] = tables
    write_atomically(counters, bytes(content), mode)


def with_sizes(slices: Sequence[Slice], limits: Sequence[Limit]) -> tuple[Slice, ...]:
    """Return the slices, of which the counted ones have these sizes."""
    by_id = {piece.id: limit for piece, limit in zip(counted_slices(slices), limits, strict=True)}
    return tuple(replace(piece, **by_id[piece.id]._asdict()) if piece.id in by_id else piece for piece in slices)


def read_status(descriptor: int) -> Status:
    return Status(*layout.LIVE_HEADER.unpack(read(descriptor, layout.LIVE_HEADER.size, layout.LIVE_AT)))


def read_table(descriptor: int, columns: int) -> Table | None:
    """Return the table in force, or None if there is no valid one."""
    for _ in range(_READ_ATTEMPTS):
        status = read_status(descriptor)
        if not status.is_resizable or not status.generation:
            return None
        data = read(descriptor, layout.WORD.size + columns * layout.SIZE.size, _table_offset(status.generation))
        if read_status(descriptor).generation == status.generation:
            limits = tuple(Limit(*fields) for fields in layout.SIZE.iter_unpack(data[layout.WORD.size :]))
            is_valid = all(limit.is_valid for limit in limits)
            return Table(layout.WORD.unpack_from(data)[0], limits) if is_valid else None
    return None


def commit_table(descriptor: int, table: Table) -> None:
    """Fill the spare table, and put it in force by writing one byte. The caller holds the charging lock."""
    generation = read_status(descriptor).generation
    following = generation + 1 if generation < _LAST_GENERATION else 1 + generation % 2
    sizes = b"".join(layout.SIZE.pack(*limit) for limit in table.limits)
    write(descriptor, layout.WORD.pack(table.resizes % 2**64) + sizes, _table_offset(following))
    write(descriptor, bytes([following]), layout.GENERATION_AT)


def _table_offset(generation: int) -> int:
    return layout.TABLES_AT + generation % 2 * layout.TABLE_BYTES
