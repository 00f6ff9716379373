"""Reads the counters file that a job's limiters share. native/limiter/core/counters.c defines its layout."""

import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from aliquot.host.folders.files import opened
from aliquot.host.folders.locks import writer_of

_SLICES = 32
_ROWS = 1024
_FIRST_ROW_BYTE = 16  # A process locks this byte plus its row's number for as long as it lives.

# The header has the job's id and how many rows are in use, and then these fields for each slice.
_SLICE_FIELDS = ("paid_until", "context_bytes", "peak_bytes", "refusals")
_HEADER = struct.Struct(f"2Q{len(_SLICE_FIELDS) * _SLICES}Q")
_ROW = struct.Struct(f"{_SLICES}Q")  # the bytes that one process holds of each slice
# After the rows come a word for each, with what it is asking for, and one for whether the job was told of its limit.
COUNTERS_BYTES = _HEADER.size + _ROWS * _ROW.size + (_ROWS + 1) * 8


class Counters(NamedTuple):
    """Sizes are by position among the grant's GPUs."""

    used_bytes: tuple[int, ...] = (0,) * _SLICES
    peak_bytes: tuple[int, ...] = (0,) * _SLICES
    refusals: tuple[int, ...] = (0,) * _SLICES
    pids: frozenset[int] = frozenset()  # of the live processes that hold memory; 0 for one in another namespace
    job_id: int = 0  # by which the node's board knows the job
    paid_until_ns: tuple[int, ...] = (0,) * _SLICES  # It moves whenever a job with a compute cap runs anything.


def read_counters(path: Path) -> Counters:
    """Never call this from one of the job's CUDA processes: closing the file would drop its locks."""
    try:
        with opened(path) as descriptor:
            return read_open_counters(descriptor)
    except OSError:
        return Counters()


def read_open_counters(descriptor: int) -> Counters:
    header = os.pread(descriptor, _HEADER.size, 0)
    if len(header) < _HEADER.size:
        return Counters()
    job_id, rows_used, *slice_fields = _HEADER.unpack(header)
    used_bytes: Sequence[int] = (0,) * _SLICES
    pids = set()
    for row in range(min(rows_used, _ROWS)):
        pid = writer_of(descriptor, _FIRST_ROW_BYTE + row)
        if pid is not None:
            pids.add(pid)
            used_bytes = [total + held for total, held in zip(used_bytes, _read_row(descriptor, row), strict=True)]
    return Counters(
        used_bytes=tuple(used_bytes),
        peak_bytes=_of_each_slice(slice_fields, "peak_bytes"),
        refusals=_of_each_slice(slice_fields, "refusals"),
        pids=frozenset(pids),
        job_id=job_id,
        paid_until_ns=_of_each_slice(slice_fields, "paid_until"),
    )


def _of_each_slice(slice_fields: list[int], name: str) -> tuple[int, ...]:
    first = _SLICE_FIELDS.index(name)
    return tuple(slice_fields[first :: len(_SLICE_FIELDS)])


def _read_row(descriptor: int, row: int) -> tuple[int, ...]:
    data = os.pread(descriptor, _ROW.size, _HEADER.size + row * _ROW.size)
    return _ROW.unpack(data.ljust(_ROW.size, b"\0"))
