"""Runs from Prometheus: Aliquot's slices, and dcgm-exporter's whole GPUs wherever there are no slices."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.model.holding import SHARED
from aliquot.model.use import Tally, Use
from aliquot.monitor.advice.holders import Holder, container_of, holder_of, may_be_scrapers, node_of
from aliquot.monitor.advice.prometheus import Prometheus, Series
from aliquot.monitor.advice.runs import Run
from aliquot.support.quantity import MIB

_MOST_STEPS = 2016  # a week in steps of five minutes
_STEPS_AT_ONCE = 288
_LEAST_STEP_S = 60
_LONGEST_GAP_STEPS = 3  # within one stay
_TO_MIB = 1 / MIB
_TO_PERCENT = 100


class _Key(NamedTuple):
    holder: Holder
    device: str
    profile: str = ""  # of a MIG instance


class _Limits(NamedTuple):
    memory_mib: int | None
    cores: int


_WHOLE_DEVICE = _Limits(memory_mib=None, cores=100)


@dataclass
class _Stay:
    """The time that one holder spent on one device, under the same limits."""

    model: str
    profile: str
    limits: _Limits
    first: int
    last: int = 0
    steps: int = 0
    tally: Tally = field(default_factory=Tally)
    hourly_peaks_mib: Counter[int] = field(default_factory=Counter)


_Points = dict[_Key, dict[int, float]]  # and then by time


class _Figures(NamedTuple):
    memory_mib: _Points
    mean_cores: _Points
    most_cores: _Points


class Reader:
    """Each step gives the highest sample in it, so no spike that was scraped is missed."""

    def __init__(
        self, prometheus: Prometheus, start: int, end: int, breaks: Mapping[str, Sequence[int]] | None = None
    ) -> None:
        """`breaks` has, by workload, times that no run is to span."""
        self._breaks = breaks or {}
        self._prometheus = prometheus
        self._start = start
        self._end = end
        minutes_a_step = math.ceil((end - start) / _MOST_STEPS / _LEAST_STEP_S)
        self.step_s = _LEAST_STEP_S * max(1, minutes_a_step)
        self._split: set[str] = set()  # devices that dcgm-exporter shows to be split, by MIG or time-slicing
        self._stays: dict[_Key, list[_Stay]] = defaultdict(list)
        self._models: dict[str, str] = {}  # by device
        self._sizes_mib: dict[str, int] = {}  # by device
        self._renaming_jobs: set[str | None] = set()  # scrape jobs that move a workload's labels to exported_*

    def runs(self) -> Iterator[Run]:
        times = range(self._end, self._start, -self.step_s)[::-1]  # The last step ends at the end.
        for offset in range(0, len(times), _STEPS_AT_ONCE):
            some_times = times[offset : offset + _STEPS_AT_ONCE]
            sliced = self._read_slices(some_times)
            self._read_sizes(some_times)
            self._read_whole(some_times, sliced)

        has_several_clusters = len({key.holder.cluster for key in self._stays}) > 1
        for (holder, first), stays in self._stays_by_run().items():
            last = max(stay.last for stay in stays.values())
            is_whole_life = first > times[0] and last < times[-1]
            cluster = holder.cluster if has_several_clusters else ""
            yield Run(
                workload=f"{cluster}: {holder.workload}" if cluster else holder.workload,
                dialect=holder.dialect,
                began=first - self.step_s,
                ended=last,
                devices={device: self._use(stay, self._sizes_mib.get(device)) for device, stay in stays.items()},
                ending="ended" if is_whole_life else "unknown",
                cluster=cluster,
                namespace=holder.namespace,
                instance=holder.instance,
                hourly_peaks_mib=reduce(or_, (stay.hourly_peaks_mib for stay in stays.values())),
            )

    @property
    def left_out(self) -> set[str]:
        """The devices that are split, and for which no slice says how."""
        return self._split - {key.device for key in self._stays if key.profile}

    def _stays_by_run(self) -> dict[tuple[Holder, int], dict[str, _Stay]]:
        """A holder's devices are scraped together, so the stays of one run begin in the same step."""
        by_run: dict[tuple[Holder, int], dict[str, _Stay]] = defaultdict(dict)
        for key, stays in self._stays.items():
            for stay in stays:
                by_run[key.holder, stay.first][key.device] = stay
        return by_run

    def _use(self, stay: _Stay, device_mib: int | None) -> Use:
        memory_mib = device_mib if stay.limits == _WHOLE_DEVICE else stay.limits.memory_mib
        use = stay.tally.summary(stay.steps * self.step_s, stay.model, device_mib, memory_mib, stay.limits.cores)
        return replace(use, profile=stay.profile)

    def _ask(self, query: str, times: range) -> list[Series]:
        return self._prometheus.between(query, times[0], times[-1], self.step_s)

    def _over_time(self, function: str, metric: str, times: range) -> list[Series]:
        return self._ask(f"{function}_over_time({self._prometheus.select(metric)}[{self.step_s}s])", times)

    def _read_slices(self, times: range) -> dict[str, set[int]]:
        """Note each slice's use, and return the times at which each device had slices."""

        def read(function: str, family: str, scale: float) -> _Points:
            found = self._over_time(function, f"aliquot_slice_{family}", times)
            return self._by_key(found, scale)

        memory_limits = read("max", "memory_limit_bytes", _TO_MIB)
        caps = read("max", "compute_limit_ratio", _TO_PERCENT)
        figures = _Figures(
            memory_mib=read("max", "memory_used_bytes", _TO_MIB),
            mean_cores=read("avg", "compute_used_ratio", _TO_PERCENT),
            most_cores=read("max", "compute_used_ratio", _TO_PERCENT),
        )
        sliced: dict[str, set[int]] = defaultdict(set)
        # A slice may lack either a limit or a figure for its use.
        for key in memory_limits | figures.memory_mib:
            for time in sorted({*memory_limits.get(key, ()), *figures.memory_mib.get(key, ())}):
                limit_mib = _at(memory_limits, key, time)
                cap = _at(caps, key, time)
                limits = _Limits(memory_mib=round(limit_mib) if limit_mib else None, cores=round(cap or 0))
                self._note(key, time, limits, figures)
                sliced[key.device].add(time)
        return sliced

    def _read_sizes(self, times: range) -> None:
        used = self._prometheus.select("DCGM_FI_DEV_FB_USED")
        free = self._prometheus.select("DCGM_FI_DEV_FB_FREE")
        for series in self._ask(f"{used} + {free}", times):
            if "GPU_I_ID" in series.metric:
                continue
            if size_mib := max(series.points().values(), default=0):
                self._sizes_mib[_device(series)] = round(size_mib)

    def _read_whole(self, times: range, sliced: dict[str, set[int]]) -> None:
        def read(function: str, metric: str, scale: float = 1) -> _Points:
            return self._by_key(self._over_time(function, metric, times), scale, self._is_whole)

        def read_cores(function: str) -> _Points:
            profiled = read(function, "DCGM_FI_PROF_GR_ENGINE_ACTIVE", _TO_PERCENT)
            return profiled | read(function, "DCGM_FI_DEV_GPU_UTIL")

        memory = read("max", "DCGM_FI_DEV_FB_USED")
        if not memory:
            return
        figures = _Figures(memory_mib=memory, mean_cores=read_cores("avg"), most_cores=read_cores("max"))
        for key, points in memory.items():
            for time in sorted(points.keys() - sliced[key.device]):
                self._note(key, time, _WHOLE_DEVICE, figures)

    def _note(self, key: _Key, time: int, limits: _Limits, figures: _Figures) -> None:
        stays = self._stays[key]
        if not stays or not self._goes_on(stays[-1], key, time, limits):
            stays.append(_Stay(self._models[key.device], key.profile, limits, first=time))
        stay = stays[-1]
        stay.last = time
        stay.steps += 1
        memory_mib = _at(figures.memory_mib, key, time)
        if memory_mib is not None:
            stay.tally.add_memory(memory_mib, self.step_s)
            hour = time // 3600
            stay.hourly_peaks_mib[hour] = max(stay.hourly_peaks_mib[hour], math.ceil(memory_mib))
        mean = _at(figures.mean_cores, key, time)
        most = _at(figures.most_cores, key, time)
        if mean is not None and most is not None:
            stay.tally.add_compute(mean, most, self.step_s)

    def _goes_on(self, stay: _Stay, key: _Key, time: int, limits: _Limits) -> bool:
        """A StatefulSet's pod comes back under its name, maybe with another request."""
        if stay.limits != limits or time - stay.last > _LONGEST_GAP_STEPS * self.step_s:
            return False
        # The step that has the break in it goes with the earlier ones.
        breaks = self._breaks.get(key.holder.workload, ())
        return not any(stay.last - self.step_s < moment <= time - self.step_s for moment in breaks)

    def _by_key(self, found: list[Series], scale: float, counts: Callable[[Series], bool] | None = None) -> _Points:
        """Merge each holder's series. Two scrapers, or an exporter that was replaced, give it several."""
        self._renaming_jobs.update(series.metric.get("job") for series in found if "exported_pod" in series.metric)
        merged: dict[_Key, dict[str, dict[int, float]]] = {}  # and then by container and time
        for series in found:
            labels = series.metric
            holder = holder_of(labels, is_renamed=labels.get("job") in self._renaming_jobs)
            if holder is None or (counts and not counts(series)):
                continue
            key = _Key(holder, _device(series), labels.get("GPU_I_PROFILE", ""))
            self._models[key.device] = labels.get("modelName", "")
            points = merged.setdefault(key, {}).setdefault(container_of(labels) if "claim" in labels else "", {})
            for time, value in series.points().items():
                points[time] = max(value * scale, points.get(time, 0))
        return {key: _added_up(by_container) for key, by_container in merged.items()}

    def _is_whole(self, series: Series) -> bool:
        # Under time-slicing, dcgm-exporter gives each sharer the whole GPU's figures.
        if "GPU_I_ID" in series.metric or "vgpu" in series.metric:
            self._split.add(_device(series))
            return False
        return not may_be_scrapers(series.metric)


def _added_up(by_container: dict[str, dict[int, float]]) -> dict[int, float]:
    """Return a slice's figures, given those of the containers that share it. Its limits come with only one of them."""
    sums: dict[int, float] = defaultdict(float)
    for container, points in by_container.items():
        if container != SHARED:
            for time, value in points.items():
                sums[time] += value
    # That is already a sum. A step may have both, from different samples.
    for time, value in by_container.get(SHARED, {}).items():
        sums[time] = max(sums[time], value)
    return dict(sums)


def _at(points: _Points, key: _Key, time: int) -> float | None:
    return points.get(key, {}).get(time)


def _device(series: Series) -> str:
    labels = series.metric
    return labels.get("UUID") or labels.get("uuid") or f"{node_of(labels)}/{labels.get('gpu')}"
