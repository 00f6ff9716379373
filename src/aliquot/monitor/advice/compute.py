"""The compute that a workload can do with, without being slowed. No I/O."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from aliquot.model.credit import RESUME_FACTOR, cores_within, most_slowdown
from aliquot.model.use import Use
from aliquot.monitor.advice.rules import KNOWN, LEAST_SAVING, Rules, is_at_limit, round_up

_CORES_STEP = 5
_SELDOM_BUSY = 0.1
_USEFUL_CAP = 50  # Two jobs with more can't share a device.


class Cores(NamedTuple):
    percent: int  # 0 for no cap
    why: str = ""


class _Work(NamedTuple):
    """Of all its runs, in percent of the device."""

    busy_cores: int  # what it stays within while it works
    mean_cores: float  # of its busiest run
    busy_share: float  # of its time, from 0 to 1
    harmless_cores: int | None

    @property
    def load(self) -> float:
        """Its share of the device in a busy hour, also where rare peaks make up most of its work."""
        return max(self.busy_cores, self.mean_cores)


def needed_cores(cap: int, uses: Sequence[Use], rules: Rules, *, takes_any_cap: bool) -> Cores:
    """Return what to ask for in place of `cap`. Unless it `takes_any_cap`, the hardware gives it that many cores."""
    work = _work_of(uses)
    if work is None:
        return Cores(cap, "its compute is unknown, so that is left as it is.")
    needed = _for_a_limiter(cap, work, rules) if takes_any_cap else _for_hardware(cap, work, rules)
    if not work.busy_cores:
        needed = needed._replace(why="it did no work at all. Does it need a device?")
    return _within_bounds(needed, cap, work, rules)


def _work_of(uses: Sequence[Use]) -> _Work | None:
    known_s = sum(use.compute_known_s for use in uses)
    if not known_s or known_s < KNOWN * sum(use.seconds for use in uses):
        return None
    # A run that was too brief for a reading may have been one pulse.
    harmless = [use.harmless_cores for use in uses if use.busy_cores or use.harmless_cores or not use.compute_known_s]
    shown = [cores for cores in harmless if cores is not None]
    return _Work(
        busy_cores=max(use.busy_cores or 0 for use in uses),
        mean_cores=max(use.mean_cores or 0 for use in uses),
        busy_share=max(0, 1 - sum(use.idle_s for use in uses) / known_s),
        harmless_cores=max(shown) if shown and len(shown) == len(harmless) else None,
    )


def _for_a_limiter(cap: int, work: _Work, rules: Rules) -> Cores:
    if not cap:
        return Cores(0)
    may_drop_cap = bool(rules.uncapped_cores) and not rules.least_cores and rules.most_cores is None
    if may_drop_cap and work.busy_share < _SELDOM_BUSY:
        why = f"it works {work.busy_share:.1%} of the time. With no cap it reserves no compute, and can still burst."
        return Cores(0, why)
    if is_at_limit(work.busy_cores, cap):
        return Cores(cap, "it uses all of its compute while it works.")

    lower = _lower_cap(cap, work, rules)
    is_steady = work.harmless_cores is not None and _with_headroom(work.harmless_cores, rules) <= min(cap, _USEFUL_CAP)
    if may_drop_cap and work.load <= rules.uncapped_cores and not is_steady:
        return Cores(
            0,
            f"{_doubt(work)}, and a lower cap would slow those. With no cap it reserves no compute, so leave it "
            f"{math.ceil(work.load)}% of its device.",
        )
    if lower.percent < (1 - LEAST_SAVING) * cap:
        return lower
    if is_steady:
        return Cores(cap)
    return Cores(cap, f"{_doubt(work)}, and a lower cap would slow those. So its cap is left as it is.")


def _lower_cap(cap: int, work: _Work, rules: Rules) -> Cores:
    """Return the least cap that its samples show to be harmless, or that can't cost much whatever they hide."""
    for_any_pulse = cores_within(rules.slowdown, work.load, cap, RESUME_FACTOR)
    percent = max(_with_headroom(work.busy_cores, rules), round_up(for_any_pulse, _CORES_STEP), _CORES_STEP)
    if work.harmless_cores is not None and _with_headroom(work.harmless_cores, rules) <= percent:
        why = "the driver's samples show no pulse that would run out of credit under that cap."
        return Cores(_with_headroom(work.harmless_cores, rules), why)
    cost = most_slowdown(work.load, cap, percent, RESUME_FACTOR)
    return Cores(percent, f"if it works in pulses, that cap makes them longer, and adds up to {cost:.0%} to its time.")


def _for_hardware(cap: int, work: _Work, rules: Rules) -> Cores:
    """With fewer cores every kernel takes longer, however briefly the job works."""
    if is_at_limit(work.busy_cores, cap):
        return Cores(cap, "it uses all of its compute while it works.")
    on_average = math.ceil(work.busy_cores * (1 + rules.headroom))
    harmless = cores_within(rules.slowdown, work.load, cap or 100)
    if harmless <= on_average or not cap:
        return Cores(min(cap, on_average))
    cost = most_slowdown(work.load, cap, max(1, on_average))
    return Cores(
        harmless,
        f"fewer cores make each kernel longer. With {harmless}% of the device it takes up to {rules.slowdown:.0%} more "
        f"time, and with the {on_average}% that it needs on average, up to {cost:.0%} more.",
    )


def _within_bounds(needed: Cores, cap: int, work: _Work, rules: Rules) -> Cores:
    if not needed.percent and not rules.least_cores:
        return needed
    if needed.percent < rules.least_cores and cap:
        return Cores(min(cap, rules.least_cores))
    most = rules.most_cores
    if most is not None and work.busy_cores * (1 + LEAST_SAVING) <= most < needed.percent:
        return Cores(most, f"its cap is held to {most}%, which may slow its pulses.")
    return needed


def _doubt(work: _Work) -> str:
    if work.harmless_cores is None:
        return "its samples are too coarse to show whether it works in pulses"
    return "the driver's samples can't rule out long pulses"


def _with_headroom(cores: int, rules: Rules) -> int:
    return round_up(math.ceil(cores * (1 + rules.headroom)), _CORES_STEP)
