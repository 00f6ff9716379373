"""How close a job's throughput is to a new cap, from 2 s after it was resized.

python -m benchmarks.cap_changes [--seconds 4] [--only TEXT] [--samples MODEL] [--cann RELEASE]. On simulated GPUs it
runs under both models of NVML's samples. Exits 1 if any case is more than 3 points off.
"""

import argparse
import functools
import sys
import time
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.drivers.limiter import make_resizable, set_limits
from aliquot.model.grant import decode_slices
from aliquot.sim import Machine
from aliquot.support.native import COUNTERS_FILE, COUNTERS_LOCKS_FILE, GRANT_FILE
from benchmarks.caps import TOLERANCE, report
from benchmarks.harness import Bench

BEFORE_S = 2  # under the old cap
SETTLING_S = 2


class Change(NamedTuple):
    old: int  # 0: no cap
    new: int
    kernel_us: int = 1000
    processes: int = 1
    is_idle: bool = False  # It launches nothing until it is measured.
    neighbour: int | None = None  # the cap of a busy job on the same GPU

    def __str__(self):
        words = [f"{self.old or 'none'} to {self.new or 'none'}", f"{self.kernel_us} us"]
        if self.processes > 1:
            words.append(f"{self.processes} processes")
        if self.is_idle:
            words.append("idle meanwhile")
        if self.neighbour is not None:
            words.append(f"beside {self.neighbour or 'no cap'}")
        return ", ".join(words)

    @property
    def expected(self):
        """The job's share, and then its neighbour's."""
        if self.neighbour is None:
            return [self.new or 100]
        return [self.new or 100 - self.neighbour, self.neighbour or 100 - self.new]


CASES = [
    *(Change(old, new) for old, new in ((0, 30), (100, 30), (30, 0), (30, 100), (10, 70), (70, 10))),
    *(Change(old, new, kernel_us) for kernel_us in (20, 50_000) for old, new in ((0, 30), (10, 70), (70, 10))),
    Change(70, 20, processes=3),
    Change(0, 50, processes=3),
    Change(0, 30, is_idle=True),
    Change(20, 70, neighbour=0),
    Change(70, 20, neighbour=0),
    Change(0, 70, neighbour=0),
    Change(30, 0, neighbour=30),
    Change(70, 30, neighbour=70),
]


class Measurer:
    def __init__(self, bench, seconds):
        self._bench, self._seconds = bench, seconds
        self._loops_per_us = bench.result(bench.start(bench.job(), "rate", 10**7, 1, 0, "stream")) * 10
        self._alone = functools.cache(self._rate_alone)

    def shares(self, change):
        baseline = self._alone(change.kernel_us, change.processes)
        change_at = time.time() + BEFORE_S + (0 if self._bench.is_simulated else 2)
        start = change_at + SETTLING_S
        job = self._bench.job("aliquot", change.old)
        folder = Path(job["LD_PRELOAD"]).parent
        make_resizable(folder / COUNTERS_FILE)
        running = [self._start(job, "rate" if change.is_idle else "later", change.kernel_us, change.processes, start)]
        if change.neighbour is not None:
            neighbour = self._bench.job("aliquot", change.neighbour)
            running.append(self._start(neighbour, "later", change.kernel_us, change.processes, start))

        time.sleep(max(0, change_at - time.time()))
        old = decode_slices((folder / GRANT_FILE).read_text())
        new = [replace(piece, cores=change.new) for piece in old]
        set_limits(folder / COUNTERS_FILE, folder / COUNTERS_LOCKS_FILE, old, new)
        return [100 * sum(map(self._bench.result, processes)) / baseline for processes in running]

    def _rate_alone(self, kernel_us, processes):
        start = time.time() + (0.3 if self._bench.is_simulated else 2)
        return sum(map(self._bench.result, self._start(self._bench.job(), "rate", kernel_us, processes, start)))

    def _start(self, job, what, kernel_us, processes, start):
        loops = round(kernel_us * self._loops_per_us)
        return [self._bench.start(job, what, loops, self._seconds, start, "stream") for _ in range(processes)]


def run_cases(measurer, only):
    """Yields whether each is met."""
    print(f"{'CASE':58}{'EXPECTED':20}MEASURED")
    for change in CASES:
        if only in str(change):
            yield report(str(change), change.expected, measurer.shares(change), TOLERANCE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--only", default="", help="only the cases whose name has this in it")
    parser.add_argument("--samples", choices=("exact", "lottery"), help="only this model of the simulator's samples")
    parser.add_argument("--cann", choices=("9.1", "9.2"), help="run on Ascend, under this release of its runtime")
    options = parser.parse_args()
    bench = Bench(cann=options.cann)
    bench.check_in_force("aliquot")
    measurer = Measurer(bench, options.seconds)

    outcomes = []
    if bench.is_simulated and not bench.is_ascend:
        for model in [options.samples] if options.samples else ["exact", "lottery"]:
            Machine.current().set_samples(model)
            print(f"With {model} samples")
            outcomes += run_cases(measurer, options.only)
            print()
    else:
        outcomes += run_cases(measurer, options.only)
    print(f"{outcomes.count(False)} of {len(outcomes)} cases missed. {TOLERANCE} points are allowed.")
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
