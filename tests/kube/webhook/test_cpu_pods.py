"""Which pods with no device the webhook sends to our scheduler, and when it stops."""

import copy
from types import SimpleNamespace

import pytest

from aliquot.kube.webhook.backlog import PAUSE_S, STALL_S, Backlog
from aliquot.kube.webhook.cpu_pods import route_cpu_pod
from aliquot.kube.webhook.mutation import mutate_pod
from aliquot.podspec.pod import Condition, Metadata, Pod, PodSpec, PodStatus
from tests.helpers import container, gpu, pod
from tests.kube.world import READER


def owned_by(kind):
    manifest = pod()
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": "owner"}]
    return manifest


@pytest.mark.parametrize("manifest", [pod(), pod(schedulerName="default-scheduler"), owned_by("ReplicaSet")])
def test_a_plain_pod_is_sent(manifest):
    route_cpu_pod(manifest, READER)
    assert manifest["spec"]["schedulerName"] == "aliquot-cpu-scheduler"


@pytest.mark.parametrize(
    "manifest",
    [
        pod(gpu()),
        pod(nodeName="n"),
        pod(schedulerName="volcano"),
        pod(resourceClaims=[{"name": "nic", "resourceClaimName": "nic"}]),
        owned_by("DaemonSet"),
    ],
)
def test_others_are_left_alone(manifest):
    before = copy.deepcopy(manifest)
    route_cpu_pod(manifest, READER)
    assert manifest == before


def test_a_sent_pod_that_gains_a_device_is_a_device_pod():
    manifest = pod()
    route_cpu_pod(manifest, READER)
    manifest["spec"]["containers"].append(container("inserted", gpu()))
    mutate_pod(manifest, READER)
    assert manifest["spec"]["schedulerName"] == "aliquot-scheduler"


def pending(uid, *conditions):
    return Pod(PodSpec(()), Metadata(uid=uid), PodStatus(conditions=conditions))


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
    backlog.pod_changed(pending("c", Condition("PodScheduled", "False", "Unschedulable")))
    clock.now += 3600
    backlog.pod_changed(pending("d"))
    assert backlog.is_moving()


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
