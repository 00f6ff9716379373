"""All the advice for a set of runs, and its figures in words. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from msgspec import Struct

from aliquot.monitor.advice.rules import Rules
from aliquot.monitor.advice.runs import Run
from aliquot.monitor.advice.savings import HOURS_A_MONTH, Pool, pools
from aliquot.monitor.advice.sizing import Advice, size_up
from aliquot.monitor.advice.spelling import Size

_MOSTLY = 0.75
HEADINGS = ("WORKLOAD", "RUNS", "ASKED", "PEAK", "TYPICAL", "IDLE DEVICE-HOURS", "ADVICE")
POOL_HEADINGS = ("MODEL", "HELD", "REPACKED", "RESIZED", "FREED", "SAVING A MONTH")


class Report(Struct):
    source: str
    start: str | None
    end: str | None
    workloads: list[Advice]  # the most idle first
    pools: list[Pool]
    freed_devices: int
    saving_per_month: float | None  # of the pools that have a price
    notes: list[str]


def advise(
    source: str, runs: Sequence[Run], rules: Rules, prices: Mapping[str, float], notes: Sequence[str] = ()
) -> Report:
    """`prices` are for a device-hour, by a part of a model's name. The longest part that matches counts."""
    by_workload: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        if rules.namespace in (None, run.namespace):
            by_workload[run.workload].append(run)
    advice = {workload: size_up(its_runs, rules) for workload, its_runs in by_workload.items()}
    found_pools = list(pools(runs, advice, rules.config))
    for pool in found_pools:
        _set_price(pool, prices)
    savings = [pool.saving_per_month for pool in found_pools if pool.saving_per_month is not None]
    return Report(
        source=source,
        start=_moment(min((run.began for run in runs), default=None)),
        end=_moment(max((run.ended for run in runs), default=None)),
        workloads=sorted(advice.values(), key=_most_idle_first),
        pools=found_pools,
        freed_devices=sum(pool.freed for pool in found_pools),
        saving_per_month=round(sum(savings), 2) if savings else None,
        notes=[*notes, *_remarks(runs, found_pools, has_prices=bool(prices))],
    )


def _set_price(pool: Pool, prices: Mapping[str, float]) -> None:
    matching = [part for part in prices if part.lower() in pool.model.lower()]
    if matching:
        pool.price_per_hour = prices[max(matching, key=len)]
        pool.saving_per_month = round(pool.freed * pool.price_per_hour * HOURS_A_MONTH, 2)


def _most_idle_first(advice: Advice) -> tuple[float, float, str]:
    return -(advice.idle_device_hours or 0), -advice.device_hours, advice.workload


def _remarks(runs: Sequence[Run], found_pools: Sequence[Pool], has_prices: bool) -> Iterator[str]:
    models = {(use.model, bool(use.profile)) for run in runs for use in run.devices.values()}
    for model, is_mig in sorted(models - {(pool.model, bool(pool.profiles_as_asked)) for pool in found_pools}):
        if is_mig:
            yield f"The MIG profiles of {model or 'the GPU'} are unknown, so its instances were not placed."
        else:
            yield f"Nothing says how large {model or 'the GPU'} is, so its requests were not placed."
    for pool in found_pools:
        if pool.profiles_needed != pool.profiles_as_asked:
            asked = _instances(pool.profiles_as_asked)
            yield f"On {pool.model}, {asked} would become {_instances(pool.profiles_needed)}."
    for pool in found_pools:
        if has_prices and pool.price_per_hour is None:
            yield f"No --price matches {pool.model}."
    for pool in found_pools:
        if pool.saving_per_month and pool.occupancy < _MOSTLY:
            yield (
                f"The {pool.model} devices were held {pool.occupancy:.0%} of the time. If they are paid for only then, "
                f"the saving is nearer {pool.saving_per_month * pool.occupancy:,.0f} a month."
            )


def _instances(counts: Mapping[str, int]) -> str:
    return " + ".join(f"{count} x {profile}" for profile, count in counts.items())


def cells(advice: Advice) -> tuple[str, ...]:
    """Return a workload's row, under HEADINGS."""
    verdict = _size(advice.suggested, advice.mig) if advice.suggested else advice.verdict.replace("-", " ")
    idle = "?" if advice.idle_device_hours is None else f"{advice.idle_device_hours:,.1f}"
    return (
        advice.workload,
        str(advice.runs),
        _size(advice.asked, advice.mig),
        _pair(advice.peak_memory_mib, advice.peak_cores),
        _pair(advice.typical_memory_mib, advice.typical_cores),
        f"{idle} of {advice.device_hours:,.1f}",
        verdict,
    )


def pool_cells(pool: Pool) -> tuple[str, ...]:
    """Return a pool's row, under POOL_HEADINGS."""
    saving = "" if pool.saving_per_month is None else f"{pool.saving_per_month:,.0f}"
    name = f"{pool.cluster}: {pool.model}" if pool.cluster else pool.model
    if pool.profiles_as_asked:
        name += " in MIG mode"
    return name, str(pool.held), str(pool.needed_as_asked), str(pool.needed), str(pool.freed), saving


def headline(report: Report) -> str:
    resizable = [advice for advice in report.workloads if advice.verdict == "resize"]
    held = sum(pool.held for pool in report.pools)
    text = f"{len(resizable)} of {len(report.workloads)} workloads can be resized."
    if report.pools:
        text += f" At the busiest moment, {report.freed_devices} of {held} devices would be free"
        text += "." if report.saving_per_month is None else f", worth {report.saving_per_month:,.0f} a month."
    if report.saving_per_month is None and report.freed_devices > 0:
        text += " Give --price to see what that is worth."
    return text


def _size(size: Size, is_mig: bool) -> str:
    memory = "? MiB" if size.memory_mib is None else f"{size.memory_mib} MiB"
    each = f"{memory}, {size.cores}%" if size.cores else f"{memory}, no cap"
    if is_mig:
        each = f"MIG {size.template}"
    return f"{size.devices} x {each}" if size.devices > 1 else each


def _pair(memory_mib: int | None, cores: float | None) -> str:
    memory = "?" if memory_mib is None else memory_mib
    percent = "?" if cores is None else round(cores)
    return f"{memory} MiB, {percent}%"


def _moment(time: float | None) -> str | None:
    return None if time is None else datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")
