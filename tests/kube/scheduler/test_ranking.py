"""The scores for pods whose node is kube-scheduler's to choose. tests/cluster/test_ranking.py has the real one."""

import asyncio
from types import SimpleNamespace

import msgspec
import pytest
from aiohttp.test_utils import TestClient, TestServer
from msgspec.structs import replace

from aliquot.kube.objects.nodes import NodeObject, NodeSpec, NodeStatus
from aliquot.kube.scheduler import ranking
from aliquot.kube.scheduler.cache import RESERVATION_S
from aliquot.kube.scheduler.extender import extender_app, rank_reply
from aliquot.kube.scheduler.metrics import Metrics
from aliquot.kube.scheduler.ranking import CHOICE_S
from aliquot.podspec.pod import Metadata, Taint
from tests.helpers import gpu, pod
from tests.kube.world import World, node_object

SOFT = {"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}


def gpu_node(name, cpus, allocatable_gpus="10"):
    status = NodeStatus({"cpu": str(cpus), "nvidia.com/gpu": allocatable_gpus})
    return replace(node_object(name, "nvidia", 1), status=status)


def cpu_node(name, *taints):
    return NodeObject(Metadata(name), NodeSpec(taints), NodeStatus({"cpu": "8"}))


def scores(world, created, nodes):
    reply = rank_reply(world.cycle.ranker.rank(created, nodes, world.tick()))
    return {each["Host"]: each["Score"] for each in msgspec.json.decode(reply.body)}


def rank(world, manifest):
    return scores(world, world.create(manifest), list(world.nodes))


def see_bound(world, name, node):
    unbound = world.pods[name]
    world.cache.pod_changed(replace(unbound, spec=replace(unbound.spec, node_name=node)))


def cpus_taken(world):
    return {name: state.cpu_milli // 1000 for name, state in world.cache.fleet.nodes.items() if state.cpu_milli}


def test_every_node_that_fits_has_a_score_of_its_own_in_the_policys_order():
    world = World(*(node_object(name, "nvidia", 1) for name in "abcd"), policy="binpack")
    for name, memory_mib in (("b", 4000), ("c", 15000), ("d", 8000)):
        world.schedule(pod(gpu(mem=memory_mib), name, {"nvidia.com/use-gpuuuid": f"{name}/0"}))
    soft = world.create(pod(gpu(mem=2000), **SOFT))
    nodes = world.filter(soft).nodes
    assert scores(world, soft, nodes) == {"d": 3, "b": 2, "a": 1}


@pytest.mark.parametrize("ending", ["bind", "deletion", "time"])
def test_the_next_decision_waits_until_the_chosen_node_is_known(ending):
    world = World(node_object("a", "nvidia"), node_object("b", "nvidia"))
    world.filter(world.create(pod(gpu(), "plain")))
    assert not world.cycle.ranker.awaits_choice(world.tick())
    soft = world.create(pod(gpu(), "soft", **SOFT))
    nodes = world.filter(soft).nodes
    assert world.cycle.ranker.awaits_choice(world.tick())
    if ending == "bind":
        world.bind(soft, nodes)
    elif ending == "deletion":
        world.cache.remove_pod("soft")
    else:
        world.tick(CHOICE_S)
    assert not world.cycle.ranker.awaits_choice(world.tick())


@pytest.mark.parametrize(("verb", "limits"), [("/filter", gpu() | {"cpu": 3}), ("/rank", {"cpu": 3})])
def test_a_call_that_overtakes_the_last_pods_bind_is_answered_as_if_it_had_not(verb, limits, monkeypatch):
    monkeypatch.setattr(ranking, "CHOICE_S", 600)
    world = World(gpu_node("a", 4), gpu_node("b", 4))
    leader = SimpleNamespace(cycle=world.cycle)
    replica = SimpleNamespace(
        leader=leader, wait_for_leader=lambda: asyncio.sleep(0, leader), metrics=Metrics(lambda: world.cache)
    )
    soft = world.create(pod(gpu() | {"cpu": 3}, "soft", **SOFT))

    async def run():
        async with TestClient(TestServer(extender_app(replica))) as client:

            async def call(path, about):
                response = await client.post(path, data=msgspec.json.encode({"Pod": about, "NodeNames": ["a", "b"]}))
                return await response.json()

            await call("/filter", soft)
            assert await call("/rank", soft) == [{"Host": "a", "Score": 2}, {"Host": "b", "Score": 1}]
            early = asyncio.create_task(call(verb, world.create(pod(limits, "next"))))
            await asyncio.wait([early], timeout=0.05)
            world.cycle.begin_bind(soft, "a", world.tick())
            await early

    asyncio.run(run())
    assert cpus_taken(world) == {"a": 3, "b": 3}


def test_a_cpu_pod_counts_once_from_its_rank_until_it_is_seen_elsewhere_or_lapses():
    world = World(gpu_node("a", 4), gpu_node("b", 4), policy="binpack")
    assert [rank(world, pod({"cpu": 3}, name)) for name in ("first", "first", "second")] == [{"a": 1}] * 2 + [{"b": 1}]
    assert cpus_taken(world) == {"a": 3, "b": 3}
    see_bound(world, "first", "b")
    assert cpus_taken(world) == {"b": 6}
    assert rank(world, pod({"cpu": 3}, "first")) == {}  # The call was overtaken by the watch.
    world.cache.expire(world.tick(RESERVATION_S + 1))
    assert cpus_taken(world) == {"b": 3}


def test_a_cpu_pod_with_a_preference_is_waited_for_and_counts_where_it_is_seen():
    world = World(gpu_node("a", 4), gpu_node("b", 4))
    assert rank(world, pod({"cpu": 3}, **SOFT)) == {"a": 2, "b": 1}
    assert world.cycle.ranker.awaits_choice(world.tick())
    see_bound(world, "pod", "b")
    assert not world.cycle.ranker.awaits_choice(world.tick())
    assert cpus_taken(world) == {"b": 3}


@pytest.mark.parametrize("policy", ["least-waste", "binpack"])
def test_nodes_with_no_devices_come_first_and_those_whose_agent_is_down_last(policy):
    withdrawn = gpu_node("withdrawn", 64, allocatable_gpus="0")
    world = World(withdrawn, gpu_node("gpus", 64), cpu_node("x"), cpu_node("y"), policy=policy)
    assert rank(world, pod({"cpu": 1})) == {"x": 1, "y": 1}
    assert rank(world, pod({"cpu": 1}, **SOFT)) == {"x": 2, "y": 2, "gpus": 1}
    del world.nodes["x"], world.nodes["y"]
    assert rank(world, pod({"cpu": 1})) == {"gpus": 1}


def test_a_cpu_pod_is_assumed_where_soft_taints_will_send_it():
    world = World(cpu_node("x", Taint("draining", effect="PreferNoSchedule")), gpu_node("gpus", 4))
    assert rank(world, pod({"cpu": 1}, tolerations=[{"operator": "Exists"}])) == {"x": 1}
    assert rank(world, pod({"cpu": 1})) == {"gpus": 1}


def test_a_device_pod_that_was_not_filtered_is_given_nothing():
    world = World(gpu_node("a", 4), gpu_node("b", 4))
    assert rank(world, pod(gpu() | {"cpu": 1}, **SOFT)) == {}
    assert cpus_taken(world) == {}


def test_the_ranking_follows_a_large_fleet_whose_nodes_come_fill_and_go():
    world = World(*(gpu_node(f"n{number:03}", 4) for number in range(300)))
    assert len(rank(world, pod({"cpu": 3}, "first", **SOFT))) == 300
    see_bound(world, "first", "n007")
    assert set(world.nodes) - set(rank(world, pod({"cpu": 3}, **SOFT))) == {"n007"}
    world.nodes["new"] = gpu_node("new", 4)
    world.cache.node_changed(world.nodes["new"])
    assert "new" in rank(world, pod({"cpu": 3}, **SOFT))
    world.cache.node_changed(gpu_node("n008", 4, allocatable_gpus="0"))
    assert set(world.nodes) - set(rank(world, pod({"cpu": 3}, **SOFT))) == {"n007", "n008"}
    assert scores(world, world.pods["pod"], ["n001", "n007"]) == {"n001": 1}
