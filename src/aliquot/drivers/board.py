"""Reads what the limiters on a node have metered. native/limiter/core/board.c defines the file's layout."""

import fcntl
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

_SEATS = 512
_POST_BYTES = 32
_TURNS_OFFSET = _SEATS * _POST_BYTES  # Each seat has a post in one table, and a turn in the next.
_TURN_VERSION = 1
_TURN = struct.Struct("I4xQQQ24xQQQQ16x")  # version, device, job, pid, and then Metered's fields
_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


class Metered(NamedTuple):
    """One process's device time on one GPU. Instants are the monotonic clock's."""

    counted_since_ns: int
    used_ns: int
    earlier_at_ns: int  # a second or two before its last work
    earlier_used_ns: int


def read_metered(boards: Iterable[Path], uuid: str) -> dict[int, Metered]:
    """Return a GPU's processes by the host's pid. Those on a board that can't be read are left to NVML's samples."""
    found: dict[int, Metered] = {}
    for path in boards:
        with suppress(OSError), _opened(path) as descriptor:
            found |= _read_turns(descriptor, _device_key(uuid))
    return found


def pids_of_job(board: Path, job_id: int) -> set[int]:
    """Return the host's ids of those of a job's processes that have been metered."""
    pids = set()
    with suppress(OSError), _opened(board) as descriptor:
        for seat, (version, _device, job, pid, *_) in _turns(descriptor):
            if version == _TURN_VERSION and job == job_id and _is_taken(descriptor, seat):
                pids.add(pid)
    return pids


@contextmanager
def _opened(board: Path) -> Iterator[int]:
    """Raise OSError unless the board is a plain file in a plain folder, since any user may have replaced either."""
    with ExitStack() as stack:
        folder = os.open(board.parent, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(os.close, folder)
        descriptor = os.open(board.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        stack.callback(os.close, descriptor)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(f"{board} is not a plain file.")
        yield descriptor


def _turns(descriptor: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Return each seat's number, with the fields of its turn."""
    table = os.pread(descriptor, _SEATS * _TURN.size, _TURNS_OFFSET)
    whole_rows = table[: len(table) - len(table) % _TURN.size]
    return enumerate(_TURN.iter_unpack(whole_rows))


def _read_turns(descriptor: int, wanted_device: int) -> dict[int, Metered]:
    found = {}
    for seat, (version, device, _job, pid, *figures) in _turns(descriptor):
        metered = Metered(*figures)
        is_counting = version == _TURN_VERSION and metered.counted_since_ns != 0
        if is_counting and device == wanted_device and _is_taken(descriptor, seat):
            found[pid] = metered
    return found


def _device_key(uuid: str) -> int:
    """Hash a UUID as the limiter does."""
    key = 0
    for letter in uuid.encode():
        key = (key * 131 + letter) % 2**64
    return key


def _is_taken(descriptor: int, seat: int) -> bool:
    """A dead process's post stays, and its id may have gone to another."""
    asked = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, seat, 1, 0)
    lock_type, *_ = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_GETLK, asked))
    return bool(lock_type != fcntl.F_UNLCK)
