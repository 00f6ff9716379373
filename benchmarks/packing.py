"""How tightly least-waste packs: on Alibaba's trace beside the published figures, and on generated mixes.

python -m benchmarks.packing [--seeds 10] [--only PART]. The trace is in $ALIQUOT_TEST_DATA/trace.
Exits 1 if a target is missed.
"""

import argparse
import functools
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean, median, pstdev

from aliquot.model.trace import parse_nodes, parse_pods
from aliquot.placement.policy import POLICIES
from aliquot.placement.replay import at_load, replay
from benchmarks.mixes import LOAD, MIXES

# Best fit and FGD, from Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
PUBLISHED = {
    "default": (93.08, 95.39),
    "gpushare60": (89.36, 91.40),
    "cpu200": (92.40, 95.04),
    "gpuspec20": (93.30, 94.84),
    "multigpu30": (94.72, 96.46),
}
LEAST_GAIN, LEAST_MEAN_GAIN, BEST_FIT_TOLERANCE, MOST_SECONDS = 0.5, 1.0, 0.3, 10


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
    """As on a cluster, where an extender is not asked about pods with no GPU. These have no target."""
    row("CPU PODS BY KUBE-SCHEDULER", "least-waste", "hami")
    for workload in PUBLISHED:
        row(workload, *(fmean(allocated(workload, policy, seeds, True)) for policy in ("least-waste", "hami")))
    return True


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
    parts = {part.__name__.replace("_", "-"): part for part in (mixes, least_waste, best_fit, live, speed)}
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
