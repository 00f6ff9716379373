"""The exporter's compute figures, in a container where the exporter can't serve them.

There the driver names processes by the host's ids, so an exporter can't tell whose they are. The selftest can,
since it started each job. So it takes the figures from the same reader, one step before they are served.
"""

import time
from collections.abc import Collection

from aliquot.selftest.slices.exporter import COMPUTE_USED, Scrape
from aliquot.selftest.slices.harness import Harness
from aliquot.selftest.slices.worker_process import Worker


class ProcessShares:
    def __init__(self, harness: Harness, jobs: Collection[Worker], interval_s: float) -> None:
        self._harness = harness
        self._jobs = jobs
        self._interval_s = interval_s

    def next_after(self, number: int) -> Scrape:
        time.sleep(self._interval_s)
        ratios = self._harness.busy_ratios(self._jobs)
        figures = {job.job_id or "": {COMPUTE_USED: ratio} for job, ratio in ratios.items() if ratio is not None}
        return Scrape(time.monotonic(), number + 1, figures, {})
