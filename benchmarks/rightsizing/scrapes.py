"""What Prometheus would have of the week so far, as the runs that aliquot.monitor.advice.cluster makes of it."""

from collections import defaultdict
from dataclasses import dataclass, field

from aliquot.model.use import Tally
from aliquot.monitor.advice.runs import Run
from aliquot.rightsize.evidence import Evidence
from benchmarks.rightsizing.week import DEVICE_MIB, STEP_S

MODEL = "NVIDIA A100-SXM4-80GB"


@dataclass
class Stay:
    """One pod's time under one size."""

    workload: str
    pod: str
    size: tuple[int, int]
    began: int
    ended: int = 0
    tally: Tally = field(default_factory=Tally)
    peaks: dict[int, int] = field(default_factory=dict)  # by the hour

    def add(self, now, memory_mib, busy_cores):
        self.ended = now
        self.peaks[now // 3600] = max(memory_mib, self.peaks.get(now // 3600, 0))
        self.tally.add_memory(memory_mib, STEP_S)
        self.tally.add_compute(busy_cores, busy_cores, STEP_S)

    def run(self, ending="unknown"):
        use = self.tally.summary(self.ended - self.began, MODEL, DEVICE_MIB, *self.size)
        run = Run(self.workload, "pod", self.began, self.ended, {self.pod: use}, ending)
        return run._replace(instance=self.pod, hourly_peaks_mib=self.peaks)


class Scrapes:
    def __init__(self, start):
        self._start = start
        self._ended = defaultdict(list)  # runs, by workload
        self._stays = {}  # by pod

    def add_step(self, now, samples, breaks):
        """Returns the evidence, whose recent part is this step. Each sample is (workload, pod, size, MiB, percent)."""
        began = now - STEP_S
        sizes = {pod: size for _, pod, size, _, _ in samples}
        for pod, stay in list(self._stays.items()):
            is_broken = any(stay.began < moment <= began for moment in breaks.get(stay.workload, ()))
            if sizes.get(pod) != stay.size or is_broken:
                self._ended[stay.workload].append(stay.run("ended" if stay.began > self._start else "unknown"))
                del self._stays[pod]

        earlier = defaultdict(list, {workload: list(runs) for workload, runs in self._ended.items()})
        for stay in self._stays.values():
            earlier[stay.workload].append(stay.run())
        recent = defaultdict(list)
        for workload, pod, size, memory_mib, busy_cores in samples:
            latest = Stay(workload, pod, size, began)
            for stay in (latest, self._stays.setdefault(pod, Stay(workload, pod, size, began))):
                stay.add(now, memory_mib, busy_cores)
            recent[workload].append(latest.run())
        return Evidence(earlier, recent)
