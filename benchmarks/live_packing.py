"""A cut-down cpu200 behind a real kube-scheduler, with every pod sent to Aliquot, beside its replay.

The trace is in $ALIQUOT_TEST_DATA/trace. Exits 1 if the two differ by more than the target.
"""

import argparse
import asyncio
import json
import os
import sys
import urllib.request
from statistics import fmean

from aliquot.config.config import Config
from aliquot.kube.client.api import connect
from aliquot.kube.objects.injection import CPU_SCHEDULER_NAME, SCHEDULER_NAME
from aliquot.kube.webhook.cpu_pods import CPU_PODS_LABEL
from aliquot.model.device import INVENTORY_ANNOTATION, Device, encode_inventory
from aliquot.model.trace import WHOLE
from aliquot.placement.policy import policy_named
from aliquot.placement.replay import at_load, replay
from benchmarks.mixes import LOAD
from benchmarks.packing import trace
from tests.cluster import control_plane
from tests.cluster.control_plane import CERT, KEY, kubeconfig, kubectl
from tests.cluster.daemon import Daemon
from tests.cluster.sandbox import WORK
from tests.helpers import ALIQUOT, aliquot, eventually, gpu, pod

MOST_POINTS = 0.5
LONGEST_RUN_S = 1800
KUBECONFIG = WORK / "admin.kubeconfig"
PODS = "/api/v1/namespaces/default/pods"
MIB_PER_MILLI = 16  # A trace has shares, so each GPU is given 16,000 MiB.
SLOTS = 100  # Any number of a trace's pods may share a GPU, and none asks for less than a hundredth.


def node_manifest(node):
    size = {"memory_mib": WHOLE * MIB_PER_MILLI, "slots": SLOTS}
    devices = tuple(
        Device(id=f"GPU-{node.name}-{n}", kind="nvidia", model=node.model, index=n, **size) for n in range(node.gpus)
    )
    capacity = {"cpu": f"{node.cpu_milli}m", "memory": f"{node.memory_mib}Mi", "pods": "1000"}
    capacity[Config().kinds["nvidia"].resources.count] = str(SLOTS * node.gpus)
    metadata = {"name": node.name, "annotations": {INVENTORY_ANNOTATION: encode_inventory(devices)}}
    return {"metadata": metadata, "status": {"capacity": capacity}}


def pod_manifest(number, offer):
    limits = {"cpu": f"{offer.cpu_milli}m", "memory": f"{offer.memory_mib}Mi"}
    if offer.gpus:
        limits |= gpu(offer.gpus, mem=offer.gpu_milli * MIB_PER_MILLI)
    return pod(limits, f"offer-{number}")


def install(admin):
    """Apply what docs/kubernetes.md says, and opt the namespace in. Return the scheduler's kubeconfig."""
    objects = aliquot("manifest", "cluster", "--webhook-url", "https://127.0.0.1:8443", "--ca-cert", CERT).stdout
    kubectl("apply", "-f", "-", stdin=objects)
    settings = aliquot("manifest", "kube-scheduler", "--kubeconfig", KUBECONFIG).stdout
    (WORK / "kube-scheduler.yaml").write_text(settings)
    admin.patch("/api/v1/namespaces/default", {"metadata": {"labels": {CPU_PODS_LABEL: "true"}}})
    token = kubectl("create", "token", "-n", "aliquot-system", "aliquot-scheduler")
    return kubeconfig("scheduler", token.strip())


def start_schedulers(admin, account):
    """Start both afresh, so that nothing is learnt from an earlier run. Return once a pod has been through them."""
    flags = ("--tls-cert", CERT, "--tls-key", KEY, "--webhook-address", "127.0.0.1:8443", "--kubeconfig", account)
    daemons = [
        Daemon("aliquot-scheduler", ALIQUOT, "scheduler", *flags),
        Daemon("kube-scheduler", "kube-scheduler", f"--config={WORK}/kube-scheduler.yaml", "--secure-port=0"),
    ]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    eventually(lambda: opener.open("http://127.0.0.1:8480/readyz").read(), 120, ignoring=OSError)
    # It fits nowhere, so the policy never hears of it.
    probe = pod(name="probe", nodeSelector={"no-such": "label"}, schedulerName=CPU_SCHEDULER_NAME)
    admin.post(PODS, probe)
    eventually(lambda: is_unschedulable(admin.get(f"{PODS}/probe")), 120)
    admin.call("DELETE", f"{PODS}/probe")
    eventually(lambda: admin.post(f"{PODS}?dryRun=All", pod())["spec"]["schedulerName"] == CPU_SCHEDULER_NAME)
    return daemons


def is_unschedulable(manifest):
    return any(each.get("reason") == "Unschedulable" for each in manifest["status"].get("conditions", ()))


async def offer_all(api, offers):
    """Create the pods as fast as they are admitted. They keep their order, to within a few places."""
    remaining = enumerate(offers)

    async def work():
        for number, offer in remaining:
            await api.post(PODS, pod_manifest(number, offer), 60)

    await asyncio.gather(*(work() for _ in range(8)))


async def follow(api, version, count):
    """Return once this many pods are bound or dropped. As in a replay, one that doesn't fit gets no second try."""
    query = {"watch": "true", "fieldSelector": "spec.nodeName=", "resourceVersion": version}
    async for line in api.lines(PODS, query, LONGEST_RUN_S, lambda: None):
        event = json.loads(line)
        if event["type"] == "DELETED":  # A pod also leaves this selection when it is bound.
            count -= 1
            if count == 0:
                return
        elif is_unschedulable(event["object"]):
            await api.delete(f"{PODS}/{event['object']['metadata']['name']}")
    sys.exit(f"{count} pods were never decided")


def allocated_percent(admin, nodes):
    """Add up the grants that the API server holds."""
    granted_mib = 0
    for each in admin.get(PODS)["items"]:
        if each["spec"]["schedulerName"] not in (SCHEDULER_NAME, CPU_SCHEDULER_NAME):
            sys.exit(f"{each['metadata']['name']} was not sent to Aliquot")
        if grant := each["metadata"].get("annotations", {}).get("grant.aliquot.io/main"):
            granted_mib += sum(device["memory_mib"] for device in json.loads(grant)["devices"])
    return 100 * granted_mib / (WHOLE * MIB_PER_MILLI * sum(node.gpus for node in nodes))


async def live(api, admin, account, offers, nodes):
    admin.call("DELETE", f"{PODS}?gracePeriodSeconds=0")
    daemons = start_schedulers(admin, account)
    version = admin.get(PODS)["metadata"]["resourceVersion"]
    await asyncio.gather(offer_all(api, offers), follow(api, version, len(offers)))
    for daemon in daemons:
        daemon.stop()
    return allocated_percent(admin, nodes)


async def measure(options):
    pods, every_node = trace("cpu200")
    nodes = every_node[:: options.every]
    policy = policy_named(None)
    admin = control_plane.start()
    account = install(admin)
    print(f"{len(nodes)} SIMULATED nodes with {sum(node.gpus for node in nodes)} GPUs, on a real control plane\n")
    print("Seed   Pods    Live  Replay  Difference  Replay with kube-scheduler's CPU pods", flush=True)
    differences = []
    async with connect(KUBECONFIG) as api:
        for node in nodes:
            await api.post("/api/v1/nodes", node_manifest(node), 60)
        for seed in options.seeds:
            offers = at_load(pods, nodes, LOAD, seed)
            measured = await live(api, admin, account, offers, nodes)
            replayed = replay(offers, nodes, policy).shares.allocated
            without = replay(offers, nodes, policy, kube_cpu_pods=True).shares.allocated
            differences.append(measured - replayed)
            figures = f"{measured:6.2f}  {replayed:6.2f}  {differences[-1]:+10.2f}  {without:6.2f}"
            print(f"{seed:4}  {len(offers):5}  {figures}", flush=True)
    print(f"\nThe mean difference is {fmean(differences):+.2f} points. The target is within {MOST_POINTS}.")
    return abs(fmean(differences)) > MOST_POINTS


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.live_packing",
        description=__doc__,
        epilog="Example: python -m tests.cluster.sandbox python -m benchmarks.live_packing --seeds 0",
    )
    parser.add_argument("--every", type=int, default=6, choices=range(1, 101), metavar="N", help="keep every Nth node")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], metavar="SEED")
    options = parser.parse_args()
    if not os.environ.get("ALIQUOT_SANDBOX"):
        parser.error("it changes the machine unless it is sandboxed. Run make bench-cluster.")
    return asyncio.run(measure(options))


if __name__ == "__main__":
    sys.exit(main())
