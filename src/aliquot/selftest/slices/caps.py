"""Checks that jobs get the share of the device's time that their caps name."""

from collections.abc import Sequence

from aliquot.selftest.results import Verdict, judged
from aliquot.selftest.slices.pair import Pair

_ALONE_POINTS = 3
# Caps that add up to 100 can't both be met in full, since switching between two processes takes some of the time.
_SIDE_BY_SIDE_POINTS = 5


def check_caps(pair: Pair, caps: tuple[int, ...]) -> Verdict:
    load = pair.phase(*caps).load
    return judge_caps(caps, load.percents(), pair.harness.noun)


def judge_caps(caps: Sequence[int], percents: Sequence[float], noun: str) -> Verdict:
    allowed = _ALONE_POINTS if len(caps) == 1 else _SIDE_BY_SIDE_POINTS
    worst = max(abs(percent - cap) for cap, percent in zip(caps, percents, strict=True))
    shares = " and ".join(f"cap {cap} got {percent:.1f}%" for cap, percent in zip(caps, percents, strict=True))
    return judged(worst <= allowed, f"{shares} of the {noun}'s time (within {allowed} points passes)")
