"""The agent beside the real kubelet."""

import signal
import subprocess
import sys
import time

import pytest

from tests.cluster.cluster import PHYSICAL_IDS
from tests.cluster.control_plane import writes_by
from tests.cluster.daemon import Daemon
from tests.cluster.worker import NODE
from tests.helpers import eventually, gpu, npu

RIVAL = """
import asyncio, pathlib, sys
from aliquot.kube.agent.plugin import Plugin
from aliquot.model.kind import Kind, Offer, Resources
from aliquot.vendors.nvidia.kinds import offer_gpu
kind = Kind(name="rival", vendor="nvidia", resources=Resources.named_after(sys.argv[1]))
plugin = Plugin(kind, pathlib.Path("/var/lib/kubelet/device-plugins"))
plugin.advertise([offer_gpu(Offer(), "theirs", "", 0, 1)])
asyncio.run(plugin.run())
"""


def run_another_agent(cluster):
    return subprocess.run(cluster.agent.command, env=cluster.agent.env, capture_output=True, text=True, timeout=60)


def test_the_inventory_is_published_only_when_it_changes(cluster):
    assert [device["kind"] for device in cluster.inventory()] == ["nvidia", "nvidia", "Ascend910B3", "Ascend310P"]
    before = writes_by("aliquot-agent")
    assert before
    assert cluster.agent.stop(signal.SIGTERM) == 0
    cluster.wait_for_plugins(advertised=False)
    cluster.agent.start()
    cluster.wait_for_plugins()
    time.sleep(2)
    assert writes_by("aliquot-agent") == before

    cluster.admin.patch(f"/api/v1/nodes/{NODE}", {"metadata": {"annotations": {"aliquot.io/devices": None}}})
    assert len(eventually(cluster.inventory, ignoring=KeyError)) == 4


def test_an_unhealthy_device_is_avoided_until_it_recovers(cluster):
    cluster.machine.set_gpu(0, lost=True)
    cluster.machine.set_npu(PHYSICAL_IDS["310P"], health=2)
    try:
        eventually(lambda: [d.get("healthy", True) for d in cluster.inventory()] == [False, True, True, False])
        cluster.create("chip", npu("310P"))
        assert "CardNotHealth" in cluster.pending_reason("chip")
        cluster.create("first", gpu())
        assert cluster.seen_by("first")["grant"]["devices"][0]["index"] == 1
        cluster.create("second", gpu())
        cluster.pending_reason("second")
    finally:
        cluster.machine.set_gpu(0)
        cluster.machine.set_npu(PHYSICAL_IDS["310P"])
    assert cluster.seen_by("second")["grant"]["devices"][0]["index"] == 0
    assert cluster.seen_by("chip")["dev"] == [f"davinci{PHYSICAL_IDS['310P']}"]


def test_the_agent_survives_a_kubelet_restart(cluster):
    cluster.create("before", gpu(mem=1000))
    eventually(lambda: cluster.pod("before")["status"]["phase"] == "Running")
    registrations = cluster.agent.log.count("registered ")
    cluster.kubelet.restart()
    eventually(lambda: cluster.agent.log.count("registered ") >= registrations + 3)
    cluster.create("after", gpu(mem=2000))
    assert cluster.seen_by("after")["grant"]["devices"][0]["memory_mib"] == 2000
    status = cluster.pod("before")["status"]
    assert (status["phase"], status["containerStatuses"][0]["restartCount"]) == ("Running", 0)


def test_a_second_agent_refuses_to_start(cluster):
    second = run_another_agent(cluster)
    assert (second.returncode, "another Aliquot agent" in second.stderr) == (1, True)


@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "huawei.com/Ascend910"])
def test_the_agent_refuses_to_start_beside_another_plugin(cluster, resource):
    cluster.agent.stop()
    cluster.wait_for_plugins(advertised=False)
    rival = Daemon("rival", sys.executable, "-c", RIVAL, resource)
    try:
        eventually(lambda: cluster.node()["status"]["allocatable"].get(resource) == "10")
        refused = run_another_agent(cluster)
        assert refused.returncode == 1
        assert f"another device plugin offers this node's devices as {resource}" in refused.stderr
        assert "aliquot.io/devices" not in cluster.node()["metadata"]["annotations"]
    finally:
        rival.stop()
        cluster.agent.start()
        cluster.wait_for_plugins()
