"""Tells from a recording how the driver divides its utilisation samples among processes. No I/O."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean, median
from typing import Literal

from aliquot.selftest.progress import percent_of_gpu
from aliquot.selftest.recording.file import Recording
from aliquot.selftest.recording.findings import Finding
from aliquot.selftest.recording.rows import BusyProcesses, Poll, Sample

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
_SETTLING_S = 0.6  # Until then, a sample may be of a period that began before the work did.


def _polls(recording: Recording, busy: BusyProcesses, window: str) -> list[Poll]:
    """Those that were made while all its processes were busy."""
    polls = [poll for poll in recording.all(Poll) if poll.window == window]
    return [poll for poll in polls if busy.start + _SETTLING_S <= poll.at <= busy.end]


def _true_samples(poll: Poll, busy: BusyProcesses) -> list[Sample]:
    """Without the nonsense that some drivers add."""
    pids = {*busy.own_pids, *busy.listed_pids}
    return [
        sample
        for sample in poll.samples
        if sample.pid in pids and 0 < sample.sm <= 100 and poll.since_us < sample.stamp_us <= poll.wall_us + 10**6
    ]


def _periods(recording: Recording, busy: BusyProcesses) -> list[list[Sample]]:
    """The samples that have one stamp, for each stamp."""
    by_stamp = defaultdict(list)
    for poll in _polls(recording, busy, "new"):
        for sample in _true_samples(poll, busy):
            by_stamp[sample.stamp_us].append(sample)
    return [by_stamp[stamp] for stamp in sorted(by_stamp)]


def sample_model(recording: Recording) -> Model:
    """Only processes that share the GPU tell the models apart."""
    shared = [busy for busy in recording.all(BusyProcesses) if len(busy.own_pids) > 1]
    kinds = [_kind_of_period(period, len(busy.own_pids)) for busy in shared for period in _periods(recording, busy)]
    if not kinds and any(busy.end - busy.start > 3 for busy in shared):
        return "absent"
    if len(kinds) < _FEWEST_PERIODS:
        return "unknown"
    commonest = max(kinds, key=kinds.count)
    return commonest if kinds.count(commonest) >= _CLEAR_MAJORITY * len(kinds) else "neither"


def _kind_of_period(period: list[Sample], processes: int) -> Model:
    if len(period) == 1 and period[0].sm > 100 / processes + _EXACT_POINTS:
        return "lottery"
    mean = fmean(sample.sm for sample in period)
    is_even = all(abs(sample.sm - mean) <= _EXACT_POINTS for sample in period)
    is_divided = mean <= 100 / processes + _EXACT_POINTS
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
            true = sum(percent_of_gpu(progress, busy.start, busy.end) for progress in busy.progress)
            served = fmean(sum(sample.sm for sample in _true_samples(poll, busy)) for poll in polls)
            who = f"{len(busy.own_pids)} busy at once"
            yield Finding("samples", f"the work done by {who}", true, "%", margin=5)
            yield Finding("samples", f"the sum of a second's samples of {who}", served, "%", margin=15)


def _whose_ids(busy: BusyProcesses) -> str:
    if busy.listed_pids == busy.own_pids:
        return "are the processes' own"
    return "are not listed" if None in busy.listed_pids else "are another namespace's"


def _timing(recording: Recording, runs: list[BusyProcesses]) -> Iterator[Finding]:
    periods_us, delays_us = [], []
    for busy in runs:
        stamps = [period[0].stamp_us for period in _periods(recording, busy)]
        periods_us += [later - earlier for earlier, later in pairwise(stamps)]
        for poll in _polls(recording, busy, "new"):
            delays_us += [poll.wall_us - sample.stamp_us for sample in _true_samples(poll, busy)]
    if periods_us:
        yield Finding("samples", "the time between samples", median(periods_us) / 1000, " ms", factor=1.25)
        yield Finding("samples", "how late a sample shows", median(delays_us) / 1000, " ms", margin=50, factor=1.25)
