"""Divides a GPU's busy time among its processes.

A driver may give each process its true share of a sampling period. Or it may give the whole period to whichever
process was running at one instant, six times a second. Then the total is right, and a second's figures are a lottery.
So until the driver has shown that it does the first, the total is divided by what the limiters have metered, and
among the other processes by their samples of the last ten seconds.
"""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from aliquot.drivers.board import MeteredShares

_SHORTEST_US = 10**6  # Samples come late and as seldom as once a second, so a shorter window could miss them all.
_KEPT_US = 10 * 10**6  # by the driver
_NEWCOMERS_US = 3 * 10**6
_PERIOD_US = 10**6 / 6
_UNLIKELY = 0.005  # the chance below which a run of lost draws is no bad luck


class Sample(NamedTuple):
    pid: int
    stamp_us: int
    percent: int


SampleSource = Callable[[int], Sequence[Sample] | None]  # those after a time, or None if the driver gives none


def mean_ratios(samples: Sequence[Sample]) -> dict[int, float]:
    """Return each process's share of the time that the samples cover."""
    # NVML documents one sample for each process, already averaged. A driver that gives more gives each period's.
    is_averaged = len({sample.pid for sample in samples}) == len(samples)
    periods = 1 if is_averaged else len({sample.stamp_us for sample in samples})
    ratios: dict[int, float] = {}
    for sample in samples:
        ratios[sample.pid] = ratios.get(sample.pid, 0) + sample.percent / 100 / periods
    return ratios


def scaled_to(total: float, weights: Mapping[int, float]) -> dict[int, float]:
    whole = sum(weights.values())
    return {pid: total * weight / whole for pid, weight in weights.items() if weight}


def divide(total: float, metered: Mapping[int, float], drawn: Mapping[int, float]) -> dict[int, float]:
    """Give the metered processes their shares, and divide the rest of the total as the lottery drew the others.

    The result adds up to the total, or is empty.
    """
    left = total - sum(metered.values())
    if left > 0 and any(drawn.values()):
        return {**metered, **scaled_to(left, drawn)}
    return scaled_to(total, metered)


def beside_metered(metered: Mapping[int, float], sampled: Mapping[int, float]) -> dict[int, float]:
    """Return the shares of a time of which the driver has kept only the end, so that its total can't be trusted."""
    metered_total = min(1, sum(metered.values()))
    others = {pid: ratio for pid, ratio in sampled.items() if pid not in metered}
    others_total = min(1 - metered_total, sum(others.values()))
    return scaled_to(metered_total, metered) | scaled_to(others_total, others)


def still_busy(samples: Sequence[Sample]) -> dict[int, float]:
    """Return the processes' ratios, without those that would almost surely have been drawn again if still busy."""
    ratios = mean_ratios(samples)
    last_us = {sample.pid: sample.stamp_us for sample in sorted(samples)}
    newest_us = max(last_us.values(), default=0)
    busy = {}
    for pid, chance in scaled_to(1, ratios).items():
        draws_missed = (newest_us - last_us[pid]) / _PERIOD_US
        if (1 - chance) ** draws_missed > _UNLIKELY:
            busy[pid] = ratios[pid]
    return busy


def _shares_a_period(samples: Iterable[Sample]) -> bool:
    """Return whether two processes have a sample of the same period, as they never do in a lottery."""
    winners: dict[int, int] = {}
    for sample in samples:
        winner = winners.setdefault(sample.stamp_us, sample.pid)
        if winner != sample.pid:
            return True
    return False


class GpuShares:
    """Divides one GPU's time, from each reading to the next."""

    def __init__(self, uuid: str, boards: Sequence[Path]) -> None:
        self._metered = MeteredShares(uuid, boards)
        self._is_exact = False  # True once the driver has shown that its samples are no lottery
        self._read_at_us: int | None = None
        self._pids: set[int] | None = None
        self._joined_at_us = 0  # when a process was last new

    def read(self, pids: Collection[int], source: SampleSource) -> dict[int, float] | None:
        """Return each busy process's share of the time since the last reading, or of the last second if longer."""
        now_us = time.time_ns() // 1000
        since_us = min(self._read_at_us or now_us, now_us - _SHORTEST_US)
        self._read_at_us = now_us
        if self._pids is not None and not self._pids.issuperset(pids):
            self._joined_at_us = now_us
        self._pids = set(pids)

        samples = self._samples(source, since_us) if pids else []
        if samples is None:
            return None
        recent = mean_ratios(samples)
        total = min(1, sum(recent.values()))  # Rounded one by one, they can add up to more than the GPU.
        if self._is_exact or len(pids) < 2:
            return scaled_to(total, recent)

        # From before a process came, the samples would say that it is idle.
        unchanged_since_us = max(now_us - _KEPT_US, self._joined_at_us)
        kept_since_us = min(unchanged_since_us, now_us - _NEWCOMERS_US, since_us)
        kept = still_busy(self._samples(source, kept_since_us) or ())
        if self._is_exact:  # The longer list has just shown it.
            return scaled_to(total, recent)
        metered = self._metered.read(pids)
        if metered and since_us < now_us - _KEPT_US:
            return beside_metered(metered, recent)
        drawn = {pid: ratio for pid, ratio in kept.items() if pid not in metered}
        return divide(total, metered, drawn) or scaled_to(total, recent)

    def _samples(self, source: SampleSource, since_us: int) -> list[Sample] | None:
        samples = source(since_us)
        if samples is None:
            return None
        # Drivers have been seen to pad the list with nonsense.
        real = [sample for sample in samples if sample.pid in (self._pids or ()) and 0 < sample.percent <= 100]
        self._is_exact = self._is_exact or _shares_a_period(real)
        return real
