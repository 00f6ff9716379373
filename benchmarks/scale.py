"""What each kind of decision costs at 500 and at 5,000 nodes, and the scheduler's memory with 100,000 pods."""

import argparse
import asyncio
import gc
import statistics
import sys
from collections import defaultdict

from benchmarks.decisions import KINDS, SOFT, Cluster, Stopwatch
from benchmarks.listing import run_scheduler

SIZES = (500, 5000)
MOST_RATIO, MOST_MIB = 4, 500


def one_round(cluster, kinds, timings):
    cluster.refit()
    for name, (decide, count) in kinds.items():
        for _ in range(count):
            cluster.churn()
            watch = Stopwatch()
            if decide(cluster, watch):
                timings[name].append(watch.ms)


def mean_ms(timings, part):
    return statistics.mean(each[part] for each in timings)


def decisions(clusters, kinds, rounds):
    first, later = ([defaultdict(list) for _ in clusters] for _ in range(2))
    for cluster in clusters:
        cluster.start()
    gc.freeze()  # A collection would otherwise walk both clusters, and be charged to a decision of one.
    for timings in [first] + [later] * rounds:
        for cluster, own in zip(clusters, timings, strict=True):
            one_round(cluster, kinds, own)

    sizes = " ".join(f"{size:7,}" for size in SIZES)
    print(f"{'Mean CPU time, ms':34} {'Decision':>15} {'':6} {'Reply':>15} {'The first':>10}")
    print(f"{'Nodes':34} {sizes} {'Ratio':>6} {sizes} {SIZES[-1]:10,}")
    missed = False
    for name in kinds:
        if not all(own[name] for own in later):
            print(f"{name:34} never happened  MISSED")
            missed = True
            continue
        small, large = (mean_ms(own[name], "decision") for own in later)
        replies = " ".join(f"{mean_ms(own[name], 'reply'):7.2f}" for own in later)
        slowest_first = max((each["decision"] for each in first[-1][name]), default=0)
        is_met = large <= MOST_RATIO * small
        missed |= not is_met
        verdict = "" if is_met else "  MISSED"
        print(f"{name:34} {small:7.2f} {large:7.2f} {large / small:6.1f} {replies} {slowest_first:10.0f}{verdict}")
    print(f"The target is a ratio of at most {MOST_RATIO}. Writing a reply that names each node is not counted,")
    print("nor is the first round, which builds indexes. The last column has its slowest decision.\n")
    return not missed


def memory(cluster):
    pods = [cluster.usual() for _ in range(1500)]
    for _ in range(20):
        pods += [cluster.too_large(), cluster.usual(**SOFT)]
    ready_s, cpu_s, peak_mib = asyncio.run(run_scheduler(cluster.nodes, cluster.pods, map(cluster.call, pods)))
    size = statistics.mean(map(len, cluster.pods))
    print(
        f"{len(cluster.nodes):,} nodes, and {len(cluster.pods):,} pods of {size:,.0f} bytes, from a stand-in API server"
    )
    print(f"Ready after {ready_s:.1f} s, of which {cpu_s:.1f} s on the CPU")
    print(f"Peak resident memory: {peak_mib:.0f} MiB. The target is at most {MOST_MIB}.")
    return peak_mib <= MOST_MIB


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.scale", description=__doc__, epilog="Example: python -m benchmarks.scale --rounds 5"
    )
    parser.add_argument("--rounds", type=int, default=20, help="of every kind of decision at each size")
    parser.add_argument("--only", default="", metavar="TEXT", help="just the decisions that have this in their name")
    options = parser.parse_args()
    kinds = {name: kind for name, kind in KINDS.items() if options.only in name}
    if not kinds or options.rounds < 1:
        parser.error(f"it needs at least one round, and one of: {'; '.join(KINDS)}.")
    print("SIMULATED nodes, of eight devices each\n", flush=True)
    clusters = [Cluster(size) for size in SIZES]
    is_met = decisions(clusters, kinds, options.rounds)
    if not options.only:
        is_met &= memory(clusters[-1])
    return not is_met


if __name__ == "__main__":
    sys.exit(main())
