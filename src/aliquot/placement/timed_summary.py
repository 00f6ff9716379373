"""What a timed replay comes to: how long each size of request waited, and how much was in use when."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from aliquot.model.trace import WHOLE, TimedPod, TracePod
from aliquot.placement.prices import Ints
from aliquot.placement.timed_replay import Moment, Run


class Size(NamedTuple):
    gpus: int
    shared: bool  # whether it asks for only a part of each


class Waits(NamedTuple):
    """The times are of the pods that started, at once or not. They are None if none did."""

    pods: int
    waited: int  # started, but not at once
    never_started: int
    mean_s: float | None = None
    median_s: int | None = None
    p95_s: int | None = None
    longest_s: int | None = None


class Period(NamedTuple):
    """The means are over time."""

    start_s: float
    end_s: float
    mean_gpus_in_use: float
    most_gpus_in_use: int
    mean_nodes_in_use: float
    most_nodes_in_use: int
    mean_pods_waiting: float
    most_pods_waiting: int


def size_of(pod: TracePod) -> Size:
    return Size(pod.gpus, shared=0 < pod.gpu_milli < WHOLE)


def waits_by_size(pods: Sequence[TimedPod], runs: Sequence[Run | None]) -> dict[Size, Waits]:
    """Return the waits of each size that the trace has, the smallest first."""
    waits_s: dict[Size, list[int | None]] = defaultdict(list)
    for each, run in zip(pods, runs, strict=True):
        wait_s = run.started_s - each.created_s if run else None
        waits_s[size_of(each.pod)].append(wait_s)
    sizes = sorted(waits_s, key=lambda size: (size.gpus, not size.shared))
    return {size: _waits(waits_s[size]) for size in sizes}


def _waits(waits_s: Sequence[int | None]) -> Waits:
    started = sorted(wait_s for wait_s in waits_s if wait_s is not None)
    waited = len(started) - started.count(0)
    counts = Waits(pods=len(waits_s), waited=waited, never_started=len(waits_s) - len(started))
    if not started:
        return counts

    def percentile(percent: int) -> int:
        rank = math.ceil(len(started) * percent / 100)
        return started[rank - 1]

    return counts._replace(mean_s=fmean(started), median_s=percentile(50), p95_s=percentile(95), longest_s=started[-1])


def periods(moments: Sequence[Moment], count: int) -> list[Period]:
    """Divide the time from the first moment to the last into equal periods."""
    table = np.array(moments)
    times_s = table[:, 0]
    figures = table[:, 1:]
    if len(moments) == 1:  # No time passes.
        return [_period(times_s[0], times_s[0], figures, durations_s=[1])]
    bounds = np.linspace(times_s[0], times_s[-1], count + 1)
    result = []
    for start_s, end_s in pairwise(bounds):
        # How long each moment lasts within the period.
        durations_s = np.diff(times_s.clip(start_s, end_s))
        (during,) = durations_s.nonzero()
        result.append(_period(start_s, end_s, figures[during], durations_s[during].tolist()))
    return result


def _period(start_s: float, end_s: float, figures: Ints, durations_s: Sequence[float]) -> Period:
    mean_gpus, mean_nodes, mean_waiting = np.average(figures, axis=0, weights=durations_s).tolist()
    most_gpus, most_nodes, most_waiting = figures.max(axis=0).tolist()
    return Period(
        float(start_s), float(end_s), mean_gpus, most_gpus, mean_nodes, most_nodes, mean_waiting, most_waiting
    )
