"""How true the exporter's per-slice compute figures are, sampled every second, beside each job's real throughput.

python -m benchmarks.figures [--seconds 30]. On the simulator it runs under both models of NVML's samples.
Exits 1 if a slice's mean is further off than it may be.
"""

import argparse
import statistics
import subprocess
import sys
import time

from aliquot.sim import Machine
from benchmarks.harness import Bench
from tests.exporter import Scraper, free_port

ALIQUOT = [sys.executable, "-m", "aliquot"]
CASES = [(30, 70), (20, 0, 0, 0), (0, 0, 0, 0)]  # caps, and 0 for none
SETTLING_S = 4
TOLERANCE = 3
UNMETERED_TOLERANCE = 10  # With no cap on the GPU, a lottery is all there is. This is three deviations of 30 s of it.


def measure(bench, exporter, caps, loops, seconds):
    """Each job's real share, and its figures, in percent."""
    environment = bench.job()
    start = time.time() + 2
    jobs = []
    for cores in caps:
        sizes = ["--memory", "2Gi", *(["--cores", str(cores)] if cores else [])]
        work = [bench.program, "rate", loops, SETTLING_S + seconds + 2, start, "stream"]
        command = [*ALIQUOT, "run", *sizes, "--", "sh", "-c", 'echo $ALIQUOT_JOB_ID; exec "$@"', "sh", *map(str, work)]
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        jobs.append((process, process.stdout.readline().strip(), []))
    time.sleep(start + SETTLING_S - time.time())
    for _ in range(seconds):
        metrics = exporter.scrape()
        for _, job_id, figures in jobs:
            figures.append(100 * metrics.value("aliquot_slice_compute_used_ratio", job_id=job_id))
        time.sleep(1)
    return [(float(process.stdout.read()) / 10, figures) for process, _, figures in jobs]


def report(caps, measured):
    """Returns whether every slice is within its tolerance."""
    worst_mean = max(abs(statistics.fmean(figures) - true) for true, figures in measured)
    typical = statistics.fmean(abs(figure - true) for true, figures in measured for figure in figures)
    is_met = worst_mean <= (TOLERANCE if any(caps) else UNMETERED_TOLERANCE)
    name = " / ".join(str(cores or "none") for cores in caps)
    print(f"{name:28}{worst_mean:<26.1f}{typical:.1f}{'' if is_met else '   MISSED'}", flush=True)
    return is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30)
    options = parser.parse_args()
    bench = Bench()
    loops_per_ms = round(bench.result(bench.start(bench.job(), "rate", 10**7, 1, 0, "stream")) * 10_000)
    port = free_port()
    server = subprocess.Popen([*ALIQUOT, "exporter", "--slices-only", "-a", f"127.0.0.1:{port}", "-c", "1000"])
    outcomes = []
    try:
        # The lottery comes first, since an exporter that has once seen true shares goes on expecting them.
        for model in ("lottery", "exact") if bench.is_simulated else ("the driver's",):
            if bench.is_simulated:
                Machine.current().set_samples(model)
            print(f"With {model} samples\n{'CAPS':28}{'WORST ERROR OF A MEAN':26}MEAN ERROR OF A SAMPLE")
            for caps in CASES:
                outcomes.append(report(caps, measure(bench, Scraper(port), caps, loops_per_ms, options.seconds)))
    finally:
        server.terminate()
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
