"""Decides what to ask the scheduler for on behalf of a pod's elastic containers."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from aliquot.drivers import limiter
from aliquot.kube.agent.resizing.sizes import PodSizes
from aliquot.kube.objects.resizes import Limits, Wish
from aliquot.model.grant import Slice

UNUSED_FOR_S = 10  # after which a loan is given back
LEAST_RETURN_MIB = 256  # Less isn't worth the writes, unless it is the whole loan.
DENIAL_LASTS_S = 0.5  # For this long, an allocation that needs as much is refused without asking.
SCHEDULER_PATIENCE_S = 5  # as long as an allocation waits

# Each wish costs four writes to the API server. A pod may make this many in a row, and then one in each period.
BURST = 30
PERIOD_S = 1


@dataclass
class _Slack:
    """A time in which a container has not needed all of its loan."""

    since: float
    peak_mib: Limits


class Wisher:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._awaited: tuple[Wish, float] | None = None  # and since when
        self._denied: dict[str, list[tuple[Limits, float]]] = {}  # by holder, with the time at which each lapses
        self._slack: dict[str, _Slack] = {}  # by holder
        self._paid_until = -math.inf  # when the wishes so far will have been earned
        self._last_holder = ""

    @property
    def would_answer(self) -> bool:
        """Whether an allocation that began to wait now would be dealt with at once."""
        return self._is_scheduler_silent() if self._awaited else self._may_write()

    def tend(self, sizes: PodSizes, counters: Mapping[str, Path]) -> Wish | None:
        """Refuse the waiting allocations that have no hope, and return the next Wish to post, if there is one."""
        self._follow(sizes)
        wish = None
        # The holders take turns, since a pod has one Wish at a time.
        for holder in sorted(counters, key=lambda holder: (holder <= self._last_holder, holder)):
            limits_mib = self._wanted(holder, counters[holder], sizes.in_force(holder))
            if limits_mib and not self._awaited and self._may_write():
                number = 1 + max(sizes.record.wish, sizes.wish.number if sizes.wish else 0)
                wish = Wish(version=1, number=number, container=holder, limits_mib=limits_mib)
                self._note_posted(wish)
        return wish

    def _follow(self, sizes: PodSizes) -> None:
        """Note what has become of the last Wish, which an earlier run of the agent may have posted."""
        if wish := sizes.open_wish:
            self._awaited = self._awaited or (wish, self._clock())
            return
        if self._awaited is None:
            return
        wish, _ = self._awaited
        self._awaited = None
        if wish.container in sizes.grants and not _covers(_limits(sizes.in_force(wish.container)), wish.limits_mib):
            self._denied.setdefault(wish.container, []).append((wish.limits_mib, self._clock() + DENIAL_LASTS_S))

    def _wanted(self, holder: str, counters: Path, slices: Sequence[Slice]) -> Limits | None:
        wishes = limiter.read_wishes(counters, slices)
        if not wishes.waiting:
            return self._lower_limits(holder, slices, wishes.held_mib)
        self._slack.pop(holder, None)
        denials = [denial for denial in self._denied.get(holder, ()) if denial[1] > self._clock()]
        self._denied[holder] = denials
        # If there is no room for all that wait, there may be for the smallest.
        for limits_mib in (wishes.wanted_mib, wishes.least_mib):
            is_hopeless = self._is_scheduler_silent() or any(_covers(limits_mib, denied) for denied, _ in denials)
            if limits_mib != _limits(slices) and not is_hopeless:
                return limits_mib
        limiter.deny_wishes(counters, wishes)
        return None

    def _lower_limits(self, holder: str, slices: Sequence[Slice], held_mib: Limits) -> Limits | None:
        """Return the limits that give back the part of a loan that has lain unused for long enough."""
        slack = self._slack.setdefault(holder, _Slack(self._clock(), held_mib))
        slack.peak_mib = tuple(map(max, slack.peak_mib, held_mib))
        limits_mib = tuple(map(_needed_mib, slices, slack.peak_mib))
        if limits_mib == _limits(slices):
            del self._slack[holder]
            return None
        return limits_mib if self._clock() - slack.since >= UNUSED_FOR_S else None

    def _note_posted(self, wish: Wish) -> None:
        now = self._clock()
        self._awaited = (wish, now)
        self._paid_until = max(self._paid_until, now) + PERIOD_S
        self._last_holder = wish.container
        self._slack.pop(wish.container, None)

    def _may_write(self) -> bool:
        return self._paid_until - self._clock() <= (BURST - 1) * PERIOD_S

    def _is_scheduler_silent(self) -> bool:
        return self._awaited is not None and self._clock() - self._awaited[1] > SCHEDULER_PATIENCE_S


def _needed_mib(piece: Slice, peak_mib: int) -> int:
    if peak_mib <= piece.guaranteed_mib:
        return piece.guaranteed_mib
    return peak_mib if piece.memory_mib - peak_mib >= LEAST_RETURN_MIB else piece.memory_mib


def _limits(slices: Sequence[Slice]) -> Limits:
    return tuple(piece.memory_mib for piece in slices)


def _covers(limits_mib: Limits, others_mib: Limits) -> bool:
    return all(limit >= other for limit, other in zip(limits_mib, others_mib, strict=False))
