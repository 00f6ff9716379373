"""What one workload used, and the request that would do. No I/O."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.model.use import Use, quantile
from aliquot.monitor.advice.compute import needed_cores
from aliquot.monitor.advice.hardware import Hardware, MigCard, hardware_under, mig_card_of
from aliquot.monitor.advice.rules import KNOWN, LEAST_SAVING, MEMORY_STEP_MIB, Rules, is_at_limit, round_up
from aliquot.monitor.advice.runs import Run, covered_s
from aliquot.monitor.advice.spelling import Size, spell

Verdict = Literal["resize", "keep", "at-limit", "too-little-data"]

_HOUR_S = 3600
_LEAST_MIB = 512  # a CUDA context

# Advice needs this long of runs that succeeded, by how their peak is known.
_EXACT_S = 10
_SAMPLED_S = 300
# Where success isn't known, this many runs to the end will do, if they took this long together.
_ENDED_RUNS = 3
_ENDED_S = 3600


class Advice(Struct):
    workload: str
    model: str
    runs: int
    device_hours: float  # a slice counts as its share of the device
    idle_device_hours: float | None
    asked: Size
    peak_memory_mib: int | None
    typical_memory_mib: int | None
    peak_cores: int | None
    typical_cores: float | None  # the mean
    verdict: Verdict = "keep"
    suggested: Size | None = None
    request: str | None = None  # the suggestion, ready to paste
    notes: list[str] = []
    written: Size | None = None  # the figures of `request`, which the scheduler rounds up to `suggested`
    mig: bool = False  # If so, the templates of `asked` and `suggested` are MIG profiles.


def share(use: Use) -> float:
    """Return how much of its device a grant took: its share of the memory or of the compute, whichever is more."""
    memory_share = (use.memory_mib or 0) / use.device_mib if use.device_mib else 0.0
    return min(1, max(use.cores / 100, memory_share))


def size_up(runs: Sequence[Run], rules: Rules) -> Advice:
    """The request is that of the latest run. The use is that of them all."""
    runs = [_with_card_size(run, rules.config) for run in runs]
    latest = max(runs, key=lambda run: (run.began, run.ended))
    current = latest.first_use()
    uses = _uses(runs)
    hardware = hardware_under(current, rules.config)
    advice = _measured(runs, latest, hardware)

    # What it used while it was short of memory says only that it needs more than that.
    short_runs = [run for run in runs if _was_short_on_any_device(run)]
    last_short = max((run.began for run in short_runs), default=-math.inf)
    later_runs = [run for run in runs if run.began > last_short]
    too_small_mib = max((use.memory_mib or 0 for use in _uses(short_runs)), default=0)

    if why := _why_at_limit(advice, uses):
        return _declined(advice, "at-limit", why)
    if why := _why_too_little(later_runs, rules):
        return _declined(advice, "too-little-data", why)
    if not (current.memory_mib or current.device_mib):
        return _declined(advice, "too-little-data", "nothing says how much memory it could have had.")

    needed_mib = needed_memory_mib(max(advice.peak_memory_mib or 0, too_small_mib + 1), rules)
    if needed_mib is None:
        return _declined(advice, "keep", f"it needs more than the {rules.most_memory_mib} MiB that it may be cut to.")
    takes_any_cap = hardware.fixed_sizes is None and not advice.mig
    cores, why = needed_cores(advice.asked.cores, uses, rules, takes_any_cap=takes_any_cap)
    if why:
        advice.notes.append(why)
    if advice.mig:
        card = mig_card_of(current.model, rules.config)
        if card is None or card.profile_named(current.profile) is None:
            why = f"the MIG profiles of this card, beside its {current.profile}, are unknown."
            return _declined(advice, "too-little-data", why)
        advice.suggested, written = _smaller_profile(advice.asked, needed_mib, cores, card)
    elif hardware.fixed_sizes is None:
        rounded_mib = rounded_memory_mib(needed_mib, rules)
        written = advice.suggested = _smaller_fraction(advice.asked, rounded_mib, cores, current.device_mib)
    else:
        written = advice.suggested = _smaller_template(advice.asked, needed_mib, cores, hardware)
    if written:
        advice.verdict = "resize"
        advice.written = written
        advice.request = spell(written, latest.dialect, hardware.kind)
        if latest.ending in ("succeeded", "failed") and not any(use.is_peak_exact for use in uses):
            advice.notes.append("its peak is from samples, as it had no limiter, so a brief spike may be missing.")
    return advice


def needed_memory_mib(peak_mib: int, rules: Rules) -> int | None:
    """Return the peak with its headroom, within the rules' bounds. Return None if those leave it too little."""
    needed_mib = max(math.ceil(peak_mib * (1 + rules.headroom)), rules.least_memory_mib)
    if rules.most_memory_mib is None or needed_mib <= rules.most_memory_mib:
        return needed_mib
    if max(peak_mib * (1 + LEAST_SAVING), rules.least_memory_mib) > rules.most_memory_mib:
        return None
    return rules.most_memory_mib


def rounded_memory_mib(needed_mib: int, rules: Rules) -> int:
    """Return the limit to ask for, where a slice can have any size."""
    rounded_mib = max(_LEAST_MIB, round_up(needed_mib, MEMORY_STEP_MIB))
    return min(rounded_mib, rules.most_memory_mib or rounded_mib)


def _with_card_size(run: Run, config: Config) -> Run:
    """No metric has the size of a GPU in MIG mode, and an instance's share of the GPU depends on it."""
    use = run.first_use()
    card = mig_card_of(use.model, config) if use.profile else None
    if card is None:
        return run
    return run._replace(
        devices={id: replace(use, device_mib=card.device.memory_mib) for id, use in run.devices.items()}
    )


def _declined(advice: Advice, verdict: Verdict, why: str) -> Advice:
    advice.verdict = verdict
    advice.notes = [why]
    return advice


def _measured(runs: Sequence[Run], latest: Run, hardware: Hardware) -> Advice:
    """Return the figures, with no verdict yet."""
    uses = _uses(runs)
    current = latest.first_use()
    seconds_by_typical_mib: Counter[int] = Counter()
    for use in uses:
        if use.typical_memory_mib is not None:
            seconds_by_typical_mib[use.typical_memory_mib] += math.ceil(use.memory_known_s)
    idle_hours = None
    mean_cores = None
    if compute_s := sum(use.compute_known_s for use in uses):
        idle_hours = round(sum(use.idle_s * share(use) for use in uses) / _HOUR_S, 2)
        mean_cores = round(sum((use.mean_cores or 0) * use.compute_known_s for use in uses) / compute_s, 1)
    template = current.profile or hardware.template_with(current.memory_mib)
    return Advice(
        workload=latest.workload,
        model=current.model,
        runs=len(runs),
        device_hours=round(sum(use.seconds * share(use) for use in uses) / _HOUR_S, 2),
        idle_device_hours=idle_hours,
        asked=Size(len(latest.devices), current.memory_mib, current.cores, template),
        peak_memory_mib=max((use.peak_memory_mib for use in uses if use.peak_memory_mib is not None), default=None),
        typical_memory_mib=quantile(seconds_by_typical_mib, 0.5),
        peak_cores=max((use.peak_cores for use in uses if use.peak_cores is not None), default=None),
        typical_cores=mean_cores,
        mig=bool(current.profile),
    )


def _uses(runs: Sequence[Run]) -> list[Use]:
    return [use for run in runs for use in run.devices.values()]


def _was_short_on_any_device(run: Run) -> bool:
    return any(_was_short(use) for use in run.devices.values())


def _was_short(use: Use) -> bool:
    return use.refused or is_at_limit(use.peak_memory_mib, use.memory_mib)


def _why_at_limit(advice: Advice, uses: Sequence[Use]) -> str | None:
    limit_mib = advice.asked.memory_mib
    # Runs under a smaller grant than today's say nothing of today's.
    if any(use.refused and (use.memory_mib or 0) >= (limit_mib or 0) for use in uses):
        return "an allocation was refused at its memory limit, so it may need more."
    if is_at_limit(advice.peak_memory_mib, limit_mib):
        return "it reached its memory limit. It may need more, or take all there is, as vLLM, JAX and TensorFlow do."
    return None


def _why_too_little(runs: Sequence[Run], rules: Rules) -> str | None:
    uses = _uses(runs)
    known_s = sum(use.memory_known_s for use in uses)
    held_s = sum(use.seconds for use in uses)
    if known_s < KNOWN * held_s or all(use.peak_memory_mib is None for use in uses):
        return f"its memory was measured for only {known_s / (held_s or 1):.0%} of its time."

    if any(run.ending in ("succeeded", "failed") for run in runs):
        least_s = _EXACT_S if any(use.is_peak_exact for use in uses) else _SAMPLED_S
        succeeded_s = sum(run.ended - run.began for run in runs if run.ending == "succeeded")
        return f"advice needs {least_s} s of runs that succeeded." if succeeded_s < least_s else None

    seen_s = covered_s(runs)
    # Replicas that were stopped together are not runs to the end.
    endings = {run.ended for run in runs if run.ending == "ended"}
    has_whole_runs = len(endings) >= _ENDED_RUNS and seen_s >= _ENDED_S
    if has_whole_runs or seen_s >= _HOUR_S * rules.least_hours:
        return None
    hours = seen_s / _HOUR_S
    return f"it was seen for {hours:.1f} h. Advice needs {rules.least_hours:g} h, or {_ENDED_RUNS} whole runs."


def _smaller_template(asked: Size, needed_mib: int, cores: int, hardware: Hardware) -> Size | None:
    size = hardware.covering(needed_mib, cores)
    if size is None or asked.devices != 1:
        return None
    if asked.memory_mib and size.memory_mib >= asked.memory_mib:
        return None
    return Size(devices=1, memory_mib=size.memory_mib, cores=size.cores, template=size.template)


def _smaller_profile(asked: Size, needed_mib: int, cores: int, card: MigCard) -> tuple[Size | None, Size | None]:
    """Return the smallest instance that would do, if that is smaller, and a request that is rounded up to it.

    The request is what is needed and not the profile's own size, which differs a little from one driver to another.
    """
    current = card.profile_named(asked.template)
    assert current, "the caller has looked"
    # The exporter counts an instance's compute in sevenths of the GPU, and a profile in multiprocessors.
    cores = math.ceil(cores * current.cores / asked.cores) if asked.cores else current.cores
    profile = card.profile_for(needed_mib, cores)
    if (
        profile is None
        or profile == current
        or profile.memory_mib > current.memory_mib
        or profile.cores > current.cores
    ):
        return None, None
    memory_mib = min(profile.memory_mib, round_up(needed_mib, MEMORY_STEP_MIB))
    return Size(asked.devices, profile.memory_mib, profile.cores, profile.name), Size(asked.devices, memory_mib, cores)


def _smaller_fraction(asked: Size, rounded_mib: int, cores: int, device_mib: int | None) -> Size | None:
    most_mib = asked.memory_mib or device_mib or math.inf
    memory_mib = int(min(most_mib, rounded_mib))
    # With all of either, it has the device to itself anyway.
    if cores == 100 or memory_mib > (1 - LEAST_SAVING) * (device_mib or math.inf):
        return None
    saves_memory = memory_mib <= (1 - LEAST_SAVING) * most_mib
    saves_compute = cores < (1 - LEAST_SAVING) * asked.cores
    if not (saves_memory or saves_compute):
        return None
    return Size(asked.devices, memory_mib, cores)
