"""Reads what the limiters on a node have metered. native/limiter/core/board.c defines the file's layout.

A driver lists processes by the host's ids. NVIDIA's limiter finds out its own, and posts it. Ascend's can't, so there
a seat's process is the one that holds its lock, which the kernel names as this reader knows it: see `by_lock`.
"""

import os
import stat
import struct
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from aliquot.support.locks import writer_of

_SEATS = 512
_POST_BYTES = 32
_TURNS_OFFSET = _SEATS * _POST_BYTES  # Each seat has a post in one table, and a turn in the next.
_TURN_VERSION = 1
_TURN = struct.Struct("I4xQQQ24xQQQQ16x")  # version, device, job, pid, and then Metered's fields
_SHORTEST_NS = 800 * 10**6  # Capped jobs take turns of up to 160 ms.


class Metered(NamedTuple):
    """One process's device time on one device. Instants are the monotonic clock's."""

    counted_since_ns: int
    used_ns: int
    earlier_at_ns: int  # a second or two before its last work
    earlier_used_ns: int


class MeteredShares:
    """Follows the metered processes of one device from each reading to the next."""

    def __init__(self, uuid: str, boards: Sequence[Path], *, by_lock: bool = False) -> None:
        self._uuid = uuid
        self._boards = boards
        self._by_lock = by_lock
        self._last: dict[int, Metered] = {}
        self._read_at_ns = 0

    def read(self, pids: Collection[int]) -> dict[int, float]:
        """Return the metered ones' shares of the time since the last reading, or of the last second or two."""
        now_ns = time.monotonic_ns()
        current = read_metered(self._boards, self._uuid, by_lock=self._by_lock)
        is_long_enough = now_ns - self._read_at_ns >= _SHORTEST_NS
        ratios = {}
        for pid, metered in current.items():
            before = self._last.get(pid)
            if before and before.counted_since_ns == metered.counted_since_ns and is_long_enough:
                since_ns = self._read_at_ns
                used_ns = metered.used_ns - before.used_ns
            else:
                since_ns = metered.earlier_at_ns
                used_ns = metered.used_ns - metered.earlier_used_ns
            if pid in pids and now_ns > since_ns:
                ratios[pid] = min(1, max(0, used_ns) / (now_ns - since_ns))
        self._last = current
        self._read_at_ns = now_ns
        return ratios


def read_metered(boards: Iterable[Path], uuid: str, *, by_lock: bool = False) -> dict[int, Metered]:
    """Return a device's metered processes by pid. Those on a board that can't be read are left out."""
    wanted_device = _device_key(uuid)
    found = {}
    for path in boards:
        with suppress(OSError), _opened(path) as descriptor:
            for seat, (version, device, _job, posted_pid, *figures) in _turns(descriptor):
                metered = Metered(*figures)
                if version != _TURN_VERSION or device != wanted_device or not metered.counted_since_ns:
                    continue
                # A dead process's post stays, and its id may have gone to another.
                holder = writer_of(descriptor, seat)
                if holder is not None:
                    found[holder if by_lock else posted_pid] = metered
    return found


def pids_of_job(board: Path, job_id: int, *, by_lock: bool = False) -> set[int]:
    """Return the ids of those of a job's processes that have been metered."""
    pids = set()
    with suppress(OSError), _opened(board) as descriptor:
        for seat, (version, _device, job, posted_pid, *_) in _turns(descriptor):
            if version != _TURN_VERSION or job != job_id:
                continue
            holder = writer_of(descriptor, seat)
            if holder is not None:
                pids.add(holder if by_lock else posted_pid)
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


def _device_key(uuid: str) -> int:
    """Hash a UUID as the limiter does."""
    key = 0
    for letter in uuid.encode():
        key = (key * 131 + letter) % 2**64
    return key
