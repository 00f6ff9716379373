import argparse
import os
import shutil
import statistics
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks.faults.run import FULL, SHORT, Run
from benchmarks.faults.workload import has_kubelet
from tests.cluster.cluster import Cluster
from tests.cluster.dra import DraCluster
from tests.cluster.sandbox import WORK


def go(size, seed, with_dra):
    cluster, say = Cluster(stores_json=True), partial(print, flush=True)
    if not with_dra:
        return Run(cluster, size, seed).go(say)
    dra = DraCluster(cluster)
    dra.turn_on()
    with dra.mixed():
        return Run(cluster, size, seed, dra).go(say)


def print_dra(run):
    audit, killer, started_at = run.audit, run.killer, run.audit.dra_node.started_at
    deliveries = Counter(audit.jobs[name].delivery for name in started_at)
    print(f"{len(audit.on_dra_nodes)} were bound to DRA nodes, and {audit.claims.versions} versions of claims audited")
    print(f"{len(started_at)} ran on the real one: {', '.join(f'{n} by {way}' for way, n in deliveries.items())}")
    print(f"{sum(bool(audit.cuts[name]) for name in started_at)} of those had a vNPU or a MIG instance")
    print(f"Its agent was killed {killer.kills['agent']} times, and its kubelet {killer.kills['kubelet']} times")
    print(f"{len(killer.bound_while_down)} pods were bound to it while its agent was down")
    if waits := {name: at - audit.waits[name][1] for name, at in started_at.items()}:
        slowest = max(waits, key=waits.get)
        median_s = statistics.median(waits.values())
        print(f"From the bind to Running there: median {median_s:.1f} s, longest {waits[slowest]:.1f} s ({slowest})")


def print_resizes(run):
    audit, in_force = run.audit, run.audit.in_force
    programs = [name for name in audit.bound if audit.jobs[name].program]
    resized = [name for name in programs if len(audit.sizes[name].states) > 1]
    real = sum(has_kubelet(audit.jobs[name]) for name in resized)
    print(f"{len(programs)} pods had a program. {len(resized)} had a step, {real} of them on a real kubelet")
    print(f"Sizes: {', '.join(f'{count} {sort}' for sort, count in sorted(audit.resizes.items()))}")
    print(f"Limiters' limits changed {in_force.changes} times, and {in_force.changes_seen} of those were seen")
    refused = sum(not allocation.has_fitted for allocation in in_force.allocations)
    print(f"Programs tried {len(in_force.allocations)} sizes, and were refused {refused}")
    print(f"The stand-in agent was killed: {', '.join(f'{n} times {at}' for at, n in run.stand_in.kills().items())}")


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.faults",
        description="Churns pods on a real control plane while its parts fail, and audits the outcome.",
        epilog="Example: python -m tests.cluster.sandbox python -m benchmarks.faults --seed 2",
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--short", action="store_true", help="with --dra, the form that the tests run")
    parser.add_argument("--dra", action="store_true", help="with DRA on for about half of the nodes")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="where to keep the logs and the pods' history")
    options = parser.parse_args()
    if not os.environ.get("ALIQUOT_SANDBOX"):
        parser.error("it changes the machine unless it is sandboxed. Run make bench-cluster.")
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)

    print("SIMULATED devices, on a real control plane\n", flush=True)
    try:
        run = go(SHORT if options.short else FULL, options.seed, options.dra)
    finally:
        for log in WORK.glob("*.log") if options.logs else ():
            shutil.copy(log, options.logs)
    audit, quiet = run.audit, run.quiet
    print(f"\n{run.churn.created} pods and {quiet.fillers} fillers, of which {len(audit.bound)} were bound")
    print(
        f"{sum(name.startswith('worker') for name in audit.bound)} went to the device plugin's kubelet, and "
        f"{len(audit.evicted)} were evicted"
    )
    gangs = audit.gangs.values()
    print(
        f"{sum(gang.has_started for gang in gangs)} of {len(gangs)} gangs started, "
        f"{sum(len(gang.members & audit.bound.keys()) > gang.size for gang in gangs)} had a member replaced, and "
        f"{sum(not gang.members.isdisjoint(audit.evicted) for gang in gangs)} were evicted"
    )
    print(f"{len(audit.earmarked)} jobs earmarked devices, and {len(audit.drawn_on_budget)} victims drew on the budget")
    print(f"{len(audit.limits_met)} of {len(audit.tenancy.limits)} quotas and ceilings kept a pod from free devices")
    print(f"At rest, {quiet.claims} jobs evicted {quiet.victims} pods, of which {quiet.reclaimed} were reclaimed")
    print(f"{audit.versions} versions audited on {len(audit.devices)} devices")
    print_resizes(run)
    if run.dra:
        print_dra(run)
    print(f"Pods with no room at each quiet point: {quiet.left_pending}")
    print(f"Pods that the device plugin's kubelet failed during a restart: {len(run.refused_in_outage)}")
    for name, why in run.refused_in_outage.items():
        print(f"  {name}: {why}")
    print(f"Violations: {len(run.problems)}", *run.problems, sep="\n  ")
    return bool(run.problems)


sys.exit(main())
