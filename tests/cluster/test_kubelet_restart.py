"""A kubelet that starts admits its pods again, and refuses a stopped container whose plugin hasn't registered yet."""

import signal

from tests.cluster.daemon import RUNNING
from tests.cluster.worker import NODE
from tests.helpers import container, eventually, gpu, sidecar

SLICE = gpu(mem=1000)
INIT_CONTAINERS = {
    "init-with-device": container("init", SLICE),
    "init-with-none": container("init", {"nvidia.com/gpu": 0}),
    "sidecar": sidecar("init", SLICE),
}


def start_pods(cluster):
    for name, init in INIT_CONTAINERS.items():
        cluster.create(name, initContainers=[init.copy()], containers=[container("main", SLICE)])
    eventually(lambda: all(cluster.pod(name)["status"]["phase"] == "Running" for name in INIT_CONTAINERS))


def refused(cluster):
    """The pods that the kubelet has refused. It takes those that it had before any new one."""
    cluster.create("later", nodeName=NODE)
    cluster.seen_by("later")
    uids = {name: cluster.pod(name)["metadata"]["uid"] for name in INIT_CONTAINERS}
    denials = [line for line in cluster.kubelet.log.splitlines() if "Pod admission denied" in line]
    denied = "\n".join(denials)
    return {name for name, uid in uids.items() if uid in denied}


def running(cluster):
    return {name for name in INIT_CONTAINERS if cluster.pod(name)["status"]["phase"] == "Running"}


def test_with_the_agent_running_every_pod_survives(cluster):
    start_pods(cluster)
    # A busy machine could let the kubelet win the race. Without the API server it learns of no pod meanwhile.
    registrations = cluster.agent.log.count("registered ")
    RUNNING["kube-apiserver"].process.send_signal(signal.SIGSTOP)
    try:
        cluster.kubelet.restart()
        eventually(lambda: cluster.agent.log.count("registered ") >= registrations + 3)
    finally:
        RUNNING["kube-apiserver"].process.send_signal(signal.SIGCONT)
    assert refused(cluster) == set()
    assert running(cluster) == set(INIT_CONTAINERS)


def test_with_the_agent_stalled_only_a_finished_init_container_with_a_device_costs_its_pod(cluster):
    start_pods(cluster)
    cluster.agent.process.send_signal(signal.SIGSTOP)
    try:
        cluster.kubelet.restart()
        assert refused(cluster) == {"init-with-device"}
        eventually(lambda: running(cluster) == {"init-with-none", "sidecar"})
    finally:
        cluster.agent.process.send_signal(signal.SIGCONT)
        cluster.wait_for_plugins()
