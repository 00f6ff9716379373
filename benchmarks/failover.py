"""How soon a standby binds its first pod once the leader is killed, in a large cluster on a real control plane."""

import argparse
import asyncio
import http.client
import os
import sys
import time
from base64 import b64encode
from datetime import datetime

from aliquot.kube.client.api import connect
from benchmarks.faults.replicas import LEASE_PATH, Replica
from benchmarks.listing import peak_mib
from benchmarks.made_up import ENCODE, MadeUp, workload
from tests.cluster import control_plane
from tests.cluster.control_plane import RefusedError, kubeconfig, write_json
from tests.cluster.sandbox import WORK
from tests.helpers import eventually, gpu

MOST_S = 5
PODS_PER_NODE = 20
ARRIVALS = 20  # pods that are created while there is no leader
QUEUED = "/api/v1/namespaces/queued/pods"
PUTS_AT_ONCE = 100
PATIENCE_S = 900


def store(objects):
    """Write straight to etcd, by key. Creating so many through the API server would take a quarter of an hour."""
    puts = [
        {"request_put": {"key": b64encode(key.encode()).decode(), "value": b64encode(ENCODE(value)).decode()}}
        for key, value in objects.items()
    ]
    etcd = http.client.HTTPConnection("127.0.0.1", 2379)
    etcd.request("POST", "/v3/kv/txn", ENCODE({"success": puts}))
    with etcd.getresponse() as reply:
        if reply.status != 200:
            sys.exit(f"etcd refused them: {reply.read()[:500]}")
    etcd.close()


def populate(made_up, node_count):
    objects = {}
    for _ in range(node_count):
        node, state = made_up.node()
        node["metadata"]["uid"] = made_up.uid()
        objects[f"/registry/minions/{state.node.name}"] = {"apiVersion": "v1", "kind": "Node", **node}
        for pod in made_up.fill(state, made_up.draw.randint(1, PODS_PER_NODE // 2), PODS_PER_NODE):
            stored = {"apiVersion": "v1", "kind": "Pod", **made_up.stored(pod)}
            metadata = stored["metadata"]
            del metadata["resourceVersion"]
            del metadata["managedFields"]  # They would triple the API server's work, and nobody here reads them.
            objects[f"/registry/pods/{metadata['namespace']}/{metadata['name']}"] = stored
        if len(objects) >= PUTS_AT_ONCE:
            store(objects)
            objects = {}
    store(objects)


def holder(admin, replicas):
    identity = admin.get(LEASE_PATH)["spec"].get("holderIdentity", "")
    return next((replica for replica in replicas if identity.startswith(f"{replica.name}_")), None)


async def first_bind(version):
    """Return the time of day at which a queued pod is next bound."""
    query = {"watch": "true", "fieldSelector": "spec.nodeName=", "resourceVersion": version}
    async with connect(WORK / "admin.kubeconfig") as api:
        async for line in api.lines(QUEUED, query, 300, lambda: None):
            if line.startswith(b'{"type":"DELETED"'):  # A pod leaves this selection when it is bound.
                return time.time()
    sys.exit("No pod was bound.")


def measure(node_count, waiting):
    admin, made_up, began = control_plane.start(), MadeUp(), time.monotonic()
    for namespace in ("aliquot-system", "queued"):
        admin.post("/api/v1/namespaces", {"metadata": {"name": namespace}})
    write_json("devices.json", {"aliquot": {}})
    kubeconfig("scheduler", "admin")
    populate(made_up, node_count)
    print(f"{node_count:,} nodes and {node_count * PODS_PER_NODE:,} pods stored after {time.monotonic() - began:.0f} s")

    replicas = [Replica(number, election={}) for number in range(2)]
    for replica in replicas:
        for part, words in ((replica.extender, "nodes with devices"), (replica.kube_scheduler, "attempting to acq")):
            eventually(lambda part=part, words=words: words in part.log, PATIENCE_S)
    leader = eventually(lambda: holder(admin, replicas), PATIENCE_S, RefusedError)
    (standby,) = (replica for replica in replicas if replica is not leader)
    print(f"Both replicas had listed them after {time.monotonic() - began:.0f} s", flush=True)

    too_large = workload(made_up.draw, "large", gpu(mem=90_000))
    for _ in range(waiting):
        admin.post(QUEUED, made_up.pod(too_large))
    asyncio.run(first_bind(admin.post(QUEUED, made_up.pod())["metadata"]["resourceVersion"]))
    memory_mib = [peak_mib(part.process) for replica in (leader, standby) for part in replica.parts]

    for part in leader.parts:
        part.stop()
    killed = time.time()
    arrivals = [admin.post(QUEUED, made_up.pod()) for _ in range(ARRIVALS)]
    bound = asyncio.run(first_bind(arrivals[0]["metadata"]["resourceVersion"]))
    moved = datetime.fromisoformat(admin.get(LEASE_PATH)["spec"]["acquireTime"]).timestamp()
    if holder(admin, replicas) is not standby:
        sys.exit("The pod was not bound by the standby.")

    print("Peak resident MiB of extender and kube-scheduler:", end=" ")
    print("leader {:.0f} and {:.0f}, standby {:.0f} and {:.0f}".format(*memory_mib))
    print(f"The Lease moved {moved - killed:.1f} s after the kill. The load average was {os.getloadavg()[0]:.1f}.")
    print(f"The first bind came {bound - moved:.1f} s after that. The target is at most {MOST_S}.")
    return bound - moved <= MOST_S


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.failover",
        description=__doc__,
        epilog="Example: python -m tests.cluster.sandbox python -m benchmarks.failover --nodes 500",
    )
    parser.add_argument("--nodes", type=int, default=5000, help=f"each with {PODS_PER_NODE} pods")
    parser.add_argument("--waiting", type=int, default=0, help="pods that fit nowhere, and are first in the queue")
    options = parser.parse_args()
    if not os.environ.get("ALIQUOT_SANDBOX"):
        parser.error("it changes the machine unless it is sandboxed. Run make bench-cluster.")
    if options.nodes < 1:
        parser.error("--nodes must be at least 1.")
    print("SIMULATED nodes, on a real control plane\n", flush=True)
    return not measure(options.nodes, options.waiting)


if __name__ == "__main__":
    sys.exit(main())
