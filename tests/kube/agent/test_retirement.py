"""When a DRA node serves tokens. tests/cluster/test_dra_restarts.py converts a node with a real kubelet."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from aliquot.kube.agent import checkpoint, retirement
from aliquot.kube.agent.settings import AgentSettings
from aliquot.kube.client.api import ApiError
from aliquot.kube.client.kubelet import MESSAGES
from aliquot.kube.objects.nodes import NodeObject
from aliquot.podspec.pod import Pod
from aliquot.support.documents import convert
from tests.helpers import gpu, pod

GPU = "nvidia.com/gpu"
OPEN, SERVING, CLOSING, CLOSED = (False, None), (True, "warning"), (True, "failed"), (False, "failed")


class Node:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.capacity, self.pods, self.kubelets_pods = {}, [], []
        self.is_cordoned = self.is_forbidden = False
        monkeypatch.setattr(retirement.kubelet, "pod_resources", self._pod_resources)
        self.restart_agent()

    def restart_agent(self):
        settings = AgentSettings("node", *[self.folder] * 9)
        self.retirement = retirement.Retirement(SimpleNamespace(patch=self._patch), settings)
        self.served = frozenset()

    def remember(self, *resources, capacity):
        data = {"PodDeviceEntries": None, "RegisteredDevices": {resource: [] for resource in resources}}
        (self.folder / checkpoint.FILE).write_text(json.dumps({"Data": data, "Checksum": 1}))
        self.capacity = {GPU: capacity}

    def round(self):
        """Whether it serves tokens, and its hand-off's status."""
        node = {"metadata": {}, "spec": {"unschedulable": self.is_cordoned}, "status": {"capacity": self.capacity}}
        plan = asyncio.run(self.retirement.plan(convert(node, NodeObject), self.pods, [GPU], self.served))
        self.served = plan.resources
        return GPU in plan.resources, plan.hand_off and plan.hand_off.status

    async def _patch(self, path, body, shape):
        if self.is_forbidden:
            raise ApiError(403, "forbidden")
        self.capacity = {key: value for key, value in self.capacity.items() if key not in body["status"]["capacity"]}

    async def _pod_resources(self, socket, timeout_s):
        return self.kubelets_pods


@pytest.fixture
def node(tmp_path, monkeypatch):
    return Node(tmp_path, monkeypatch)


def test_a_node_that_never_had_a_plugin_gets_none(node):
    node.remember("example.com/nic", capacity="0")
    node.capacity = {}
    assert node.round() == OPEN


def test_a_drained_node_stays_closed_until_its_kubelet_has_forgotten_the_plugin(node):
    node.remember(GPU, capacity="20")
    assert [node.round(), node.round()] == [SERVING, SERVING]
    node.is_cordoned = True
    assert [node.round(), node.round()] == [CLOSING, CLOSED]
    node.is_cordoned = False
    node.restart_agent()
    node.remember(GPU, capacity="0")  # as a kubelet that has restarted has it
    assert (node.round(), node.capacity) == (CLOSED, {GPU: "0"})
    node.remember(capacity="0")
    assert (node.round(), node.capacity) == (OPEN, {})
    assert (node.round(), list(node.folder.glob("dra/*"))) == (OPEN, [])


@pytest.mark.parametrize("known_to", ["the API server", "the kubelet"])
def test_a_pod_with_tokens_calls_the_retirement_off(node, known_to):
    node.remember(GPU, capacity="20")
    node.round()
    node.is_cordoned = True
    assert node.round() == CLOSING
    if known_to == "the kubelet":
        node.kubelets_pods = [MESSAGES["PodResources"](containers=[{"devices": [{"resource_name": GPU}]}])]
    else:
        node.pods = [convert(pod(gpu()), Pod)]
    assert [node.round(), node.round()] == [SERVING, SERVING]


def test_what_a_plugin_left_long_ago_is_removed_at_once_or_closes_the_node(node):
    node.remember(capacity="0")
    node.is_forbidden = True
    assert node.round() == CLOSED
    node.is_forbidden = False
    assert (node.round(), node.capacity) == (OPEN, {})


@pytest.mark.parametrize("text", ["", "{}", '{"Data": {"Renamed": {}}}'])
def test_nothing_is_retired_by_a_checkpoint_that_cannot_be_read(node, text):
    node.remember(capacity="20")
    (node.folder / checkpoint.FILE).write_text(text)
    node.is_cordoned = True
    assert [node.round(), node.round(), node.round()] == [SERVING] * 3
