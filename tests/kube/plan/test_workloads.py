import copy
import random

import pytest

from aliquot.kube.plan.kubernetes_keys import TABLE
from aliquot.kube.plan.workloads import read_workloads
from aliquot.support.errors import InputError
from tests.helpers import gpu, pod
from tests.kube.plan.kubernetes_keys import table_text
from tests.planning import a10, node, plan
from tests.slips import keyed_mappings, slip

CONTAINER = {
    "name": "main",
    "command": ["train"],
    "ports": [{"containerPort": 80}],
    "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
    "resources": {"limits": {"nvidia.com/gpu": 1}},
}
DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "serve", "namespace": "lab"},
    "spec": {
        "replicas": 2,
        "strategy": {"rollingUpdate": {"maxSurge": 1}},
        "template": {"spec": {"containers": [CONTAINER], "volumes": [{"name": "data", "emptyDir": {}}]}},
    },
}


def pod_with(container):
    return {"kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [{"name": "main", **container}]}}


def test_the_table_of_keys_is_the_client_librarys():
    assert TABLE.read_text() == table_text(), "run python -m tests.kube.plan.kubernetes_keys"


def test_keys_that_are_not_read_are_silent():
    (workload,) = read_workloads([DEPLOYMENT | {"status": {"anything": 1}}])
    assert (workload.replicas, workload.warnings) == (2, ())


def test_one_refusal_names_every_mistake():
    documents = [
        pod_with({"limits": {"nvidia.com/gpu": 8}}),
        pod_with({"resources": {"nvidia.com/gpu": 8}}),
        pod_with({"nodeSelector": {"pool": "a"}}),
        {"kind": "List", "Items": [DEPLOYMENT]},
    ]
    with pytest.raises(InputError) as refusal:
        list(read_workloads(documents))
    for expected in (
        'document 1: Pod "p": spec.containers[0]: unknown key limits. Did you mean to put it under resources?',
        "spec.containers[0].resources: unknown key nvidia.com/gpu. Remove it, or use claims, limits or requests.",
        "unknown key nodeSelector. Did you mean to put it one level further out?",
        "unknown key Items. Did you mean items?",
    ):
        assert expected in str(refusal.value)


def test_a_key_of_a_newer_kubernetes_is_only_warned_of():
    (planned,) = plan([pod(gpu(), quantumBudget=3)], node(a10()))
    assert planned["status"] == "placed"
    assert planned["warnings"] == ["spec: unknown key quantumBudget. Correct it or remove it."]


def test_a_slip_in_any_key_is_refused():
    rng = random.Random(1)
    for _ in range(200):
        document = copy.deepcopy(DEPLOYMENT)
        mapping, key = rng.choice(keyed_mappings(document, skip=("kind", "nvidia.com/gpu")))
        wrong = slip(rng, key)
        mapping[wrong] = mapping.pop(key)
        with pytest.raises(InputError, match=f"unknown key {wrong}\\."):
            list(read_workloads([document]))


def test_a_misspelt_kind_is_named():
    with pytest.raises(InputError, match="Did you mean Deployment"):
        list(read_workloads([DEPLOYMENT | {"kind": "deployment"}]))
