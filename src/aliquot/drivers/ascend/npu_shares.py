"""Divides a chip's busy time among its processes.

DCMI tells only how busy the whole chip is at one moment. So a process's share is what its limiter has metered. One
that has no limiter can't be given the rest: the difference of a mean and a moment's figure would be mostly noise.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from aliquot.drivers.board import MeteredShares


def divide(pids: Collection[int], metered: Mapping[int, float], busy_ratio: float | None) -> dict[int, float | None]:
    """Return each process's share of the chip's time, or None for one whose share can't be known."""
    # Each limiter meters by itself, so together they can pass the whole.
    overshoot = max(1.0, sum(metered.values()))
    is_all_that_runs = len(pids) == 1 or busy_ratio == 0
    unmetered = busy_ratio if is_all_that_runs else None
    return {pid: metered[pid] / overshoot if pid in metered else unmetered for pid in pids}


class NpuShares:
    """Divides one chip's time, from each reading to the next."""

    def __init__(self, uuid: str, boards: Sequence[Path]) -> None:
        self._metered = MeteredShares(uuid, boards, by_lock=True)

    def read(self, pids: Collection[int], busy_ratio: float | None) -> dict[int, float | None]:
        """`pids` are all of the chip's processes, and `busy_ratio` is DCMI's figure for the chip."""
        metered = self._metered.read(pids) if pids else {}
        return divide(pids, metered, busy_ratio)
