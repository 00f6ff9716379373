"""How tightly least-waste packs: on Alibaba's trace beside the published figures, and on generated mixes.

python -m benchmarks.packing [--seeds 10] [--only PART]. The trace is in $ALIQUOT_TEST_DATA/trace.
Exits 1 if a target is missed.
"""

import argparse
import functools
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean, median, pstdev

from aliquot.model.trace import parse_nodes, parse_pods, parse_timed_pods
from aliquot.placement.policy import POLICIES
from aliquot.placement.replay import at_load, replay
from aliquot.placement.timed_replay import timed_replay
from aliquot.placement.timed_summary import Size, waits_by_size
from benchmarks.mixes import LOAD, MIXES

# Best fit and FGD, from Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
PUBLISHED = {
    "default": (93.08, 95.39),
    "gpushare60": (89.36, 91.40),
    "cpu200": (92.40, 95.04),
    "gpuspec20": (93.30, 94.84),
    "multigpu30": (94.72, 96.46),
}
TIMED = ("default", "gpushare60", "cpu200", "gpuspec20")  # The other has no times.
LEAST_GAIN, LEAST_MEAN_GAIN, BEST_FIT_TOLERANCE, MOST_SECONDS = 0.7, 1.0, 0.3, 10


def files(workload):
    folder = Path(os.environ.get("ALIQUOT_TEST_DATA", ""), "trace")
    paths = folder / f"openb_pod_list_{workload}.csv", folder / "openb_node_list_gpu_node.csv"
    for path in paths:
        if not path.is_file():
            sys.exit(f"{path} is missing. Set ALIQUOT_TEST_DATA (see docs/testing.md).")
    return paths


@functools.cache
def trace(workload):
    pods, nodes = files(workload)
    return parse_pods(pods.read_bytes()), parse_nodes(nodes.read_bytes())


def allocated(workload, policy, seeds, kube_cpu_pods=False):
    pods, nodes = trace(workload)
    offers = (at_load(pods, nodes, LOAD, seed) for seed in seeds)
    return [replay(each, nodes, POLICIES[policy], kube_cpu_pods).shares.allocated for each in offers]


def row(label, *cells):
    print(f"{label:28}" + "".join(f"{c:>16}" if isinstance(c, str) else f"{c:16.2f}" for c in cells), flush=True)


def beside(policy, column, seeds):
    """For each workload, how far it is above a published figure."""
    row("WORKLOAD", policy, "DEVIATION", ("THEIR BEST FIT", "FGD")[column], "DIFFERENCE")
    for workload, published in PUBLISHED.items():
        runs = allocated(workload, policy, seeds)
        gain = fmean(runs) - published[column]
        row(workload, fmean(runs), pstdev(runs), published[column], gain)
        yield gain


def least_waste(seeds):
    gains = list(beside("least-waste", 1, seeds))
    print(
        f"The mean gain is {fmean(gains):.2f}. The targets are {LEAST_GAIN} on each and {LEAST_MEAN_GAIN} on average."
    )
    return min(gains) >= LEAST_GAIN and fmean(gains) >= LEAST_MEAN_GAIN


def best_fit(seeds):
    worst = max(map(abs, beside("best-fit", 0, seeds)))
    print(f"The furthest is {worst:.2f} off, and {BEST_FIT_TOLERANCE} is allowed.")
    return worst <= BEST_FIT_TOLERANCE


def live(seeds):
    """As on a cluster that leaves pods with no GPU to kube-scheduler. These have no target."""
    row("CPU PODS BY KUBE-SCHEDULER", "least-waste", "hami")
    for workload in PUBLISHED:
        row(workload, *(fmean(allocated(workload, policy, seeds, True)) for policy in ("least-waste", "hami")))
    return True


def cpu_heavy(seeds):
    """cpu200, with random repeats of its pods that ask for no GPU, until those are more than its 20%."""
    pods, nodes = trace("cpu200")
    cpu_pods = [pod for pod in pods if not pod.gpus]
    gpu_pod_count = len(pods) - len(cpu_pods)
    row("PODS WITH NO GPU", "least-waste", "best-fit", "DIFFERENCE")
    gains = []
    for percent in (23, 27, 30):
        missing = gpu_pod_count * percent // (100 - percent) - len(cpu_pods)
        heavier = pods + random.Random(0).choices(cpu_pods, k=missing)
        offers = [at_load(heavier, nodes, LOAD, seed) for seed in seeds[:3]]
        ours, theirs = (
            fmean(replay(each, nodes, POLICIES[policy]).shares.allocated for each in offers)
            for policy in ("least-waste", "best-fit")
        )
        gains.append(ours - theirs)
        row(f"{percent}%", ours, theirs, gains[-1])
    return min(gains) > 0


def small_fleets(nodes):
    """The trace never asks for more than 66 GPUs at once, so its pods queue only on a few of its nodes."""
    fleets = {f"every {step}th": nodes[::step] for step in (75, 90, 110, 130, 160)}
    widest = [node for node in nodes if node.gpus == 8]
    return fleets | {f"first {count} of 8 GPUs": widest[:count] for count in (4, 6, 8)}


def timed(_):
    """The mean wait of 8-GPU pods, in hours. One long-lived pod can decide a run, so there are several fleets."""
    policies = ("least-waste", "binpack", "hami")
    met = True
    for workload in TIMED:
        pods = parse_timed_pods(files(workload)[0].read_bytes())
        row(workload, *policies)
        rows = []
        for name, nodes in small_fleets(trace(workload)[1]).items():
            runs = [timed_replay(pods, nodes, POLICIES[policy]).runs for policy in policies]
            waits_s = [waits_by_size(pods, each)[Size(8, shared=False)].mean_s for each in runs]
            rows.append([wait_s / 3600 for wait_s in waits_s])
            row(f"  {name}", *rows[-1])
        ours, *others = map(fmean, zip(*rows, strict=True))
        row("  mean", ours, *others)
        no_longer = [each for each in rows if each[0] == min(each)]
        print(f"  No longer than both on {len(no_longer)} of {len(rows)} fleets.")
        met &= ours <= min(others)
    return met


def mixes(seeds):
    row("GENERATED MIX", "least-waste", "binpack", "DIFFERENCE", "WORST SEED")
    gains = []
    for name, mix in MIXES.items():
        ours, theirs = ([mix(POLICIES[policy], seed) for seed in seeds] for policy in ("least-waste", "binpack"))
        gains.append(fmean(ours) - fmean(theirs))
        row(name, fmean(ours), fmean(theirs), gains[-1], min(a - b for a, b in zip(ours, theirs, strict=True)))
    return min(gains) > -1e-9


def speed(seeds):
    def seconds(seed):
        pods, nodes = files("default")
        arguments = "replay", pods, "--nodes", nodes, "--load", str(LOAD), "--seed", str(seed)
        began = time.monotonic()
        subprocess.run([sys.executable, "-m", "aliquot", *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - began

    taken = median(map(seconds, seeds[:3]))
    print(f"One replay of default takes {taken:.1f} s from start-up to exit, and {MOST_SECONDS} are allowed.")
    return taken <= MOST_SECONDS


def main():
    parts = {
        part.__name__.replace("_", "-"): part for part in (mixes, least_waste, best_fit, live, cpu_heavy, timed, speed)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, choices=range(1, 101), metavar="N", help="seeds 0 to N-1")
    parser.add_argument("--only", action="append", choices=parts, help="may be repeated")
    options = parser.parse_args()
    missed = []
    for name in options.only or parts:
        if not parts[name](range(options.seeds)):
            missed.append(name)
        print(flush=True)
    sys.exit(f"Missed: {', '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
