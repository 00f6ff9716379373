"""Our extender behind the real kube-scheduler, on nodes that have no kubelet."""

import json
import time

import pytest

from aliquot.config.config import Config
from aliquot.vendors.ascend.kinds import chips_in, offer_npu
from aliquot.vendors.nvidia.kinds import offer_gpu
from tests.cluster.control_plane import Client, RefusedError
from tests.helpers import container, eventually, gpu, npu

FAKE = {"pool": "fake"}
CONFIG = Config()


def node(name, kind="nvidia", resource=None, **labels):
    chip, id = chips_in(CONFIG.kinds).get(kind), f"{name}-device"
    device = offer_npu(CONFIG.offer, id, kind, 0, chip) if chip else offer_gpu(CONFIG.offer, id, "NVIDIA A10", 0, 24576)
    return name, (device,), resource or CONFIG.kinds[kind].resources.count, labels


def test_the_only_node_with_room_among_200_is_found(cluster):
    kinds = {"nvidia": gpu(), "Ascend910B3": npu("910B3"), "Ascend310P": npu("310P")}
    nodes = [node(f"node-{n:03}", list(kinds)[n % 3]) for n in range(200)]
    cluster.add_nodes(nodes)
    for name, (device,), _, _ in nodes:
        cluster.create(f"filler-{name}", kinds[device.kind], nodeSelector=FAKE)
    fillers = {cluster.bound(f"filler-{name}"): f"filler-{name}" for name, *_ in nodes}
    assert len(fillers) == 200

    cluster.create("no-room", npu("910B3", memory=2000), nodeSelector=FAKE)
    reason = cluster.pending_reason("no-room")
    assert '67 container "main" needs a vir05_1c_16g slice (16384 MiB)' in reason
    assert "the most free is 0 MiB" in reason
    cluster.force_delete("no-room")

    for free, limits in (
        ("node-198", gpu(mem=3000)),
        ("node-001", npu("910", memory=2000)),
        ("node-101", npu("310P", memory=1024)),
    ):
        cluster.force_delete(fillers[free])
        cluster.create(f"for-{free}", limits, nodeSelector=FAKE)
        assert cluster.bound(f"for-{free}") == free


def test_preferred_affinity_outweighs_packing(cluster):
    cluster.add_nodes([node("a", zone="a"), node("b", zone="b"), node("c", zone="c")])

    def prefer(name, zone, memory_mib, cores):
        term = {"weight": 1, "preference": {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}}
        affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
        cluster.create(name, gpu(mem=memory_mib, cores=cores), nodeSelector=FAKE, affinity=affinity)
        return cluster.bound(name)

    assert prefer("first", "a", 4576, 20) == "a"
    assert prefer("second", "c", 20000, 80) == "c"
    # Its preferred node is full, so the policy breaks the tie between the others.
    # It fills node a exactly. A looser fit would turn on what the policy has learnt from earlier tests' pods.
    assert prefer("third", "c", 20000, 80) == "a"


def test_spread_constraints_count_and_racing_binds_never_overcommit(cluster):
    cluster.add_nodes([node(name, zone=name) for name in "abc"])
    spread = {
        "maxSkew": 1,
        "topologyKey": "zone",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "x"}},
    }
    names = [f"spread-{n}" for n in range(8)]
    for name in names[:3]:
        cluster.create(name, gpu(mem=12000), labels={"app": "x"}, nodeSelector=FAKE, topologySpreadConstraints=[spread])
    assert sorted(map(cluster.bound, names[:3])) == ["a", "b", "c"]

    cluster.kube_scheduler.stop()
    for name in names[3:]:
        cluster.create(name, gpu(mem=12000), labels={"app": "x"}, nodeSelector=FAKE, topologySpreadConstraints=[spread])
    cluster.kube_scheduler.start()

    def outcomes():
        pods = [cluster.pod(name) for name in names]
        return sorted(
            p["spec"].get("nodeName") or p["status"].get("conditions", [{}])[0].get("reason", "") for p in pods
        )

    eventually(lambda: outcomes() == ["Unschedulable", "Unschedulable", "a", "a", "b", "b", "c", "c"])


def test_a_node_is_used_only_once_its_resource_is_allocatable(cluster):
    cluster.add_nodes([node("bare", resource="example.com/other")])
    cluster.create("waits", gpu(), nodeSelector=FAKE)
    assert "NoSuchDevice" in cluster.pending_reason("waits")
    cluster.admin.patch("/api/v1/nodes/bare/status", {"status": {"allocatable": {"nvidia.com/gpu": "10"}}})
    assert cluster.bound("waits") == "bare"


def test_a_bind_whose_reply_is_lost_keeps_its_slice(cluster):
    cluster.add_nodes([node("only")])
    cluster.proxy.watch_delay_s, cluster.proxy.next_bind = 3, "lose reply"
    cluster.create("first", gpu(), nodeSelector=FAKE)
    cluster.bound("first")
    cluster.create("second", gpu(), nodeSelector=FAKE)
    assert "the most free is 0 MiB" in cluster.pending_reason("second")
    assert "default/first may have succeeded" in cluster.scheduler.log
    time.sleep(4)
    assert "nodeName" not in cluster.pod("second")["spec"]


def test_a_bind_that_never_arrived_frees_its_slice_and_cannot_arrive_later(cluster):
    cluster.add_nodes([node("only")])
    cluster.proxy.next_bind = "hold"
    cluster.create("stuck", gpu(), nodeSelector=FAKE | {"kubernetes.io/hostname": "only"})
    path, token, body = eventually(lambda: cluster.proxy.held_bind)
    assert cluster.bound("stuck") == "only"
    with pytest.raises(RefusedError, match=r"409.*ResourceVersion in precondition"):
        Client(token).post(path, json.loads(body))


def test_a_restarted_scheduler_knows_who_holds_and_who_waits(cluster):
    cluster.add_nodes([node("only")])
    cluster.create("holder", gpu(mem=20000), nodeSelector=FAKE)
    cluster.bound("holder")
    cluster.create("waiter", gpu(mem=20000), nodeSelector=FAKE)
    cluster.pending_reason("waiter")
    cluster.scheduler.restart()
    cluster.wait_for_scheduler()
    cluster.create("late", gpu(mem=5000), nodeSelector=FAKE)
    assert "the most free is 4576 MiB" in cluster.pending_reason("late")
    cluster.force_delete("late")
    cluster.proxy.watch_delay_s = 2
    cluster.force_delete("holder")
    assert cluster.bound("waiter") == "only"


def test_a_pod_that_ended_while_the_watch_was_down_is_not_leaked(cluster):
    cluster.add_nodes([node("only")])
    cluster.create("holder", gpu(), nodeSelector=FAKE)
    cluster.bound("holder")
    cluster.proxy.expire_watches()
    cluster.force_delete("holder")
    cluster.create("next", gpu(), nodeSelector=FAKE)
    assert cluster.bound("next") == "only"


def test_the_largest_pod_does_not_break_the_watch(cluster):
    cluster.add_nodes([node("only")])
    cluster.create("holder", nodeSelector=FAKE, containers=[container("main", gpu(), args=["<" * 450_000] * 2)])
    cluster.bound("holder")
    cluster.force_delete("holder")
    cluster.create("next", gpu(), nodeSelector=FAKE)
    assert cluster.bound("next") == "only"
