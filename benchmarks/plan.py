"""How much longer `aliquot plan` takes for ten times the pods and nodes."""

import argparse
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.helpers import ALIQUOT, gpu, pod

MOST_RATIO = 12
PODS_PER_NODE = 2
POOLS = 5


def alike(draw, node_count):
    return pod(gpu(mem=8000, cores=20))


def shapes(draw, node_count):
    limits = gpu(mem=draw.randrange(1000, 60_000), cores=draw.randrange(60))
    return pod(limits | {"cpu": f"{draw.randrange(100, 8000)}m"})


def pending(draw, node_count):
    """Twice as much is asked for as there is."""
    return pod(gpu(draw.choice([6, 8, 8]), mem=draw.randrange(45_000, 80_000)))


def mixed(draw, node_count):
    """Pods that fit nowhere come between the others."""
    return pod(gpu(mem=draw.choice([10_000, 90_000]) + draw.randrange(5000)))


def pools(draw, node_count):
    return pod(gpu(draw.choice([1, 2])), nodeSelector={"pool": f"pool{draw.randrange(POOLS)}"})


def pinned(draw, node_count):
    name = f"pool{draw.randrange(POOLS)}-{draw.randrange(node_count // POOLS)}"
    return pod(gpu(mem=8000), nodeSelector={"kubernetes.io/hostname": name})


CASES = {
    "Separate pods, all alike": alike,
    "No two pods alike": shapes,
    "The last half pending": pending,
    "Any half pending": mixed,
    "Each selects a pool": pools,
    "Each selects one node": pinned,
}


def write_inputs(folder, make_pod, pod_count):
    draw, node_count = random.Random(1), pod_count // PODS_PER_NODE
    manifests = [make_pod(draw, node_count) for _ in range(pod_count)]
    for number, manifest in enumerate(manifests):
        manifest["metadata"]["name"] = f"pod-{number}"
    # As JSON, since the time to parse YAML, which is linear, would hide some of what isn't.
    (folder / "pods.json").write_text("\n".join(map(json.dumps, manifests)))
    devices = [{"model": "A100", "memory": "80Gi", "count": 8}]
    entry = {"count": node_count // POOLS, "cpu": 64, "devices": devices}
    nodes = [entry | {"name": f"pool{n}", "labels": {"pool": f"pool{n}"}} for n in range(POOLS)]
    (folder / "nodes.json").write_text(json.dumps({"nodes": nodes}))


def cpu_s(make_pod, pod_count):
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder), make_pod, pod_count)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [ALIQUOT, "plan", "pods.json", "--nodes", "nodes.json", "--json"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.stderr or len(json.loads(result.stdout)["pods"]) != pod_count:
        sys.exit(f"The plan failed: {result.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.plan", description=__doc__, epilog="Example: python -m benchmarks.plan --rounds 1"
    )
    parser.add_argument("--pods", type=int, default=1000, help="in the smaller plan, which has half as many nodes")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.pods < PODS_PER_NODE * POOLS or options.rounds < 1:
        parser.error(f"it needs at least {PODS_PER_NODE * POOLS} pods and one round.")
    sizes = (options.pods, 10 * options.pods)
    print(f"{'CPU time, s':26}", *(f"{size:7,} pods" for size in sizes), " Ratio")
    missed = False
    for name, make_pod in CASES.items():
        rounds = [[cpu_s(make_pod, size) for size in sizes] for _ in range(options.rounds)]
        small, large = (statistics.median(times) for times in zip(*rounds, strict=True))
        is_met = large <= MOST_RATIO * small
        missed |= not is_met
        print(f"{name:26} {small:12.2f} {large:12.2f} {large / small:6.1f}{'' if is_met else '  MISSED'}", flush=True)
    print(f"The target is a ratio of at most {MOST_RATIO}.")
    return missed


if __name__ == "__main__":
    sys.exit(main())
