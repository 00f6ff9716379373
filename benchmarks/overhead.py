"""What the limiter and `aliquot run` cost, beside no limiter and beside a peer, in interleaved rounds.

python -m benchmarks.overhead [--peer PATH]. Exits 1 if a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from aliquot.sim import Machine
from benchmarks.harness import Bench
from tests.limiter.counting import counting_driver

CAP = 70
BRIEF_KERNEL_US = 20
ROUNDS = 31  # A shared core is a quarter slower for seconds on end, and each column must catch it at its fastest.


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def interleaved(measures, rounds, summary):
    results = [[measure() for measure in measures.values()] for _ in range(rounds)]
    return dict(zip(measures, map(summary, zip(*results, strict=True)), strict=True))


def added_driver_calls(bench, limiter, counting):
    """For each launch of a stream of brief kernels under a cap, and the share of the GPU that the stream then gets."""
    per_second = bench.result(bench.start(bench.job(), "rate", 10**7, 1, 0, "stream"))
    loops = round(BRIEF_KERNEL_US * per_second * 10)
    calls_file = bench.folder / "calls"

    def launches_and_calls(job, launches):
        job |= counting | {"DRIVER_CALLS_FILE": str(calls_file)}
        took_s = bench.result(bench.start(job, "repeat", loops, launches))
        return took_s, int(calls_file.read_text())

    launches = 100_000
    _, for_starting = launches_and_calls(bench.job(limiter, CAP), 1)
    took_s, calls = launches_and_calls(bench.job(limiter, CAP), 1 + launches)
    return (calls - for_starting) / launches - 1, 100 * launches * BRIEF_KERNEL_US / 1e6 / took_s


def print_rows(title, names, rows):
    print(f"{title:32}" + "".join(f"{name:>12}" for name in names))
    for label, row in rows.items():
        print(f"{label:32}" + "".join(f"{value:12.2f}" for value in row.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="another limiter library, by path")
    options = parser.parse_args()
    bench = Bench()
    limiters = {"none": None, "aliquot": "aliquot"} | ({"peer": options.peer} if options.peer else {})
    for limiter in filter(None, limiters.values()):
        bench.check_in_force(limiter)

    def load(limiter, what, cores=0):
        return lambda: bench.result(bench.start(bench.job(limiter, cores), what))

    def start_up(limiter):
        job = bench.job(limiter)
        return 1000 * seconds(lambda: bench.result(bench.start(job, "start")))

    rows = {
        "launch, ns": interleaved({name: load(limiter, "launch") for name, limiter in limiters.items()}, ROUNDS, min),
        "allocate and free, ns": interleaved(
            {name: load(limiter, "alloc") for name, limiter in limiters.items()}, ROUNDS, min
        ),
        "start-up, ms": interleaved(
            {name: lambda x=limiter: start_up(x) for name, limiter in limiters.items()}, 21, statistics.median
        ),
    }
    print_rows("With no compute cap", limiters, rows)

    # A simulated driver finds its machine beside the link by which it was loaded.
    driver = Machine.current().libraries / "libcuda.so.1" if bench.is_simulated else bench.driver
    counting = counting_driver(bench.folder, driver, os.environ)
    streams = {name: added_driver_calls(bench, limiter, counting) for name, limiter in limiters.items()}
    capped_rows = {
        "launch, ns": interleaved(
            {name: load(limiter, "launch", CAP) for name, limiter in limiters.items()}, ROUNDS, min
        ),
        f"{BRIEF_KERNEL_US} us kernels: calls added": {name: calls for name, (calls, _) in streams.items()},
        f"{BRIEF_KERNEL_US} us kernels: % of the GPU": {name: percent for name, (_, percent) in streams.items()},
    }
    print()
    print_rows(f"With a cap of {CAP}", limiters, capped_rows)
    added_calls = streams["aliquot"][0]
    print(f"\nUnder a cap, a launch gains {added_calls:.2f} driver calls (fewer than 1).")

    empty_ns = min(load(None, "empty")() for _ in range(5))
    added_ns = rows["launch, ns"]["aliquot"] - rows["launch, ns"]["none"]
    empty_calls = f"{added_ns / empty_ns:.1f} empty calls of {empty_ns:.1f} ns"
    print(f"With none it gains {added_ns:.1f} ns: {empty_calls} (at most 5).")

    script = Path(sys.executable).with_name("aliquot")
    run = [script, "run"] if script.exists() else [sys.executable, "-m", "aliquot", "run"]
    commands = {
        "python": [sys.executable, "-c", "pass"],
        "whole": [*run, "--", "true"],
        "slice": [*run, "--cores", "30", "--", "true"],
    }
    times = interleaved(
        {name: lambda c=command: seconds(lambda: subprocess.run(c, check=True)) for name, command in commands.items()},
        31,
        statistics.median,
    )
    ratios = {name: times[name] / times["python"] for name in ("whole", "slice")}
    print(
        f"aliquot run -- true: {1000 * times['whole']:.0f} ms, {ratios['whole']:.1f} times python -c pass (at most 15)."
    )
    print(f"With --cores 30 it takes {ratios['slice']:.1f} times.")
    slower = any(row["aliquot"] > row.get("peer", row["aliquot"]) for row in rows.values())
    sys.exit(added_ns > 5 * empty_ns or max(ratios.values()) > 15 or slower or added_calls >= 1)


if __name__ == "__main__":
    main()
