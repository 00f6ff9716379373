"""Running pods that change size, and elastic ones. A GPU here has 81920 MiB."""

import json

import pytest

from tests.cluster.cluster import PODS
from tests.cluster.control_plane import RefusedError, kubeconfig, kubectl
from tests.cluster.holder import resize, start_holder
from tests.helpers import aliquot, eventually, gpu, npu

EVENTS = "/api/v1/namespaces/default/events"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"


def told(cluster, pod, reason):
    """Wait for an event, and return its message."""
    selector = f"involvedObject.uid={pod['metadata']['uid']},reason={reason}"
    return eventually(lambda: cluster.admin.get(f"{EVENTS}?fieldSelector={selector}")["items"])[0]["message"]


def test_a_pod_that_was_refused_an_allocation_is_resized_and_gets_it_in_the_same_process(cluster):
    device = cluster.device("nvidia")
    on_it = {"nvidia.com/use-gpuuuid": device["id"]}
    train = start_holder(cluster, "train", device, 4096, cores=80)
    cluster.create("neighbour", gpu(mem=60000), annotations=on_it)
    process = train.order("identity")
    assert not train.hold(10000)

    done = resize(cluster, "train", "--memory", "12Gi", "--cores", "10")
    assert done.stdout == "Pod train now has 12288 MiB and 10% of the compute.\n"
    assert (train.hold(10000), train.size_mib(), train.order("identity")) == (True, 12288, process)
    assert train.order("busy_percent", 2) < 13  # A busy machine can only lower this.
    assert told(cluster, cluster.pod("train"), "Resized") == "main had 4096 MiB and 80%, and now has 12288 MiB and 10%"

    cluster.bound("neighbour")
    assert "has room for 21920 MiB, not 30720" in resize(cluster, "train", "--memory", "30Gi", status=75).stderr
    assert "holds" in resize(cluster, "train", "--memory", "8Gi", status=2).stderr
    assert train.size_mib() == 12288

    cluster.create("waiting", gpu(mem=18000), annotations=on_it)
    cluster.pending_reason("waiting")
    assert train.hold(1000)
    resize(cluster, "train", "--memory", "2Gi")
    cluster.bound("waiting")
    assert not train.hold(3000)

    train.order("exit")
    eventually(lambda: cluster.pod("train")["status"]["containerStatuses"][0]["restartCount"])
    assert train.size_mib() == 2048


def test_a_resizable_pod_with_a_whole_gpu_is_cut_and_a_waiting_pod_is_bound_beside_it(cluster):
    device = cluster.device("nvidia")
    train = start_holder(cluster, "train", device, None, annotations={"aliquot.io/resizable": "true"})
    assert train.hold(10000)
    cluster.create("waiting", gpu(mem=40000), annotations={"nvidia.com/use-gpuuuid": device["id"]})

    assert "holds 10" in resize(cluster, "train", "--memory", "8Gi", status=2).stderr
    assert "A --cores below 100 frees it" in resize(cluster, "train", "--memory", "20Gi").stdout
    assert (train.size_mib(), train.hold(30000)) == (20480, False)
    cluster.pending_reason("waiting")
    assert resize(cluster, "train", "--cores", "50").stdout == "Pod train now has 20480 MiB and 50% of the compute.\n"
    cluster.bound("waiting")


def test_a_resize_waits_out_its_agent_and_its_scheduler(cluster):
    train = start_holder(cluster, "train", cluster.device("nvidia"), 4096)
    assert train.size_mib() == 4096
    cluster.agent.stop()
    try:
        cluster.wait_for_plugins(advertised=False)
        assert (
            "has begun, and will go on" in resize(cluster, "train", "--memory", "2Gi", "--timeout=3s", status=1).stderr
        )
        cluster.scheduler.stop()
        assert (train.size_mib(), cluster.grant("train")[0]["memory_mib"]) == (4096, 4096)
    finally:
        cluster.agent.start()
        cluster.scheduler.restart()
        cluster.wait_for_scheduler()
        cluster.wait_for_plugins()
    eventually(lambda: cluster.grant("train")[0]["memory_mib"] == 2048)
    assert train.size_mib() == 2048


@pytest.fixture
def tenant(cluster):
    """The kubeconfig of a user who may only read pods."""
    kubectl("create", "serviceaccount", "tenant")
    kubectl("create", "role", "tenant", "--verb=get", "--resource=pods")
    kubectl("create", "rolebinding", "tenant", "--role=tenant", "--serviceaccount=default:tenant")
    yield kubeconfig("tenant", kubectl("create", "token", "tenant").strip())
    kubectl("delete", "serviceaccount,role,rolebinding", "tenant")


def test_only_someone_who_may_change_a_pod_resizes_it_and_nobody_forges_the_outcome(cluster, tenant):
    cluster.create("train", gpu(mem=4096))
    cluster.create("template", npu("910B3", memory=16000))
    refused = resize(cluster, "train", "--memory", "8Gi", kubeconfig=tenant, status=2)
    assert "only someone who may get and patch pod default/train" in refused.stderr

    rule = {"apiGroups": [""], "resources": ["pods"], "resourceNames": ["train"], "verbs": ["get", "patch"]}
    cluster.admin.patch("/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles/tenant", {"rules": [rule]})
    eventually(lambda: resize(cluster, "train", "--memory=8Gi", kubeconfig=tenant), ignoring=AssertionError)
    assert cluster.grant("train")[0]["memory_mib"] == 8192

    for key in (
        "grant.aliquot.io/main",
        "scheduler.aliquot.io/resize",
        "agent.aliquot.io/resized",
        "agent.aliquot.io/x",
    ):
        with pytest.raises(RefusedError, match="only Aliquot's"):
            cluster.admin.patch(f"{PODS}/train", {"metadata": {"annotations": {key: "{}"}}})
    with pytest.raises(AssertionError, match="deletes only pods that borrow memory"):
        kubectl("delete", "pod", "train", "--as=system:serviceaccount:aliquot-system:aliquot-scheduler")

    assert "the template vir05_1c_16g" in resize(cluster, "template", "--memory", "20Gi", status=2).stderr
    missing = aliquot("resize", "pod/train", "-n", "other", "--cores=5", "--kubeconfig", tenant, status=2)
    assert "other/train" in missing.stderr


def test_an_elastic_pod_borrows_yields_and_is_evicted_only_for_memory_that_it_holds(cluster):
    device = cluster.device("nvidia")
    ceiling = {"aliquot.io/memory-ceiling": "70Gi"}
    elastic = start_holder(cluster, "elastic", device, 4096, annotations=ceiling, labels={"app": "elastic"})
    # The first wish of a pod on a busy machine may be served only after its allocation has given up.
    eventually(lambda: elastic.hold(60000))
    assert not elastic.hold(72000)
    assert "has grown past its guaranteed 4096 MiB" in told(cluster, cluster.pod("elastic"), "Borrowing")

    assert elastic.hold(20000)
    first = start_holder(cluster, "first", device, 50000)
    assert first.hold(49000)
    assert not elastic.hold(40000)  # That memory is guaranteed now.
    eventually(lambda: elastic.hold(30000))

    budget = {
        "metadata": {"name": "keep"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "elastic"}}},
    }
    cluster.admin.post(BUDGETS, budget)
    borrower = cluster.pod("elastic")
    try:
        second = start_holder(cluster, "second", device, 20000)
        assert second.hold(19000)
    finally:
        cluster.admin.call("DELETE", f"{BUDGETS}/keep")
    assert "beyond its guarantee, which another pod needs" in told(cluster, borrower, "LoanRecalled")
    running = {
        each["metadata"]["name"] for each in cluster.admin.get(PODS)["items"] if each["status"]["phase"] != "Succeeded"
    }
    assert running == {"first", "second"}
    assert first.hold(49000)
    assert json.loads(resize(cluster, "second", "--memory=27Gi", "--json").stdout)["devices"][0]["memory_mib"] == 27648
