"""Tells from a recording how the driver divides its utilisation samples among processes. No I/O."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean, median
from typing import Literal

from aliquot.selftest.nvidia.recording.rows import BusyProcesses, Poll, Sample
from aliquot.selftest.recording.contents import Recording
from aliquot.selftest.recording.finding import Finding
from aliquot.selftest.slices.progress import percent_of_device

Model = Literal["exact", "lottery", "neither", "absent", "unknown"]

MODEL_WORDS: dict[Model, str] = {
    "exact": "each process gets its exact share of every period (the model exact)",
    "lottery": "each period goes to one process, drawn by share (the model lottery)",
    "neither": "periods are divided in a way that is neither exact nor a lottery",
    "absent": "the driver gives none for these processes",
    "unknown": "too few were recorded to tell how they are divided",
}

_FEWEST_PERIODS = 6
_CLEAR_MAJORITY = 0.8
_EXACT_POINTS = 10
_SURE_TO_BE_SAMPLED_S = 3
_MOST_CLOCK_SKEW_US = 10**6
_SETTLING_S = 0.6  # Until then, a sample may be of a period that began before the work did.


def _polls(recording: Recording, busy: BusyProcesses, window: str) -> list[Poll]:
    """Return the polls of one window that were made while all the processes were busy."""
    polls = [poll for poll in recording.all(Poll) if poll.window == window]
    return [poll for poll in polls if busy.start + _SETTLING_S <= poll.at <= busy.end]


def _true_samples(poll: Poll, busy: BusyProcesses) -> list[Sample]:
    """Return a poll's samples of the busy processes, without the nonsense that some drivers add."""
    pids = {*busy.own_pids, *busy.listed_pids}
    samples = []
    for sample in poll.samples:
        is_in_window = poll.since_us < sample.stamp_us <= poll.wall_us + _MOST_CLOCK_SKEW_US
        if sample.pid in pids and 0 < sample.sm <= 100 and is_in_window:
            samples.append(sample)
    return samples


def _periods(recording: Recording, busy: BusyProcesses) -> list[list[Sample]]:
    """Group the samples by their time stamp, oldest first."""
    by_stamp = defaultdict(list)
    for poll in _polls(recording, busy, "new"):
        for sample in _true_samples(poll, busy):
            by_stamp[sample.stamp_us].append(sample)
    return [by_stamp[stamp] for stamp in sorted(by_stamp)]


def sample_model(recording: Recording) -> Model:
    """Return the model that the driver follows. Only processes that share the GPU tell the models apart."""
    shared = [busy for busy in recording.all(BusyProcesses) if len(busy.own_pids) > 1]
    kinds: list[Model] = []
    for busy in shared:
        for period in _periods(recording, busy):
            kinds.append(_kind_of_period(period, len(busy.own_pids)))
    if not kinds and any(busy.end - busy.start > _SURE_TO_BE_SAMPLED_S for busy in shared):
        return "absent"
    if len(kinds) < _FEWEST_PERIODS:
        return "unknown"
    commonest = max(kinds, key=kinds.count)
    return commonest if kinds.count(commonest) >= _CLEAR_MAJORITY * len(kinds) else "neither"


def _kind_of_period(period: list[Sample], processes: int) -> Model:
    largest_even_share = 100 / processes + _EXACT_POINTS
    if len(period) == 1 and period[0].sm > largest_even_share:
        return "lottery"
    mean = fmean(sample.sm for sample in period)
    is_even = all(abs(sample.sm - mean) <= _EXACT_POINTS for sample in period)
    is_divided = mean <= largest_even_share
    return "exact" if len(period) == processes and is_even and is_divided else "neither"


def of_samples(recording: Recording) -> Iterator[Finding]:
    runs = recording.all(BusyProcesses)
    if not runs:
        return
    yield Finding("samples", "utilisation samples", MODEL_WORDS[sample_model(recording)])
    yield Finding("samples", "NVML's process ids", _whose_ids(runs[-1]))
    yield from _timing(recording, runs)
    for busy in runs:
        polls = _polls(recording, busy, "second")
        if polls and busy.progress and busy.end > busy.start:
            true = sum(percent_of_device(progress, busy.start, busy.end) for progress in busy.progress)
            served = fmean(_total_percent(poll, busy) for poll in polls)
            who = f"{len(busy.own_pids)} busy at once"
            yield Finding("samples", f"the work done by {who}", true, "%", margin=5)
            yield Finding("samples", f"the sum of a second's samples of {who}", served, "%", margin=15)


def _total_percent(poll: Poll, busy: BusyProcesses) -> int:
    return sum(sample.sm for sample in _true_samples(poll, busy))


def _whose_ids(busy: BusyProcesses) -> str:
    if busy.listed_pids == busy.own_pids:
        return "are the processes' own"
    return "are not listed" if None in busy.listed_pids else "are another namespace's"


def _timing(recording: Recording, runs: list[BusyProcesses]) -> Iterator[Finding]:
    periods_us = []
    delays_us = []
    for busy in runs:
        stamps = [period[0].stamp_us for period in _periods(recording, busy)]
        periods_us += [later - earlier for earlier, later in pairwise(stamps)]
        for poll in _polls(recording, busy, "new"):
            delays_us += [poll.wall_us - sample.stamp_us for sample in _true_samples(poll, busy)]
    if periods_us:
        yield Finding("samples", "the time between samples", median(periods_us) / 1000, " ms", factor=1.25)
        yield Finding("samples", "how late a sample shows", median(delays_us) / 1000, " ms", margin=50, factor=1.25)
