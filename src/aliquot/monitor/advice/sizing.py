"""What one workload used, and the request that would do. No I/O."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from aliquot.config.config import Config
from aliquot.model.use import Use, quantile
from aliquot.monitor.advice.runs import Run, covered_s
from aliquot.monitor.advice.spelling import Size, spell
from aliquot.vendors.ascend.catalog import Chip
from aliquot.vendors.ascend.kinds import chips_in

Verdict = Literal["resize", "keep", "at-limit", "too-little-data"]

_AT_LIMIT = 0.95
_KNOWN = 0.8  # of its time, for a figure to count as measured
_MEMORY_STEP_MIB, _CORES_STEP = 256, 5
_LEAST_MIB = 512  # a CUDA context
_LEAST_SAVING = 0.1
_SELDOM_BUSY = 0.1
_EXACT_S, _SAMPLED_S = 10, 300  # of runs that succeeded
_ENDED_RUNS, _ENDED_S = 3, 3600


class Rules(NamedTuple):
    config: Config = Config()
    headroom: float = 0.2
    least_hours: float = 24
    namespace: str | None = None  # the only one to advise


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


def chip_of(model: str, config: Config) -> Chip | None:
    named = [chip for chip in chips_in(config.kinds).values() if "Ascend" in model and chip.name in model]
    # The 910C's name is the start of every other 910's.
    return max(named, key=lambda chip: (not chip.name.startswith("Ascend"), len(chip.name)), default=None)


def share(use: Use) -> float:
    return min(1, max(use.cores / 100, (use.memory_mib or 0) / (use.device_mib or math.inf)))


def size_up(runs: Sequence[Run], rules: Rules) -> Advice:
    """The request is that of the latest run. The use is that of them all."""
    latest = max(runs, key=lambda run: (run.began, run.ended))
    uses, now = _uses(runs), next(iter(latest.devices.values()))
    chip = chip_of(now.model, rules.config)
    advice = _measured(runs, latest, chip)
    # What it used while it was short of memory says only that it needs more than that.
    short = [run for run in runs if any(map(_was_short, run.devices.values()))]
    since = max((run.began for run in short), default=-math.inf)
    floor_mib = max((use.memory_mib or 0 for use in _uses(short)), default=0)
    if why := _at_limit(advice, uses):
        advice.verdict, advice.notes = "at-limit", [why]
    elif why := _too_little([run for run in runs if run.began > since], rules):
        advice.verdict, advice.notes = "too-little-data", [why]
    elif not (now.memory_mib or now.device_mib):
        advice.verdict, advice.notes = "too-little-data", ["nothing says how much memory it could have had."]
    elif suggested := _smaller(advice, uses, now, chip, rules, floor_mib):
        advice.verdict, advice.suggested = "resize", suggested
        advice.request = spell(suggested, latest.dialect, chip, rules.config)
        if latest.ending in ("succeeded", "failed") and not any(use.is_peak_exact for use in uses):
            advice.notes.append("its peak is from samples, as it had no limiter, so a brief spike may be missing.")
    return advice


def _measured(runs: Sequence[Run], latest: Run, chip: Chip | None) -> Advice:
    """The figures, with no verdict yet."""
    uses, now = _uses(runs), next(iter(latest.devices.values()))
    template = next((each.name for each in (chip.templates if chip else ()) if each.memory_mib == now.memory_mib), None)
    typical: Counter[int] = Counter()
    for use in uses:
        if use.typical_memory_mib is not None:
            typical[use.typical_memory_mib] += math.ceil(use.memory_known_s)
    idle_hours = mean_cores = None
    if compute_s := sum(use.compute_known_s for use in uses):
        idle_hours = round(sum(use.idle_s * share(use) for use in uses) / 3600, 2)
        mean_cores = round(sum((use.mean_cores or 0) * use.compute_known_s for use in uses) / compute_s, 1)
    return Advice(
        workload=latest.workload,
        model=now.model,
        runs=len(runs),
        device_hours=round(sum(use.seconds * share(use) for use in uses) / 3600, 2),
        idle_device_hours=idle_hours,
        asked=Size(len(latest.devices), now.memory_mib, now.cores, template),
        peak_memory_mib=max((use.peak_memory_mib for use in uses if use.peak_memory_mib is not None), default=None),
        typical_memory_mib=quantile(typical, 0.5),
        peak_cores=max((use.peak_cores for use in uses if use.peak_cores is not None), default=None),
        typical_cores=mean_cores,
    )


def _uses(runs: Sequence[Run]) -> list[Use]:
    return [use for run in runs for use in run.devices.values()]


def _was_short(use: Use) -> bool:
    return use.refused or (use.peak_memory_mib or 0) >= _AT_LIMIT * (use.memory_mib or math.inf)


def _at_limit(advice: Advice, uses: Sequence[Use]) -> str:
    """Runs under a smaller grant than today's say nothing of today's."""
    limit_mib = advice.asked.memory_mib
    if any(use.refused and (use.memory_mib or 0) >= (limit_mib or 0) for use in uses):
        return "an allocation was refused at its memory limit, so it may need more."
    if limit_mib and (advice.peak_memory_mib or 0) >= _AT_LIMIT * limit_mib:
        return "it reached its memory limit. It may need more, or take all there is, as vLLM, JAX and TensorFlow do."
    return ""


def _too_little(runs: Sequence[Run], rules: Rules) -> str:
    uses = _uses(runs)
    known_s, held_s = sum(use.memory_known_s for use in uses), sum(use.seconds for use in uses)
    if known_s < _KNOWN * held_s or all(use.peak_memory_mib is None for use in uses):
        return f"its memory was measured for only {known_s / (held_s or 1):.0%} of its time."
    if any(run.ending in ("succeeded", "failed") for run in runs):
        least_s = _EXACT_S if any(use.is_peak_exact for use in uses) else _SAMPLED_S
        succeeded_s = sum(run.ended - run.began for run in runs if run.ending == "succeeded")
        return f"advice needs {least_s} s of runs that succeeded." if succeeded_s < least_s else ""
    seen_s = covered_s(runs)
    # Replicas that were stopped together are not runs to the end.
    endings = {run.ended for run in runs if run.ending == "ended"}
    if seen_s >= 3600 * rules.least_hours or (len(endings) >= _ENDED_RUNS and seen_s >= _ENDED_S):
        return ""
    return f"it was seen for {seen_s / 3600:.1f} h. Advice needs {rules.least_hours:g} h, or {_ENDED_RUNS} whole runs."


def _smaller(
    advice: Advice, uses: Sequence[Use], now: Use, chip: Chip | None, rules: Rules, floor_mib: int
) -> Size | None:
    asked = advice.asked
    needed_mib = math.ceil(max(advice.peak_memory_mib or 0, floor_mib + 1) * (1 + rules.headroom))
    cores = _cores(advice, uses, rules, can_lift=chip is None)
    if chip:
        template = chip.covering(needed_mib, cores) if asked.devices == 1 else None
        if template is None or template.memory_mib >= (asked.memory_mib or math.inf):
            return None
        return Size(1, template.memory_mib, chip.percent(template), template.name)

    most_mib = asked.memory_mib or now.device_mib or math.inf
    memory_mib = int(min(most_mib, max(_LEAST_MIB, _round_up(needed_mib, _MEMORY_STEP_MIB))))
    # With all of either, it has the GPU to itself anyway.
    if cores == 100 or memory_mib > (1 - _LEAST_SAVING) * (now.device_mib or math.inf):
        return None
    if memory_mib > (1 - _LEAST_SAVING) * most_mib and cores >= (1 - _LEAST_SAVING) * asked.cores:
        return None
    return Size(asked.devices, memory_mib, cores)


def _cores(advice: Advice, uses: Sequence[Use], rules: Rules, can_lift: bool) -> int:
    cap, known_s = advice.asked.cores, sum(use.compute_known_s for use in uses)
    if known_s < _KNOWN * sum(use.seconds for use in uses):
        advice.notes.append("its compute is unknown, so that is left as it is.")
        return cap
    busy = max(use.busy_cores or 0 for use in uses)
    busy_share = max(0, 1 - sum(use.idle_s for use in uses) / known_s)
    if not busy:
        advice.notes.append("it did no work at all. Does it need a device?")
    if can_lift and busy_share < _SELDOM_BUSY:
        if busy and cap:
            advice.notes.append(
                f"it works {busy_share:.1%} of the time. With no cap it reserves no compute, and can still burst."
            )
        return 0
    if cap and busy >= _AT_LIMIT * cap:
        advice.notes.append("it uses all of its compute.")
        return cap
    wanted = math.ceil(busy * (1 + rules.headroom))
    return min(cap, _round_up(wanted, _CORES_STEP) if can_lift else wanted)


def _round_up(amount: int, step: int) -> int:
    return -(-amount // step) * step
