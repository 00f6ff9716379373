"""Where a pod's limiter keeps its counters, and that nothing we add to a pod stands in an operator's way."""

import json
from pathlib import Path

from aliquot.drivers.limiter import COUNTERS_BYTES
from aliquot.kube.agent.counters import MAX_BYTES
from aliquot.kube.hami.pods import LEAVE_LABEL
from aliquot.kube.webhook.old_agents import MOUNTS_COUNTERS_LABEL
from tests.cluster.cluster import PODS, STAY
from tests.cluster.control_plane import RefusedError, kubectl
from tests.cluster.host_python import host_python, host_volumes
from tests.cluster.worker import NODE
from tests.helpers import container, eventually, gpu, npu, pod

COUNTERS = "/run/aliquot/counters/v1"
RESTRICTED = {
    "runAsUser": 4001,
    "runAsNonRoot": True,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}


def test_a_plain_drain_evicts_device_pods(cluster):
    for name, limits in (("slice", gpu(mem=1000, cores=20)), ("whole", gpu()), ("chip", npu("910B3", memory=2000))):
        manifest = cluster.runnable(pod(limits, name))
        manifest["metadata"]["ownerReferences"] = [OWNER]
        cluster.admin.post(PODS, manifest)
    for name in ("slice", "whole", "chip"):
        assert cluster.seen_by(name)["grant"]
    try:
        # Only this test's pods, in case another has left some in its own namespace. The selector lifts no check.
        for name in ("slice", "whole", "chip"):
            kubectl("label", "pod", name, "app=web")
        assert "drained" in kubectl("drain", NODE, "--pod-selector=app=web")
    finally:
        kubectl("uncordon", NODE)
    assert cluster.admin.get(PODS)["items"] == []


def test_a_device_pod_passes_pod_security_and_has_nothing_that_holds_an_autoscaler_back(cluster):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.admin.post("/api/v1/namespaces", {"metadata": {"name": "restricted", "labels": labels}})
    main = container("main", gpu(mem=1000) | npu("910B3"), securityContext=RESTRICTED)
    created = cluster.admin.post("/api/v1/namespaces/restricted/pods?dryRun=All", pod(containers=[main]))
    assert [volume.keys() for volume in created["spec"]["volumes"]] == [{"name", "downwardAPI"}]
    assert "annotations" not in created["metadata"]


def gets_an_emptydir(cluster):
    created = cluster.admin.post(f"{PODS}?dryRun=All", pod(gpu(mem=1000)))
    return any("emptyDir" in volume for volume in created["spec"]["volumes"])


def test_device_pods_get_an_emptydir_only_while_an_earlier_releases_agent_is_left(cluster):
    ours = "/api/v1/namespaces/aliquot-system/pods"

    def add(pods, name, component="agent", **labels):
        labels |= {"app.kubernetes.io/name": "aliquot", "app.kubernetes.io/component": component}
        cluster.admin.post(pods, pod(name=name, labels=labels, schedulingGates=[{"name": "example.com/never"}]))

    try:
        add(PODS, "a-users")
        add(ours, "exporter", component="exporter")
        add(ours, "new", **{MOUNTS_COUNTERS_LABEL: "true"})
        add(ours, "old")
        eventually(lambda: gets_an_emptydir(cluster))
        cluster.admin.call("DELETE", f"{ours}/old")
        eventually(lambda: not gets_an_emptydir(cluster))
        add(ours, "rolled-back")
        eventually(lambda: gets_an_emptydir(cluster))
    finally:
        cluster.admin.call("DELETE", f"{ours}?labelSelector=app.kubernetes.io/name=aliquot")
        eventually(lambda: not gets_an_emptydir(cluster))


def test_each_container_has_a_bounded_file_of_its_own_that_lasts_through_restarts(cluster):
    """The kubelet gives the second container the init container's token."""
    added = f"$(( $(wc -c < {COUNTERS}) - {COUNTERS_BYTES} ))"
    note = f"echo {added}; printf x >> {COUNTERS}"
    init = container("init", gpu(mem=1000), command=["sh", "-c", f"printf init > {COUNTERS}"])
    restarts_once = f"{note}; [ {added} = 2 ] || exit 1; {STAY}"
    main = container("main", gpu(mem=1000), command=["sh", "-c", restarts_once], securityContext=RESTRICTED)
    cluster.create("pod", containers=[main], initContainers=[init])
    eventually(lambda: cluster.log("pod") == "1\n", timeout_s=120, ignoring=RefusedError)

    [on_node] = [path for path in Path("/var/lib/aliquot/counters/v1").iterdir() if path.read_bytes().endswith(b"xx")]
    kubectl("exec", "pod", "-c", "main", "--", "sh", "-c", f"head -c {3 * MAX_BYTES} /dev/zero >> {COUNTERS}")
    eventually(lambda: on_node.stat().st_size == MAX_BYTES)


TWO_PROCESSES = """
import subprocess, sys
from tests.cuda import *
start()
ok(cu.cuMemAlloc(1500 * MIB))
child = "from tests.cuda import *; start(); tell([fits(allocate, 1500), fits(allocate, 200)])"
tell(json.loads(subprocess.check_output([sys.executable, "-c", child])))
"""


def test_a_pod_that_an_earlier_webhook_gave_an_emptydir_is_limited_under_this_agent(cluster):
    main = host_python(cluster, "main", gpu(mem=3000), "-c", TWO_PROCESSES)
    manifest = cluster.runnable(pod(containers=[main], volumes=host_volumes(cluster), restartPolicy="Never"))
    earlier = cluster.admin.post(f"{PODS}?dryRun=All", manifest)["spec"]
    earlier["volumes"].append({"name": "aliquot-counters-0", "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}})
    mount = {"name": "aliquot-counters-0", "mountPath": "/run/aliquot/counters"}
    earlier["containers"][0]["volumeMounts"].append(mount)

    # The webhook passes over a namespace that is left to HAMi, so the pod is stored as it is written here.
    cluster.admin.post("/api/v1/namespaces", {"metadata": {"name": "earlier", "labels": {LEAVE_LABEL: "true"}}})
    pods = "/api/v1/namespaces/earlier/pods"
    try:
        assert mount in cluster.admin.post(pods, manifest | {"spec": earlier})["spec"]["containers"][0]["volumeMounts"]
        eventually(lambda: cluster.admin.get(f"{pods}/pod")["status"]["phase"] in ("Succeeded", "Failed"), 120)
        assert json.loads(cluster.admin.get(f"{pods}/pod/log").splitlines()[-1]) == [False, True]
    finally:
        cluster.admin.call("DELETE", pods)
        eventually(lambda: not cluster.admin.get(pods)["items"])


MEASURED = """
import os
from aliquot.host.sampler import _Sampler
from tests.cuda import *
start()
ok(cu.cuMemAlloc(1000 * MIB))
readings = _Sampler(os.getpid(), own_gpus=1)._read()
tell(sum(reading.memory_mib for reading in readings))
"""


def test_a_whole_gpu_is_measured_by_the_driver_though_its_pod_has_a_file_for_counters(cluster):
    main = host_python(cluster, "main", gpu(), "-c", MEASURED)
    cluster.create("pod", containers=[main], volumes=host_volumes(cluster), restartPolicy="Never")
    eventually(lambda: cluster.pod("pod")["status"]["phase"] in ("Succeeded", "Failed"), timeout_s=120)
    assert cluster.pod("pod")["status"]["phase"] == "Succeeded", cluster.whole_log("pod")
    assert 1000 <= json.loads(cluster.log("pod")) < 2000
