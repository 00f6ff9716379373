"""Checks what the exporter serves for each slice against what the slice's job is known to have done."""

import math
from statistics import fmean
from typing import NamedTuple

from aliquot.model.readings import Missing
from aliquot.selftest.results import Verdict, combined
from aliquot.selftest.slices.exporter import COMPUTE_LIMIT, COMPUTE_USED, MEMORY_LIMIT, MEMORY_USED, Scrape
from aliquot.selftest.slices.messages import Progress
from aliquot.selftest.slices.pair import CAPS, Pair, Phase
from aliquot.selftest.slices.progress import percent_of_device
from aliquot.support.quantity import MIB

_GROWTH_MIB = 16  # how far a figure's growth may be from the allocation that caused it
_TOTAL_MIB = 64  # The device's own figure has page tables in it, which no process is charged for.

# A figure is a mean over the last few seconds, of which the driver keeps about ten, and is a little late.
_LONGEST_MEAN_S = 12
_LATEST_S = 1
_POINTS = 5  # how far a compute figure may be from the truth
_SAMPLES_PER_S = 6
_DEVIATIONS = 4
_EVEN_SPLIT_POINTS = 20  # how wrong an exporter would be that gave each of the two half


class Allocation(NamedTuple):
    """What one job allocated between two scrapes."""

    cap: int
    job_id: str | None
    mib: int


class ComputeFigure(NamedTuple):
    """One slice over one phase, in percent."""

    served: float
    least_true: float  # The truth depends on how far back the figure looks, where the job's load has just changed.
    most_true: float
    allowed_points: float


def check_memory_figures(pair: Pair) -> Verdict:
    harness = pair.harness
    jobs = {cap: pair.job(cap) for cap in CAPS}
    before = pair.exporter.fresh()
    allocations = []
    for cap, job in jobs.items():  # The sizes differ, so that figures that are swapped or shared out show.
        share_mib = harness.slice_mib * cap // 100
        filled = harness.fill(job, harness.ways[0], share_mib // 2)
        allocations.append(Allocation(cap, job.job_id, filled.held_mib))
    after = pair.exporter.fresh()
    true_mib = harness.used_mib() - harness.idle_mib
    harness.watch()
    return judge_memory_figures(allocations, before, after, harness.slice_mib, true_mib, harness.noun)


def judge_memory_figures(
    allocations: list[Allocation], before: Scrape, after: Scrape, limit_mib: int, true_mib: int, noun: str
) -> Verdict:
    faults = []
    growths = []
    served_mib = 0.0
    for cap, job_id, allocated_mib in allocations:
        limits = {MEMORY_LIMIT: limit_mib * MIB, COMPUTE_LIMIT: cap / 100}
        for metric, limit in limits.items():
            served_limit = after.figure(job_id, metric)
            if served_limit != limit:
                faults.append(f"{metric} is {served_limit} for a limit of {limit}")
        earlier = before.figure(job_id, MEMORY_USED)
        later = after.figure(job_id, MEMORY_USED)
        if earlier is None or later is None:
            return Verdict("fail", _no_figure(MEMORY_USED, after))
        served_mib += later / MIB
        growth_mib = (later - earlier) / MIB
        growths.append(f"{growth_mib:.0f} for {allocated_mib}")
        if abs(growth_mib - allocated_mib) > _GROWTH_MIB:
            faults.append(f"a slice's figure grew by {growth_mib:.0f} MiB when its job allocated {allocated_mib}")
    total = f"add up to {served_mib:.0f} MiB where the {noun} has {true_mib} in use"
    if abs(served_mib - true_mib) > _TOTAL_MIB:
        faults.append(f"the slices' figures {total}")
    if faults:
        return Verdict("fail", "; ".join(faults))
    return Verdict("pass", f"the figures grew by {' and '.join(growths)} MiB allocated, and {total}")


def _no_figure(metric: str, scrape: Scrape) -> str:
    reason = scrape.missing.get(metric, "it gives no reason")
    return f"the exporter serves no {metric} for a slice ({reason})"


def check_compute_figures(pair: Pair) -> Verdict:
    """Each slice is busy alone, and then both are. So one is also seen idle, where its cap is not its use."""
    pair.exporter.scrape()  # It raises if the exporter didn't start.
    phases = [pair.phase(CAPS[0]), pair.phase(CAPS[1]), pair.phase(*CAPS)]
    if not all(phase.scrapes for phase in phases):
        return Verdict("fail", "the exporter didn't answer while the slices were busy")
    job_ids = {cap: job.job_id for cap, job in pair.jobs.items()}
    are_listed = all(job.listed_pid is not None for job in pair.jobs.values())
    status, detail = judge_compute_figures(phases, job_ids, are_listed)
    if pair.has_hosts_pids:
        detail += ". These are as the exporter reads them: it serves them only where it has the host's process ids"
    return Verdict(status, detail)


def judge_compute_figures(phases: list[Phase], job_ids: dict[int, str | None], are_listed: bool) -> Verdict:
    phases = sorted(phases, key=lambda phase: phase.load.start)  # An earlier check may have run any of them first.
    verdicts = []
    started: set[int] = set()  # the caps of the jobs that exist by then
    for phase in phases:
        started.update(phase.caps)
        scrapes = _settled_scrapes(phase)
        for cap in sorted(started):
            for scrape in scrapes:
                if scrape.figure(job_ids[cap], COMPUTE_USED) is None:
                    return _without_figure(scrape, are_listed)
            figure = _compute_figure(phase, scrapes, job_ids[cap], _whole_progress(phases, cap))
            verdicts.append(_judge_compute_figure(figure, _situation(phase, cap)))
    return combined(verdicts)


def _without_figure(scrape: Scrape, are_listed: bool) -> Verdict:
    if scrape.missing.get(COMPUTE_USED) == Missing.HIDDEN_PROCESSES and not are_listed:
        return Verdict(
            "skip",
            "the driver lists no processes in this container, so an exporter here serves no compute figures. "
            "The chart's exporter runs among the host's processes",
        )
    return Verdict("fail", _no_figure(COMPUTE_USED, scrape))


def _settled_scrapes(phase: Phase) -> list[Scrape]:
    """Return the scrapes that are late enough to show only this phase, or else its last one."""
    load = phase.load
    settled = load.start + min(_LONGEST_MEAN_S + _LATEST_S, (load.end - load.start) * 2 / 3)
    scrapes = [scrape for scrape in phase.scrapes if settled <= scrape.at <= load.end]
    return scrapes or phase.scrapes[-1:]


def _whole_progress(phases: list[Phase], cap: int) -> Progress:
    """Join one job's progress in all the phases."""
    whole: Progress = []
    done_s: float = 0
    for phase in phases:
        if cap not in phase.caps:
            continue
        done_before_s = done_s
        for at, done_in_phase_s in phase.load.progress[phase.caps.index(cap)]:
            done_s = done_before_s + done_in_phase_s
            whole.append((at, done_s))
    return whole


def _compute_figure(phase: Phase, scrapes: list[Scrape], job_id: str | None, progress: Progress) -> ComputeFigure:
    served = 100 * fmean(scrape.figure(job_id, COMPUTE_USED) or 0 for scrape in scrapes)
    truths = []
    for length_s in (1, 2, 4, 8, _LONGEST_MEAN_S):
        for late_s in (0, _LATEST_S):
            ends = [scrape.at - late_s for scrape in scrapes]
            truths.append(fmean(percent_of_device(progress, end - length_s, end) for end in ends))
    allowed: float = _POINTS
    if len(phase.caps) > 1:
        # A driver may give each of its samples to one process, drawn by share. A mean of those has this much noise.
        samples = _SAMPLES_PER_S * (scrapes[-1].at - scrapes[0].at + 1)
        allowed = max(allowed, _DEVIATIONS * math.sqrt(CAPS[0] * CAPS[1] / samples))
    return ComputeFigure(served, min(truths), max(truths), allowed)


def _situation(phase: Phase, cap: int) -> str:
    if cap not in phase.caps:
        return "idle"
    return "alone" if len(phase.caps) == 1 else "side by side"


def _judge_compute_figure(figure: ComputeFigure, situation: str) -> Verdict:
    lowest = figure.least_true - figure.allowed_points
    highest = figure.most_true + figure.allowed_points
    is_right = lowest <= figure.served <= highest
    true = f"{figure.most_true:.0f}%"
    if figure.most_true - figure.least_true > 2:
        true = f"{figure.least_true:.0f} to {true}"
    detail = f"{figure.served:.0f}% for {true} {situation}"
    if not is_right:
        return Verdict("fail", f"the exporter serves {detail} (within {figure.allowed_points:.0f} points passes)")
    if figure.allowed_points >= _EVEN_SPLIT_POINTS:
        return Verdict("skip", f"{detail}, which so short a run can't tell from a wrong figure")
    return Verdict("pass", detail)
