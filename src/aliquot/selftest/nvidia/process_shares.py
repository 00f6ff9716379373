"""The exporter's compute figures, in a container where the exporter can't serve them.

There NVML names processes by the host's ids, so an exporter can't tell whose they are. The selftest can, since it saw
each id appear when it started a job. So it takes the figures from the same reader, one step before they are served.
"""

import time
from collections.abc import Collection

from aliquot.drivers.nvidia.gpu_meter import GpuMeter
from aliquot.selftest.nvidia.exporter import COMPUTE_USED, Scrape
from aliquot.selftest.nvidia.worker_process import Worker


class ProcessShares:
    def __init__(self, meter: GpuMeter, jobs: Collection[Worker], interval_s: float) -> None:
        self._meter = meter
        self._jobs = jobs
        self._interval_s = interval_s

    def next_after(self, number: int) -> Scrape:
        time.sleep(self._interval_s)
        processes = self._meter.read([], profiling=False).processes or ()
        ratios = {process.pid: process.busy_ratio for process in processes}
        figures = {}
        for job in self._jobs:
            ratio = ratios.get(job.listed_pid or 0)
            if ratio is not None:
                figures[job.job_id or ""] = {COMPUTE_USED: ratio}
        return Scrape(time.monotonic(), number + 1, figures, {})
