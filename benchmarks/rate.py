"""Pods bound a second behind a real kube-scheduler, against an extender that does nothing."""

import argparse
import asyncio
import os
import statistics
import sys
import time
import urllib.request

from aliquot.kube.client.api import connect
from benchmarks.listing import cpu_s
from benchmarks.made_up import MadeUp
from tests.cluster import control_plane
from tests.cluster.control_plane import CERT, KEY
from tests.cluster.daemon import RUNNING, Daemon
from tests.cluster.sandbox import WORK
from tests.helpers import ALIQUOT, aliquot, eventually

TARGET = 0.8
KUBECONFIG = WORK / "admin.kubeconfig"
QUEUED = "/api/v1/namespaces/queued/pods"
EXTENDERS = {
    "nothing": (sys.executable, "-m", "benchmarks.idle_extender", KUBECONFIG),
    "aliquot": (
        *(ALIQUOT, "scheduler", "--tls-cert", CERT, "--tls-key", KEY),
        *("--webhook-address", "127.0.0.1:8443", "--kubeconfig", KUBECONFIG),
    ),
}


async def create(api, path, objects):
    remaining = iter(objects)

    async def work():
        for each in remaining:
            await api.post(path, each, 60)

    await asyncio.gather(*(work() for _ in range(16)))


async def one_run(api, admin, name, pods):
    """From the first binding to the last: pods a second, and each server's CPU time for a pod, in ms."""
    extender = Daemon(name, *EXTENDERS[name])
    await create(api, QUEUED, pods)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    eventually(lambda: opener.open("http://127.0.0.1:8480/readyz").read(), 120, ignoring=OSError)
    # A pod leaves this selection when it is bound.
    version = admin.get(f"{QUEUED}?limit=1")["metadata"]["resourceVersion"]
    query = {"watch": "true", "fieldSelector": "spec.nodeName=", "resourceVersion": version}
    scheduler = Daemon("kube-scheduler", "kube-scheduler", f"--config={WORK}/kube-scheduler.yaml", "--secure-port=0")
    servers, count = (extender, scheduler, RUNNING["kube-apiserver"], RUNNING["etcd"]), 0
    async for line in api.lines(QUEUED, query, 120, lambda: None):
        if line.startswith(b'{"type":"DELETED"'):
            count += 1
            if count == 1:
                began, before = time.monotonic(), [cpu_s(each.process) for each in servers]
            if count == len(pods):
                break
    else:
        sys.exit(f"{name} bound only {count} of {len(pods)} pods:\n{extender.log[-2000:]}\n{scheduler.log[-2000:]}")
    rate = (count - 1) / (time.monotonic() - began)
    costs = [1000 * (cpu_s(each.process) - was) / (count - 1) for each, was in zip(servers, before, strict=True)]
    scheduler.stop()
    extender.stop()
    admin.call("DELETE", f"{QUEUED}?gracePeriodSeconds=0")
    return rate, costs


async def measure(options):
    admin, made_up, nodes, missed = control_plane.start(), MadeUp(), 0, False
    settings = aliquot("manifest", "kube-scheduler", "--kubeconfig", KUBECONFIG).stdout
    (WORK / "kube-scheduler.yaml").write_text(settings)
    for namespace in ("running", "queued"):
        admin.post("/api/v1/namespaces", {"metadata": {"name": namespace}})
    print("Nodes  Extender  Pods/s  CPU for a pod, ms: extender, kube-scheduler, API server, etcd")
    async with connect(KUBECONFIG) as api:
        for size in sorted(options.nodes):
            new, nodes = [made_up.node() for _ in range(size - nodes)], size
            await create(api, "/api/v1/nodes", [manifest for manifest, _ in new])
            running = [pod for _, state in new for pod in made_up.fill(state, made_up.draw.randint(0, 5))]
            await create(api, "/api/v1/namespaces/running/pods", running)
            ratios = []
            for round in range(options.rounds):
                pods, rates = [made_up.pod() for _ in range(options.pods)], {}
                for name in sorted(EXTENDERS, reverse=round % 2 == 0):
                    rates[name], costs = await one_run(api, admin, name, pods)
                    print(f"{size:5}  {name:8}  {rates[name]:6.0f} ", *(f"{ms:5.2f}" for ms in costs), flush=True)
                ratios.append(rates["aliquot"] / rates["nothing"])
            ratio = statistics.median(ratios)
            missed |= ratio < TARGET
            print(f"{size} nodes: {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}). The target is {TARGET}.\n")
    return missed


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.rate",
        description=__doc__,
        epilog="Example: python -m tests.cluster.sandbox python -m benchmarks.rate --nodes 200",
    )
    parser.add_argument("--nodes", type=int, nargs="+", default=[200, 1000])
    parser.add_argument("--pods", type=int, default=600, help="in each run")
    parser.add_argument("--rounds", type=int, default=5, help="pairs of runs")
    options = parser.parse_args()
    if not os.environ.get("ALIQUOT_SANDBOX"):
        parser.error("it changes the machine unless it is sandboxed. Run make bench-cluster.")
    print("SIMULATED nodes, on a real control plane\n", flush=True)
    return asyncio.run(measure(options))


if __name__ == "__main__":
    sys.exit(main())
