"""How close a job's throughput is to its share of compute, as a percentage of the same job's when uncapped and alone.

python -m benchmarks.caps [--limiter PATH] [--seconds 6] [--only TEXT] [--samples MODEL] [--cann RELEASE].
On simulated GPUs it runs under both models of NVML's samples. With --cann it runs the same cases on soft slices of
simulated Ascend chips. Exits 1 if any case is further off than it may be.
"""

import argparse
import functools
import mmap
import sys
import time
from typing import NamedTuple

from aliquot.sim import Machine
from benchmarks.harness import Bench

TOLERANCE, RANKS_TOLERANCE = 3, 5
LONGEST_GATE_S = 1.5
CAPS = (10, 30, 50, 70)


class Job(NamedTuple):
    cores: int  # 0: no cap
    kernel_us: int
    mode: str = "stream"
    processes: int = 1
    policy: str = "hard"
    expected: float | None = None  # the cap, unless this is set
    is_limited: bool = True  # False for a program that was started outside Aliquot
    baseline_mode: str | None = None  # that of the job that it is compared with, if not its own

    def __str__(self):
        words = [f"{self.kernel_us} us"]
        if self.mode != "stream":
            words.append(self.mode)
        if self.processes > 1:
            words.append(f"{self.processes} processes")
        if self.policy != "hard":
            words.append(self.policy)
        if not self.is_limited:
            words.append("outsider")
        elif not self.cores:
            words.append("uncapped")
        return " ".join(words)


class Ranks(NamedTuple):
    """Processes with a GPU each, which repeat a kernel and a collective."""

    count: int
    cores: int
    mode: str = "stream"
    is_one_job: bool = False
    kernel_us: int = 3000
    neighbour: Job | None = None  # on the first rank's GPU

    def __str__(self):
        name = f"{self.count} ranks, {'one job' if self.is_one_job else 'pods'}, {self.kernel_us} us {self.mode}"
        return f"{name} beside {self.neighbour}" if self.neighbour else name


def beside_three(job, is_limited=True):
    rest = Job(0, job.kernel_us, expected=(100 - job.cores) / 3, is_limited=is_limited)
    return [job, rest, rest, rest]


JOB_CASES = [
    *([Job(0, kernel_us, expected=100)] for kernel_us in (20, 1000)),
    *([Job(cores, kernel_us)] for kernel_us in (20, 1000, 50_000) for cores in CAPS),
    *([Job(cores, 40_000, "uneven")] for cores in CAPS),
    *([Job(cores, 200, "graph")] for cores in CAPS),
    *([Job(cores, 1000, processes=3)] for cores in CAPS),
    # Uncapped, this job leaves the GPU idle between kernels. Its cap is a share of the GPU, not of its own throughput.
    *([Job(cores, 20, "sync", baseline_mode="stream")] for cores in CAPS),
    *([Job(30, kernel_us), Job(70, kernel_us)] for kernel_us in (20, 1000, 50_000)),
    [Job(30, 50_000), Job(70, 20)],
    [Job(30, 1000, "sync"), Job(50, 1000)],
    [Job(30, 200, "sync"), Job(70, 1000)],
    [Job(70, 1000, expected=50), Job(70, 1000, expected=50)],
    [Job(30, 1000), Job(0, 1000, expected=70)],
    *(beside_three(Job(cores, kernel_us)) for kernel_us in (1000, 10_000, 50_000) for cores in (20, 70)),
    beside_three(Job(70, 1000, "sync")),
    beside_three(Job(20, 1000), is_limited=False),
    [Job(30, 1000, policy="burst", expected=100)],
    [Job(30, 1000, policy="burst"), Job(70, 1000)],
    [Job(30, 1000, policy="burst"), Job(0, 1000, expected=70)],
]
RANK_CASES = [
    *(
        Ranks(count, cores, mode, is_one_job)
        for count in (2, 4)
        for is_one_job, mode in ((True, "stream"), (False, "stream"), (False, "graph"))
        for cores in (30, 50, 70)
    ),
    Ranks(2, 30, "sync"),
    Ranks(2, 30, kernel_us=200),
    Ranks(2, 30, kernel_us=40_000),
    Ranks(2, 30, "graph", kernel_us=40_000),
    Ranks(2, 30, neighbour=Job(70, 1000)),
    Ranks(2, 70, neighbour=Job(0, 1000, expected=30)),
]


class Measurer:
    def __init__(self, bench, limiter, seconds):
        self._bench, self._limiter, self._seconds = bench, limiter, seconds
        # A loop takes a nanosecond on the simulator, and whatever it takes on hardware.
        self._loops_per_us = bench.result(bench.start(bench.job(), "rate", 10**7, 1, 0, "stream")) * 10
        self._alone = functools.cache(self._rate_alone)
        self._ranks_alone = functools.cache(self._step_rate_alone)

    def shares_of_jobs(self, jobs):
        baselines = [self._baseline(job) for job in jobs]
        start = self._start_time()
        running = [self._start_job(job, self._limiter, self._seconds, start) for job in jobs]
        return [100 * self._total(job) / baseline for job, baseline in zip(running, baselines, strict=True)]

    def shares_of_ranks(self, ranks):
        """The ranks', and then their neighbour's."""
        baseline = self._ranks_alone(Ranks(ranks.count, 0, ranks.mode, kernel_us=ranks.kernel_us))
        neighbours_baseline = ranks.neighbour and self._baseline(ranks.neighbour)
        start = self._start_time()
        steps = round(baseline * self._seconds * ranks.cores / 100)
        processes = self._start_ranks(ranks, self._limiter, steps, start)
        neighbour = ranks.neighbour and self._start_job(ranks.neighbour, self._limiter, self._seconds, start)
        shares = [100 * self._total(processes) / ranks.count / baseline]
        if neighbour:
            shares.append(100 * self._total(neighbour) / neighbours_baseline)
        return shares

    def _baseline(self, job):
        return self._alone(Job(0, job.kernel_us, job.baseline_mode or job.mode, job.processes))

    def _rate_alone(self, job):
        return self._total(self._start_job(job, None, 2, self._start_time()))

    def _step_rate_alone(self, ranks):
        steps = 2_000_000 // ranks.kernel_us
        return self._total(self._start_ranks(ranks, None, steps, self._start_time())) / ranks.count

    def _start_time(self):
        """When every process should have its context."""
        is_quick = self._bench.is_simulated and self._limiter == "aliquot"
        return time.time() + (0.3 if is_quick else 2)

    def _total(self, processes):
        return sum(map(self._bench.result, processes))

    def _start_job(self, job, limiter, seconds, start):
        environment = self._bench.job(limiter if job.is_limited else None, job.cores, job.policy)
        loops = round(job.kernel_us * self._loops_per_us)
        return [self._bench.start(environment, "rate", loops, seconds, start, job.mode) for _ in range(job.processes)]

    def _start_ranks(self, ranks, limiter, steps, start):
        meeting_place = self._bench.folder / "arrivals"
        meeting_place.write_bytes(bytes(mmap.PAGESIZE))
        common = ("rank", round(ranks.kernel_us * self._loops_per_us), steps, start, ranks.mode, meeting_place)
        numbers = range(ranks.count)
        if ranks.is_one_job:
            job = self._bench.job(limiter, ranks.cores, gpus=numbers)
            return [self._bench.start(job, *common, rank, ranks.count, rank) for rank in numbers]
        pods = [self._bench.job(limiter, ranks.cores, gpus=[rank]) for rank in numbers]
        return [self._bench.start(pods[rank], *common, rank, ranks.count, 0) for rank in numbers]


def name_of(jobs):
    if len(jobs) == 4:
        return f"{jobs[0]} beside three {jobs[1]}"
    return " beside ".join(map(str, jobs))


def report(name, expected, shares, tolerance):
    """Returns whether the case is within its tolerance."""
    is_met = all(abs(share - wanted) <= tolerance for share, wanted in zip(shares, expected, strict=True))
    wanted = " / ".join(f"{share:.0f}" for share in expected)
    measured = " / ".join(f"{share:.1f}" for share in shares)
    print(f"{name:58}{wanted:20}{measured}{'' if is_met else '   MISSED'}", flush=True)
    return is_met


def report_ceiling(name, cap, share):
    """DCMI doesn't show an outsider's work, so a soft slice pays for waiting behind it, and has no promise."""
    is_met = share <= cap + TOLERANCE
    print(f"{name:58}{f'at most {cap}':20}{share:.1f}{'' if is_met else '   MISSED'}", flush=True)
    return is_met


def run_cases(bench, measurer, options):
    """Yields whether each is met."""
    print(f"{'CASE':58}{'EXPECTED':20}MEASURED")
    for jobs in JOB_CASES:
        if options.only not in name_of(jobs):
            continue
        expected = [job.expected or job.cores for job in jobs]
        shares = measurer.shares_of_jobs(jobs)
        if bench.is_ascend and not all(job.is_limited for job in jobs):
            yield report_ceiling(name_of(jobs), expected[0], shares[0])
        else:
            yield report(name_of(jobs), expected, shares, TOLERANCE)
    for ranks in RANK_CASES:
        if options.only not in str(ranks):
            continue
        if ranks.count > len(bench.gpus):
            print(f"{ranks!s:58}not run: it needs {ranks.count} GPUs")
            continue
        expected = [ranks.cores]
        if ranks.neighbour:
            expected.append(ranks.neighbour.expected or ranks.neighbour.cores)
        yield report(str(ranks), expected, measurer.shares_of_ranks(ranks), RANKS_TOLERANCE)
    if options.only in (name := "50 launches behind a blocked stream"):
        seconds = bench.result(bench.start(bench.job(options.limiter, 30), "gate"))
        is_met = seconds <= LONGEST_GATE_S
        print(f"{name:58}{'about 1 s':20}{seconds:.2f} s{'' if is_met else '   MISSED'}", flush=True)
        yield is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limiter", default="aliquot", help="another limiter library, by path")
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--only", default="", help="only the cases whose name has this in it")
    parser.add_argument("--samples", choices=("exact", "lottery"), help="only this model of the simulator's samples")
    parser.add_argument("--cann", choices=("9.1", "9.2"), help="run on Ascend, under this release of its runtime")
    options = parser.parse_args()
    bench = Bench(simulated_count=4, cann=options.cann)
    bench.check_in_force(options.limiter)
    measurer = Measurer(bench, options.limiter, options.seconds)

    outcomes = []
    if bench.is_simulated and not bench.is_ascend:
        for model in [options.samples] if options.samples else ["exact", "lottery"]:
            Machine.current().set_samples(model)
            print(f"With {model} samples")
            outcomes += run_cases(bench, measurer, options)
            print()
    else:
        outcomes += run_cases(bench, measurer, options)
    allowed = f"{TOLERANCE} points are allowed, and {RANKS_TOLERANCE} for ranks"
    print(f"{outcomes.count(False)} of {len(outcomes)} cases missed. {allowed}.")
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
