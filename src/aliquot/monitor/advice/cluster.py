"""Runs from Prometheus: Aliquot's slices, and dcgm-exporter's whole GPUs wherever there are no slices."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from aliquot.model.use import Tally, Use
from aliquot.monitor.advice.holders import Holder, holder_of, may_be_scrapers, node_of
from aliquot.monitor.advice.prometheus import Prometheus, Series
from aliquot.monitor.advice.runs import Run
from aliquot.support.quantity import MIB

_MOST_STEPS = 2016  # a week in steps of five minutes
_STEPS_AT_ONCE = 288
_LEAST_STEP_S = 60


class _Key(NamedTuple):
    holder: Holder
    device: str


@dataclass
class _Stay:
    """Of one holder on one device, under one grant."""

    model: str
    grant: tuple[int | None, int]
    first: int
    last: int = 0
    steps: int = 0
    tally: Tally = field(default_factory=Tally)


_Points = dict[_Key, dict[int, float]]


class Reader:
    """Each step gives the highest sample in it, so no spike that was scraped is missed."""

    def __init__(self, prometheus: Prometheus, start: int, end: int) -> None:
        self._prometheus, self._start, self._end = prometheus, start, end
        self.step_s = _LEAST_STEP_S * max(1, math.ceil((end - start) / _MOST_STEPS / _LEAST_STEP_S))
        self.left_out: set[str] = set()  # devices that are split in ways that a request can't change
        self._stays: dict[_Key, list[_Stay]] = defaultdict(list)
        self._models: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._renaming: set[str | None] = set()  # scrape jobs

    def runs(self) -> Iterator[Run]:
        times = range(self._end, self._start, -self.step_s)[::-1]
        for at in range(0, len(times), _STEPS_AT_ONCE):
            some = times[at : at + _STEPS_AT_ONCE]
            sliced = self._read_slices(some)
            self._read_sizes(some)
            self._read_whole(some, sliced)
        together: dict[tuple[Holder, int], dict[str, _Stay]] = defaultdict(dict)
        for key, stays in self._stays.items():
            for stay in stays:
                # A holder's devices are scraped together, so their series begin in the same step.
                together[key.holder, stay.first][key.device] = stay
        are_several = len({key.holder.cluster for key in self._stays}) > 1
        for (holder, first), own in together.items():
            last = max(stay.last for stay in own.values())
            uses = {device: self._use(stay, self._sizes.get(device)) for device, stay in own.items()}
            is_whole_life = first > times[0] and last < times[-1]
            cluster = holder.cluster if are_several else ""
            workload = f"{cluster}: {holder.workload}" if cluster else holder.workload
            yield Run(
                workload,
                holder.dialect,
                first - self.step_s,
                last,
                uses,
                "ended" if is_whole_life else "unknown",
                cluster,
                namespace=holder.namespace,
            )

    def _use(self, stay: _Stay, device_mib: int | None) -> Use:
        memory_mib, cores = stay.grant
        if memory_mib is None and cores == 100:
            memory_mib = device_mib
        return stay.tally.summary(stay.steps * self.step_s, stay.model, device_mib, memory_mib, cores)

    def _ask(self, query: str, times: range) -> list[Series]:
        return self._prometheus.between(query, times[0], times[-1], self.step_s)

    def _over_time(self, function: str, metric: str, times: range) -> list[Series]:
        return self._ask(f"{function}_over_time({self._prometheus.select(metric)}[{self.step_s}s])", times)

    def _read_slices(self, times: range) -> dict[str, set[int]]:
        """Returns the times at which each device had slices."""

        def slices(function: str, family: str, scale: float) -> _Points:
            return self._by_key(self._over_time(function, f"aliquot_slice_{family}", times), scale, self._is_resizable)

        limits, caps = slices("max", "memory_limit_bytes", 1 / MIB), slices("max", "compute_limit_ratio", 100)
        memory = slices("max", "memory_used_bytes", 1 / MIB)
        mean, most = (slices(function, "compute_used_ratio", 100) for function in ("avg", "max"))
        sliced: dict[str, set[int]] = defaultdict(set)
        for key in {**limits, **memory}:
            for time in sorted({*limits.get(key, ()), *memory.get(key, ())}):
                limit, cap = (points.get(key, {}).get(time) for points in (limits, caps))
                self._note(key, time, (round(limit) if limit else None, round(cap or 0)), memory, mean, most)
                sliced[key.device].add(time)
        return sliced

    def _read_sizes(self, times: range) -> None:
        used, free = map(self._prometheus.select, ("DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_FB_FREE"))
        for series in self._ask(f"{used} + {free}", times):
            if "GPU_I_ID" not in series.metric and (size := max(series.points().values(), default=0)):
                self._sizes[_device(series)] = round(size)

    def _read_whole(self, times: range, sliced: dict[str, set[int]]) -> None:
        def whole(function: str, metric: str, scale: float = 1) -> _Points:
            found = self._over_time(function, metric, times)
            return self._by_key(found, scale, lambda each: self._is_resizable(each) and self._is_whole(each))

        memory = whole("max", "DCGM_FI_DEV_FB_USED")
        if not memory:
            return
        mean, most = (
            whole(function, "DCGM_FI_PROF_GR_ENGINE_ACTIVE", 100) | whole(function, "DCGM_FI_DEV_GPU_UTIL")
            for function in ("avg", "max")
        )
        for key, points in memory.items():
            for time in sorted(points.keys() - sliced[key.device]):
                self._note(key, time, (None, 100), memory, mean, most)

    def _note(self, key: _Key, time: int, grant: tuple[int | None, int], *figures: _Points) -> None:
        stays = self._stays[key]
        # A StatefulSet's pod comes back under its name, maybe with another request.
        if not stays or stays[-1].grant != grant or time - stays[-1].last > 3 * self.step_s:
            stays.append(_Stay(self._models[key.device], grant, time))
        stay = stays[-1]
        stay.last, stay.steps = time, stay.steps + 1
        memory, mean, most = (points.get(key, {}).get(time) for points in figures)
        if memory is not None:
            stay.tally.add_memory(memory, self.step_s)
        if mean is not None and most is not None:
            stay.tally.add_compute(mean, most, self.step_s)

    def _by_key(self, found: list[Series], scale: float, counts: Callable[[Series], bool]) -> _Points:
        """Two scrapers, or an exporter that was replaced, give one holder several series."""
        self._renaming.update(series.metric.get("job") for series in found if "exported_pod" in series.metric)
        merged: _Points = {}
        for series in found:
            labels = series.metric
            if (holder := holder_of(labels, labels.get("job") in self._renaming)) and counts(series):
                points = merged.setdefault(key := _Key(holder, _device(series)), {})
                self._models[key.device] = labels.get("modelName", "")
                for time, value in series.points().items():
                    points[time] = max(value * scale, points.get(time, 0))
        return merged

    def _is_resizable(self, series: Series) -> bool:
        if is_instance := "GPU_I_ID" in series.metric:
            self.left_out.add(_device(series))
        return not is_instance

    def _is_whole(self, series: Series) -> bool:
        """Under time-slicing, dcgm-exporter gives each sharer the whole GPU's figures."""
        if is_replica := "vgpu" in series.metric:
            self.left_out.add(_device(series))
        return not (is_replica or may_be_scrapers(series.metric))


def _device(series: Series) -> str:
    labels = series.metric
    return labels.get("UUID") or labels.get("uuid") or f"{node_of(labels)}/{labels.get('gpu')}"
