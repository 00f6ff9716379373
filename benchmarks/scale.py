"""What a decision costs at 500 and at 5,000 nodes, and the scheduler's memory with 100,000 pods."""

import argparse
import asyncio
import statistics
import sys
import time
from collections import defaultdict

import msgspec

from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.kube.scheduler.cycle import SchedulingCycle
from aliquot.kube.scheduler.extender import ExtenderArgs, filter_reply
from aliquot.kube.server.bodies import decode_body
from aliquot.placement.policy import policy_named
from aliquot.podspec.pod import Pod
from benchmarks.listing import run_scheduler
from benchmarks.made_up import ENCODE, READER, MadeUp, bound, workload
from tests.helpers import gpu

SIZES = (500, 5000)
PODS_PER_NODE = 20
MOST_RATIO, MOST_MIB = 4, 500
PLACED, REFUSED, SOFT = "Placed", "Refused", "With a soft preference"
SPREAD = {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "ScheduleAnyway"}


class Cluster:
    def __init__(self, size):
        self.made_up = made_up = MadeUp()
        self.nodes, self.pods, self.names = [], [], []
        for _ in range(size):
            manifest, state = made_up.node()
            self.nodes.append(ENCODE(manifest))
            self.names.append(state.node.name)
            pods = made_up.fill(state, made_up.draw.randint(1, PODS_PER_NODE - 2), PODS_PER_NODE)
            self.pods += [ENCODE(made_up.stored(pod)) for pod in pods]
        sizes = (gpu(count, mem=90_000) for count in (1, 1, 2, 8))
        self.too_large = [workload(made_up.draw, "large", limits) for limits in sizes]

    def start(self):
        self.cache = SchedulerCache(READER, policy_named(None))
        self.cycle = SchedulingCycle(self.cache)
        for node in self.nodes:
            self.cache.node_changed(msgspec.json.decode(node, type=NodeObject))
        for pod in self.pods:
            self.cache.pod_changed(msgspec.json.decode(pod, type=Pod))
        self.cycle.resume(0)
        self.refit()
        self.running = defaultdict(list)  # by whether they have devices
        for uid, holding in self.cache.fleet.allocations.items():
            self.running[bool(holding.grants)].append(uid)

    def refit(self):
        if work := self.cache.placer.refit():
            self.cache.placer.adopt(work())

    def request(self, case):
        """A pod and its filter call. kube-scheduler starts its list of nodes at another place each time."""
        draw = self.made_up.draw
        pod = self.made_up.stored(self.made_up.pod(draw.choice(self.too_large) if case == REFUSED else None))
        if case == SOFT:
            pod["spec"]["topologySpreadConstraints"] = [SPREAD]
        start = draw.randrange(len(self.names))
        return pod, ENCODE({"Pod": pod, "Nodes": None, "NodeNames": self.names[start:] + self.names[:start]})

    def decide(self, case):
        """Returns how it went and its CPU time. Meanwhile one pod of each kind ends, and one with no device starts."""
        made_up, cache, cycle = self.made_up, self.cache, self.cycle
        for uids in self.running.values():
            cache.remove_pod(uids.pop(made_up.draw.randrange(len(uids))))
        other = made_up.pod(made_up.draw.choice(made_up.without))
        self.run(made_up.stored(bound(other, made_up.draw.choice(self.names), ())), has_devices=False)

        pod, body = self.request(case)
        began = time.process_time()
        asked = decode_body(body, ExtenderArgs)
        result = cycle.filter(asked.pod, asked.node_names, 0)
        filter_reply(result)
        cost_s = time.process_time() - began
        if not result.nodes:
            cache.remove_pod(asked.pod.metadata.uid)
            return REFUSED, cost_s
        holding = cycle.begin_bind(asked.pod, made_up.draw.choice(result.nodes), 0)
        self.run(bound(pod, holding.node, holding.grants), has_devices=True)
        return case, cost_s

    def run(self, pod, has_devices):
        self.cache.pod_changed(msgspec.json.decode(ENCODE(pod), type=Pod))
        self.running[has_devices].append(pod["metadata"]["uid"])


def decisions(clusters, rounds):
    costs = [defaultdict(list) for _ in clusters]
    for cluster in clusters:
        cluster.start()
    for _ in range(rounds):
        for cluster, own in zip(clusters, costs, strict=True):
            cluster.refit()
            for case in [PLACED] * 100 + [REFUSED, SOFT] * 3:
                outcome, cost_s = cluster.decide(case)
                own[outcome].append(1000 * cost_s)
    print(f"{'CPU time of a decision, ms':26}", *(f"{size:5} nodes: mean,  99%" for size in SIZES), " Ratio")
    ratios = {}
    for case in (PLACED, REFUSED, SOFT):
        small, large = (own[case] for own in costs)
        ratios[case] = statistics.mean(large) / statistics.mean(small)
        figures = (
            f"{statistics.mean(each):17.2f} {sorted(each)[len(each) * 99 // 100]:5.1f}" for each in (small, large)
        )
        print(f"{case:26}", *figures, f"{ratios[case]:6.1f}")
    print(f"The target is a ratio of at most {MOST_RATIO} for a placed pod. The other replies name most nodes.\n")
    return ratios[PLACED] <= MOST_RATIO


def memory(cluster):
    filters = (cluster.request(case)[1] for case in [PLACED] * 1500 + [REFUSED, SOFT] * 20)
    ready_s, cpu_s, peak_mib = asyncio.run(run_scheduler(cluster.nodes, cluster.pods, filters))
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
    parser.add_argument("--rounds", type=int, default=20, help="of a hundred decisions at each size")
    options = parser.parse_args()
    print("SIMULATED nodes, of eight devices each\n", flush=True)
    clusters = [Cluster(size) for size in SIZES]
    return not all([decisions(clusters, options.rounds), memory(clusters[-1])])


if __name__ == "__main__":
    sys.exit(main())
