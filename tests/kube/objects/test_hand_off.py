"""What the scheduler and `aliquot doctor` make of the agents' reports on NVIDIA's runtime."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.kube.agent.runtime_watcher import RuntimeWatcher
from aliquot.kube.client.api import ApiError
from aliquot.kube.inspect.doctor.hand_offs import check_reports
from aliquot.kube.inspect.live import Snapshot
from aliquot.kube.objects.hand_off import HandOffs
from aliquot.kube.objects.injection import grant_annotations
from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.kube.scheduler.cycle import SchedulingCycle
from aliquot.model.device import INVENTORY_ANNOTATION, decode_inventory, encode_inventory
from aliquot.model.hand_off import HandOff
from aliquot.placement.policy import POLICIES
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError
from aliquot.vendors.nvidia.kinds import offer_gpu
from tests.helpers import gpu, npu, pod
from tests.kube.runtimes.test_runtimes import (
    CRIO_HANDLER,
    CRIO_SOCKET,
    OPERATORS,
    RUNNING_CRIO,
    UUIDS,
    nvidia_driver,
    write,
)
from tests.kube.world import READER, World, node_object

NO_GPU = HandOff("failed", "runc is not NVIDIA's", "Set a class.", closed=True)
BARE, QUALIFIED = HandOff("ok", "UUIDs"), HandOff("ok", "CDI names", names="cdi")
OPERATOR = HandOffs(1, {"": NO_GPU, "nvidia": QUALIFIED, "nvidia-legacy": BARE}, NO_GPU)
PACKAGED = HandOffs(1, {"": BARE, "nvidia": BARE}, NO_GPU)


def reporting(name, report, kind="nvidia", edit=lambda text: text):
    node = node_object(name, kind)
    inventory = encode_inventory(decode_inventory(node.metadata.annotations[INVENTORY_ANNOTATION]), report)
    return replace(node, metadata=replace(node.metadata, annotations={INVENTORY_ANNOTATION: edit(inventory)}))


@pytest.mark.parametrize(
    ("report", "runtime_class", "visible"),
    [
        (OPERATOR, "nvidia", "runtime.nvidia.com/gpu=a/0,runtime.nvidia.com/gpu=a/1"),
        (OPERATOR, "nvidia-legacy", "a/0,a/1"),
        (PACKAGED, "nvidia", "a/0,a/1"),
        (None, "nvidia", "a/0,a/1"),  # an older agent
    ],
)
def test_gpus_are_named_for_the_node_and_the_pods_class_and_the_grant_is_as_before(report, runtime_class, visible):
    world = World(reporting("a", report))
    created = world.create(pod(gpu(2), runtimeClassName=runtime_class))
    grants = world.cycle.begin_bind(created, "a", world.tick()).grants
    annotations = grant_annotations(grants, Config(), world.cycle.gpu_names(created, "a"))
    assert annotations == grant_annotations(grants, Config()) | {"gpus.grant.aliquot.io/main": visible}


def test_the_setting_reaches_a_node_whose_agent_is_older():
    cache = SchedulerCache(PodReader(Config(node_gpu_names={"a": "cdi"})), POLICIES["hami"])
    created = World().create(pod(gpu()))
    assert [SchedulingCycle(cache).gpu_names(created, node) for node in "ab"] == ["cdi", "uuid"]


def test_an_older_scheduler_finds_the_inventory_that_it_knows():
    before = json.loads(node_object("a", "nvidia").metadata.annotations[INVENTORY_ANNOTATION])
    after = json.loads(reporting("a", OPERATOR).metadata.annotations[INVENTORY_ANNOTATION])
    del after["hand_offs"]
    assert (after, list(before), before["version"]) == (before, ["version", "devices"], 1)


def test_pods_pass_over_a_node_where_they_would_get_no_gpu():
    world = World(reporting("a", OPERATOR), reporting("b", PACKAGED), reporting("c", OPERATOR, "Ascend310P"))
    assert world.schedule(pod(gpu(2), "first")) == "b"
    second = world.create(pod(gpu(), "second"))
    assert world.filter(second).refused["a"] == "the pod would get no GPU: runc is not NVIDIA's. Set a class"
    with pytest.raises(InputError, match="on a the pod would get no GPU"):
        world.cycle.begin_bind(second, "a", world.tick())
    assert world.schedule(pod(gpu(), "own-class", runtimeClassName="nvidia")) == "a"
    assert world.schedule(pod(npu("310P"), "chip")) == "c"


def test_a_waiting_pod_is_woken_when_the_node_opens_and_not_before():
    world = World(reporting("a", OPERATOR))
    world.schedule(pod(gpu(), "holder", runtimeClassName="nvidia"))
    world.schedule(pod(gpu(), "waiting"))
    world.delete("holder")
    world.deliver()
    assert world.cache.unschedulable.to_wake(world.tick()) == []
    world.cache.node_changed(reporting("a", PACKAGED))
    assert [each.name for each in world.cache.unschedulable.to_wake(world.tick())] == ["waiting"]


@pytest.mark.parametrize(("runtime_class", "evicts"), [("nvidia", True), ("", False)])
def test_nobody_is_evicted_from_a_node_that_is_closed_to_the_pod(runtime_class, evicts):
    world = World(reporting("a", OPERATOR))
    world.schedule(pod(gpu(2), "low", runtimeClassName="nvidia"))
    urgent = world.create(pod(gpu(), "urgent", priority=100, runtimeClassName=runtime_class))
    world.filter(urgent)
    world.cycle.preempt(urgent, {"a": frozenset({"low"})}, world.tick())
    assert bool(asyncio.run(world.cache.preemption.next_nomination(world.tick(10)))) == evicts


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [('"hand_offs":{"version":1', '"hand_offs":{"version":2', "has version 2"), ('"cdi"', '"dra"', "is malformed")],
)
def test_a_report_that_cannot_be_read_closes_the_node(old, new, said):
    world = World(reporting("a", OPERATOR, edit=lambda text: text.replace(old, new)))
    assert said in world.schedule(pod(gpu(), runtimeClassName="nvidia-legacy"))


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ((PACKAGED, PACKAGED), [("ok", "on n0, n1: UUIDs")]),
        ((PACKAGED, OPERATOR), [("failed", "on n1: runc is not NVIDIA's")]),
        ((None, PACKAGED), [("skipped", "on n0: its agent is too old to report it")]),
    ],
)
def test_doctor_says_ok_only_if_every_gpu_node_does(reports, expected):
    nodes = [reporting(f"n{number}", report) for number, report in enumerate(reports)]
    nodes.append(node_object("chips", "Ascend310P"))
    checks = check_reports(Snapshot(nodes, [], World(*nodes).cache.fleet), READER.config)
    assert [(check.status, check.detail) for check in checks] == expected


class OlderRole:
    """An API server that doesn't let the agent list RuntimeClasses."""

    async def get(self, *_):
        raise ApiError(403, "forbidden")


@pytest.mark.parametrize("avoids", [True, False])
def test_an_agent_with_an_older_role_reports_and_holds_to_that_while_the_engine_restarts(tmp_path, avoids):
    write(tmp_path, OPERATORS | RUNNING_CRIO | CRIO_HANDLER)
    watcher = RuntimeWatcher(OlderRole(), Config(avoids_failing_runtimes=avoids), "a", tmp_path)

    gpus = [offer_gpu(Config().offer, uuid, "A100", index, 1024) for index, uuid in enumerate(UUIDS)]

    async def look_twice():
        loop = asyncio.get_running_loop()  # It ends the watch, as the agent's task group does.
        first = await watcher.report(loop, None, nvidia_driver(), gpus)
        (tmp_path / CRIO_SOCKET[1:]).unlink()
        return first, await watcher.report(loop, None, nvidia_driver(), gpus)

    first, second = asyncio.run(look_twice())
    assert (first.of("nvidia").names, first.of(None).status, first.of(None).closed) == ("cdi", "failed", avoids)
    assert second == first
