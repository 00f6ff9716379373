"""Which pods with no device the webhook sends to our scheduler, and when it stops."""

import copy
from types import SimpleNamespace

import pytest

from aliquot.kube.webhook.backlog import PAUSE_S, STALL_S, Backlog, PendingPod
from aliquot.kube.webhook.cpu_pods import route_cpu_pod
from aliquot.kube.webhook.mutation import mutate_pod
from aliquot.support.documents import convert
from tests.helpers import container, gpu, pod, sidecar
from tests.kube.world import READER

MLU = {"cambricon.com/vmlu": 1}
NATIVE = {"cpu": 1, "memory": "1Gi", "ephemeral-storage": "1Gi", "hugepages-2Mi": "2Mi"}
CLAIMS = [{"name": "nic", "resourceClaimName": "nic"}]
SCRATCH = {"name": "scratch", "emptyDir": {}}


def owned_by(kind):
    manifest = pod()
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": "owner"}]
    return manifest


@pytest.mark.parametrize("manifest", [pod(NATIVE), pod(schedulerName="default-scheduler"), owned_by("ReplicaSet")])
def test_a_plain_pod_is_sent(manifest):
    route_cpu_pod(manifest)
    assert manifest["spec"]["schedulerName"] == "aliquot-cpu-scheduler"


@pytest.mark.parametrize(
    "manifest",
    [
        pod(gpu()),
        pod(nodeName="n"),
        pod(schedulerName="volcano"),
        pod(resourceClaims=CLAIMS),
        pod(NATIVE | MLU),
        pod(MLU, schedulerName="hami-scheduler"),
        pod({"hugepages-inc.example/card": 1}),
        pod(containers=[container("main"), {"name": "second", "resources": {"requests": MLU}}]),
        pod(initContainers=[container("first", MLU)]),
        pod(initContainers=[sidecar("beside", MLU)]),
        pod(overhead=MLU),
        owned_by("DaemonSet"),
    ],
)
def test_others_are_left_alone(manifest):
    before = copy.deepcopy(manifest)
    route_cpu_pod(manifest)
    assert manifest == before


def test_a_sent_pod_that_gains_a_device_is_a_device_pod():
    manifest = pod()
    route_cpu_pod(manifest)
    manifest["spec"]["containers"].append(container("inserted", gpu()))
    mutate_pod(manifest, READER)
    assert manifest["spec"]["schedulerName"] == "aliquot-scheduler"


@pytest.mark.parametrize("added", [{"initContainers": [sidecar("inserted", MLU)]}, {"resourceClaims": CLAIMS}])
def test_a_sent_pod_that_gains_anothers_device_is_handed_back(added):
    manifest = pod()
    route_cpu_pod(manifest)
    manifest["spec"] |= added
    route_cpu_pod(manifest)
    assert manifest["spec"]["schedulerName"] == "default-scheduler"


def pending(uid, *conditions, deleted_at=None, **spec):
    metadata = {"uid": uid, "deletionTimestamp": deleted_at}
    return convert({"metadata": metadata, "spec": spec, "status": {"conditions": conditions}}, PendingPod)


@pytest.fixture
def clock():
    return SimpleNamespace(now=1000)


@pytest.fixture
def backlog(clock):
    return Backlog(lambda: clock.now)


def test_a_long_backlog_that_moves_and_pods_that_fit_nowhere_are_no_stall(clock, backlog):
    for uid in "abc":
        backlog.pod_changed(pending(uid))
    for uid in "ab":
        clock.now += STALL_S
        backlog.pod_left(uid)
    backlog.pod_changed(pending("c", {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}))
    clock.now += 3600
    backlog.pod_changed(pending("d"))
    assert backlog.is_moving()


@pytest.mark.parametrize(
    "fields",
    [
        {"volumes": [SCRATCH, {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
        {"volumes": [{"name": "data", "ephemeral": {"volumeClaimTemplate": {}}}]},
        {"resourceClaims": CLAIMS},
        {"schedulingGates": [{"name": "example.com/wait"}]},
        {"deleted_at": "2026-01-01T00:00:00Z"},
    ],
)
def test_a_pod_that_may_wait_for_something_else_is_no_stall_and_hides_none(clock, backlog, fields):
    backlog.pod_changed(pending("waits", **fields))
    clock.now += 3600
    assert backlog.is_moving()
    backlog.pod_changed(pending("plain", volumes=[SCRATCH]))
    clock.now += STALL_S
    backlog.pod_left("waits")
    clock.now += 1
    assert not backlog.is_moving()


def test_new_pods_do_not_hide_a_stall_and_it_lasts_while_any_waits(clock, backlog):
    for uid in "ab":
        backlog.pod_changed(pending(uid))
        clock.now += STALL_S
    assert not backlog.is_moving()
    clock.now += 3600
    assert not backlog.is_moving()


def test_the_replacement_of_a_stalled_pod_is_not_sent(clock, backlog):
    backlog.pod_changed(pending("a"))
    clock.now += STALL_S + 1
    backlog.pod_left("a")
    assert not backlog.is_moving()
    clock.now += PAUSE_S
    assert backlog.is_moving()
