"""Decides one workload's cut, by the rules of `aliquot advise`. No I/O.

A cut is made only from use at the workload's own size. After that it is raised or undone, and never lowered: a program
that takes a share of whatever it is given would otherwise be cut again and again.
"""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from aliquot.kube.objects.right_sizing import Amount, Cut, Undoing, Workload
from aliquot.model.use import Use
from aliquot.monitor.advice.rules import LEAST_SAVING, Rules
from aliquot.monitor.advice.runs import Run
from aliquot.monitor.advice.sizing import Advice, needed_memory_mib, rounded_memory_mib, size_up
from aliquot.podspec.right_sizing import Bounds
from aliquot.rightsize import signals
from aliquot.rightsize.evidence import Evidence
from aliquot.rightsize.growth import weeks_growth_mib
from aliquot.rightsize.members import Member
from aliquot.rightsize.registry import pod_digest
from aliquot.rightsize.signals import Signal
from aliquot.support.text import duration_text

Status = Literal["cut", "suggested", "keep", "at-limit", "too-little-data", "undone", "off"]

_SAME_SIZE = 0.03  # Exporters and schedulers differ a little on the size of a whole device or a MIG instance.
_LEAST_RAISE = 0.05
_MOST_DOUBLINGS = 5
_LONGEST_WHY = 150


class Recommendation(NamedTuple):
    workload: Workload
    status: Status
    why: str
    signal: Signal | None = None  # that has just undone its cut


class Relatives(NamedTuple):
    """The pods that have the workload's name."""

    members: Sequence[Member]  # of its own variant
    others: Collection[str]  # digests of the names of other variants' pods


def recommend(
    workload: Workload, relatives: Relatives, evidence: Evidence | None, rules: Rules, now: int
) -> Recommendation:
    """With no evidence, as while Prometheus is down, a cut can only be undone."""
    asked = workload.asked
    if workload.mode is None:
        return Recommendation(workload, "off", "its newest pod doesn't opt in, or is elastic.")
    if asked is None:
        return Recommendation(workload, "too-little-data", "none of its pods has been placed.")
    rules = rules_within(workload.bounds, rules)
    earlier = _runs_of(workload, asked, relatives, evidence.earlier.get(workload.name, ()) if evidence else ())
    recent = _runs_of(workload, asked, relatives, evidence.recent.get(workload.name, ()) if evidence else ())
    runs = earlier + recent

    if workload.cut and workload.mode != "report":
        if signal := _first_signal(workload, asked, workload.cut, relatives.members, runs, recent, rules):
            return _undone(workload, workload.cut, signal, now)
        if cut := _raised(workload.cut, asked, runs, rules, now):
            return Recommendation(replace(workload, cut=cut), "cut", _peak_text(runs))
        workload = replace(workload, cut=None)
    if evidence is None:
        return Recommendation(workload, "too-little-data", "Prometheus can't be read.")
    if not recent and any(member.is_running for member in relatives.members):
        return Recommendation(replace(workload, cut=None), "too-little-data", "Prometheus has nothing recent of it.")
    return _first_cut(workload, asked, relatives, runs, rules, now)


def rules_within(bounds: Bounds, rules: Rules) -> Rules:
    # The scheduler places jobs with no cap by their memory alone. So unless its owner says otherwise, a job gives its
    # cap up only if a device that is full of such jobs could still serve them all.
    uncapped_cores = 100 // rules.config.offer.gpu_slots
    if bounds.min_cores == 0:
        uncapped_cores = rules.uncapped_cores
    elif bounds.slowdown is not None:
        uncapped_cores = 0
    return rules._replace(
        headroom=bounds.headroom / 100,
        slowdown=rules.slowdown if bounds.slowdown is None else bounds.slowdown / 100,
        uncapped_cores=uncapped_cores,
        least_memory_mib=bounds.min_memory,
        most_memory_mib=bounds.max_memory,
        least_cores=bounds.min_cores or 0,
        most_cores=bounds.max_cores,
    )


def _runs_of(workload: Workload, asked: Amount, relatives: Relatives, runs: Sequence[Run]) -> list[Run]:
    """Return the runs that may be this variant's."""
    own_pods = _own_pods(workload, relatives)
    kept = []
    for run in runs:
        pod = pod_digest(run.instance)
        if run.began < workload.evidence_from or (pod in relatives.others and pod not in own_pods):
            continue
        # A run of another size, from before anything was cut, had another request.
        if run.ended > workload.first_seen or pod in own_pods or _has_size(run.first_use(), asked):
            kept.append(run)
    return kept


def _own_pods(workload: Workload, relatives: Relatives) -> set[str]:
    return {*workload.pods, *(pod_digest(member.pod.metadata.name) for member in relatives.members)}


def _has_size(use: Use, size: Amount) -> bool:
    has_memory = use.memory_mib is None or abs(use.memory_mib - size.memory_mib) <= _SAME_SIZE * size.memory_mib
    return has_memory and (bool(use.profile) or use.cores == size.cores)


def _peak_mib(runs: Sequence[Run]) -> int:
    return max((use.peak_memory_mib or 0 for run in runs for use in run.devices.values()), default=0)


def _peak_text(runs: Sequence[Run]) -> str:
    return f"its peak is {_peak_mib(runs)} MiB." if runs else "nothing more is known of its use."


def _first_signal(
    workload: Workload,
    asked: Amount,
    cut: Cut,
    members: Sequence[Member],
    runs: Sequence[Run],
    recent: Sequence[Run],
    rules: Rules,
) -> Signal | None:
    too_small_mib = workload.undoing.too_small_mib if workload.undoing else 0
    found = [
        *signals.from_pods(members, cut),
        *signals.from_memory(runs, asked, cut, too_small_mib),
        *signals.from_compute(recent, asked, cut, rules),
    ]
    # The size of a pod that its owner has resized is no cut of ours.
    manual = {member.pod.metadata.name for member in members if member.is_manual}
    return next((signal for signal in found if signal.pod_name not in manual), None)


def _undone(workload: Workload, cut: Cut, signal: Signal, now: int) -> Recommendation:
    before = workload.undoing or Undoing(at=now, count=0, why="")
    undoing = Undoing(
        at=now,
        count=before.count + 1,
        why=signal.why[-_LONGEST_WHY:],
        too_small_mib=cut.size.memory_mib if signal.of_memory else before.too_small_mib,
        keeps_cap=before.keeps_cap or signal.of_compute,
    )
    return Recommendation(replace(workload, cut=None, undoing=undoing), "undone", f"{signal.why}.", signal)


def _raised(cut: Cut, asked: Amount, runs: Sequence[Run], rules: Rules, now: int) -> Cut | None:
    """Return the cut with its headroom restored if use has grown into that, or None if it would then save little."""
    peak_mib = _peak_mib(runs)
    needed_mib = needed_memory_mib(peak_mib, rules)
    if needed_mib is None or needed_mib <= (1 + _LEAST_RAISE) * cut.size.memory_mib:
        return cut
    if cut.size.memory_mib >= asked.memory_mib:
        return cut
    needed_mib = _with_growth(needed_mib, runs, rules, now)
    if cut.written or needed_mib > (1 - LEAST_SAVING) * asked.memory_mib:
        return None
    return replace(cut, size=replace(cut.size, memory_mib=rounded_memory_mib(needed_mib, rules)))


def _with_growth(needed_mib: int, runs: Sequence[Run], rules: Rules, now: int) -> int:
    grown_mib = needed_mib + weeks_growth_mib(runs, now)
    return min(grown_mib, rules.most_memory_mib or grown_mib)


def _first_cut(
    workload: Workload, asked: Amount, relatives: Relatives, runs: Sequence[Run], rules: Rules, now: int
) -> Recommendation:
    uncut = replace(workload, cut=None)
    undoing = workload.undoing or Undoing(at=0, count=0, why="")
    wait_s = 3600 * rules.least_hours * 2 ** min(undoing.count - 1, _MOST_DOUBLINGS)
    if undoing.count and now < undoing.at + wait_s:
        return Recommendation(uncut, "undone", f"{undoing.why}. It keeps its own size for {duration_text(wait_s)}.")

    least_mib = needed_memory_mib(max(_peak_mib(runs), undoing.too_small_mib + 1), rules)
    if least_mib is None:
        return Recommendation(uncut, "keep", "it needs more than its max-memory.")
    grown_mib = _with_growth(least_mib, runs, rules, now)
    rules = rules._replace(least_memory_mib=grown_mib)
    if undoing.keeps_cap:
        rules = rules._replace(least_cores=asked.cores, most_cores=None)

    own_size = [run for run in runs if run.began >= undoing.at and _has_size(run.first_use(), asked)]
    if workload.is_soft:
        own_size = [_as_soft(run) for run in own_size]
    if workload.is_service:
        # Its pods end because they are replaced or scaled down, which says nothing of the rest of its day.
        own_size = [run._replace(ending="unknown") for run in own_size]
    # Where two variants take turns, a run whose pod is forgotten may be either's. So it counts only against a cut.
    own_pods = _own_pods(workload, relatives)
    surely_own = [run for run in own_size if pod_digest(run.instance) in own_pods] if relatives.others else own_size
    if not surely_own:
        return Recommendation(uncut, "too-little-data", "Prometheus has no use of it at its own size.")
    advice = size_up(surely_own, rules)
    if advice.verdict == "resize" and len(surely_own) < len(own_size):
        advice = size_up(own_size, rules)

    cut = _cut_of(advice, asked, since=workload.cut.since if workload.cut else now)
    notes = advice.notes
    if grown_mib > least_mib:
        notes = [f"it is growing, by about {grown_mib - least_mib} MiB a week.", *notes]
    why = " ".join([_peak_text(runs), *(note[:1].upper() + note[1:] for note in notes)])
    if cut is None:
        return Recommendation(uncut, "keep" if advice.verdict == "resize" else advice.verdict, why)
    return Recommendation(replace(workload, cut=cut), "suggested" if workload.mode == "report" else "cut", why)


def _as_soft(run: Run) -> Run:
    return run._replace(devices={id: replace(use, is_soft=True) for id, use in run.devices.items()})


def _cut_of(advice: Advice, asked: Amount, since: int) -> Cut | None:
    suggested, written = advice.suggested, advice.written
    if not (suggested and suggested.memory_mib and written and written.memory_mib):
        return None
    size = Amount(min(suggested.memory_mib, asked.memory_mib), suggested.cores)
    if suggested.template is None:
        return Cut(size, since)
    # A template follows from its memory, and a MIG profile from both figures.
    return Cut(size, since, Amount(written.memory_mib, 0 if written.template else written.cores))
