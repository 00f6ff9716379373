"""Takes a sample at each interval, away from whoever reads them."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from aliquot.monitor import counters as names
from aliquot.monitor.attribution import divide_npu
from aliquot.monitor.collector import Collector, Problems, Wanted
from aliquot.monitor.counters import Counters, CountersSource
from aliquot.drivers.nvidia.events import Events
from aliquot.monitor.owners import Owners, OwnerSource
from aliquot.monitor.sample import ALWAYS_READ, NpuSample, Sample, sample_gpu
from aliquot.monitor.selection import Selection
from aliquot.drivers.workers import Worker
from aliquot.support.errors import AliquotError
from aliquot.vendors.nvidia.fields import CLOCK_EVENT_REASONS, XID_ERRORS

_NEEDED_FOR = {names.XID_COUNT: XID_ERRORS, names.CLOCK_EVENTS_COUNT: CLOCK_EVENT_REASONS}
_SECOND_SAMPLE_S = 2  # Rates need two samples, and nobody should wait a long interval for their first ones.
_log = logging.getLogger(__name__)


class SamplerSettings(NamedTuple):
    interval_s: float
    remote_engine: str | None = None
    gpus: Selection = Selection()
    xid_window_ms: int = 300_000
    clock_window_ms: int = 300_000
    boards: tuple[Path, ...] = ()  # where limiters post what they have metered


class Sampler:
    """Without counters it reads only what slices need, and leaves DCGM and the profiling hardware alone."""

    def __init__(
        self,
        settings: SamplerSettings,
        counters: CountersSource | None,
        sources: Mapping[str, OwnerSource],
        paused: Callable[[], bool],
    ) -> None:
        patience_s = min(max(settings.interval_s / 2, 2), 10)
        remote = settings.remote_engine if counters else None
        self._settings, self._counters, self._paused = settings, counters, paused
        self._collector = Collector(settings.interval_s, patience_s, remote, counters is not None, settings.boards)
        self._owners = Owners(sources, patience_s)
        self._reloader = Worker("counters-file", patience_s)
        self._events: dict[str, Events] = defaultdict(lambda: Events(settings.xid_window_ms, settings.clock_window_ms))
        self._problems: Problems = {}
        self._woken = threading.Event()
        self._stopping = False
        self._taken = 0

    def samples(self) -> Iterator[Sample]:
        pause_s = min(self._settings.interval_s, _SECOND_SAMPLE_S)
        try:
            while not self._stopping:
                due = time.monotonic() + pause_s
                sample = self.sample()
                yield sample
                while (left_s := due - time.monotonic()) > 0 and not self._woken.wait(min(left_s, 1)):
                    if left_s > 1 and self._paused() != sample.profiling_paused:
                        break
                self._woken.clear()
                pause_s = self._settings.interval_s
        finally:
            self._collector.close()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def sample(self) -> Sample:
        (counters, reloading), paused = self._reload(), self._paused()
        asked = {row.name for row in counters}
        fields = ALWAYS_READ.union(
            (row.id for row in counters if row.id), (id for name, id in _NEEDED_FOR.items() if name in asked)
        )
        readings = self._collector.read(
            Wanted(fields, not paused, names.HEALTH_STATUS in asked, names.P2P_STATUS in asked)
        )
        readings.problems.update(reloading)
        now = time.time()
        chosen = self._settings.gpus
        gpus = [
            g for g in readings.gpus if chosen.has_whole(g.index) or any(chosen.has_part(i.id) for i in g.instances)
        ]
        if readings.gpus and not gpus and not self._taken:
            _log.warning("--devices chooses none of this machine's %d GPUs", len(readings.gpus))
        lists = [
            *(npu.processes for npu in readings.npus),
            *(gpu.processes for gpu in gpus),
            *(instance.processes for gpu in gpus for instance in gpu.instances),
        ]
        ownership = self._owners.ask({process.pid for listed in lists for process in listed or ()}, readings.problems)
        for gpu in gpus:
            self._events[gpu.uuid].add(gpu, time.monotonic())
        self._log_changes(readings.problems)
        self._taken += 1
        return Sample(
            self._taken,
            now,
            counters,
            paused,
            readings,
            ownership,
            [sample_gpu(gpu, ownership, self._events[gpu.uuid]) for gpu in gpus],
            [NpuSample(npu, divide_npu(npu, ownership)) for npu in readings.npus],
        )

    def _reload(self) -> tuple[Counters, Problems]:
        if self._counters is None:
            return (), {}
        before = self._counters.current
        outcome = self._reloader.start(self._counters.refresh)()
        if isinstance(outcome, AliquotError):
            return before, {self._reloader.name: f"{outcome} The last good counters stay in use."}
        if outcome != before:
            _log.info("the counters have changed: there are now %d", len(outcome))
        return outcome, {self._reloader.name: None}

    def _log_changes(self, problems: Problems) -> None:
        for source, problem in problems.items():
            if problem and problem != self._problems.get(source):
                _log.warning("%s: %s", source, problem)
            elif not problem and self._problems.get(source):
                _log.info("%s is working again", source)
        self._problems = problems
