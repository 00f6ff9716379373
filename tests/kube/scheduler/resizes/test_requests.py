"""Resizing a running pod. A GPU here has 16000 MiB."""

import pytest
from msgspec.structs import replace

from aliquot.kube.objects import resizes
from aliquot.kube.objects.resizes import Record
from aliquot.podspec.pod import PodStatus
from tests.helpers import container, gpu, npu, pod
from tests.kube.scheduler.resizes.resizing import ResizingWorld, able_node, sliced
from tests.kube.world import node_object


@pytest.fixture
def world():
    world = ResizingWorld()
    world.run(sliced("a", 4000, cores=30))
    world.run(sliced("b", 6000, cores=30))
    return world


def test_a_pod_grows_into_free_room_and_its_grant_says_so(world):
    assert world.resize("a", 10000, cores=70) is None
    assert world.limits["a"] == ("n/0", 10000, 70)
    assert (world.grant("a")["memory_mib"], world.grant("a")["cores"]) == (10000, 70)
    assert [event.message for event in world.told] == ["main had 4000 MiB and 30%, and now has 10000 MiB and 70%"]
    assert not world.start_bind(sliced("c", 1))
    assert not world.cache.resizer.pods.by_uid


@pytest.mark.parametrize(
    ("size", "cause", "message"),
    [
        ({"memory_mib": 10001}, "no-room", "has room for 10000 MiB, not 10001"),
        ({"memory_mib": 16001}, "impossible", "has only 16000 MiB"),
        ({"cores": 71}, "no-room", "has room for 70% of its compute"),
        ({"memory_mib": 3000, "cores": 71}, "no-room", "has room for 70%"),
        ({"memory_mib": 1999}, "holds-more", "it holds 2000 MiB"),
        ({"memory_mib": 1999, "cores": 60}, "holds-more", "it holds 2000 MiB"),
        ({}, "impossible", "has no size"),
    ],
)
def test_a_refusal_leaves_the_old_size_and_keeps_no_room(world, size, cause, message):
    world.allocate("a", 2000)
    refusal = world.resize("a", **size)
    assert refusal.cause == cause
    assert message in refusal.message
    assert world.limits["a"] == ("n/0", 4000, 30)
    assert world.reasons() == ["ResizeRefused"]
    assert world.start_bind(sliced("c", 6000, cores=40))


def test_growth_is_reserved_before_it_is_written(world):
    world.ask("a", 10000)
    world.deliver()
    world.decide()
    assert not world.start_bind(sliced("c", 1))


def test_a_shrink_frees_room_only_once_the_agent_has_confirmed_it(world):
    world.silent.add("b")
    world.ask("b", 1000)
    world.settle()
    assert not world.start_bind(sliced("c", 11000))
    world.fail_over()
    assert not world.filter(world.pods["c"]).nodes
    world.silent.clear()
    world.settle()
    assert [woken.name for woken in world.cache.unschedulable.to_wake(world.tick())] == ["c"]


def test_memory_can_grow_on_a_gpu_whose_compute_is_all_promised_to_others():
    world = ResizingWorld()
    for name, cores in (("a", 0), ("b", 50), ("c", 50)):
        world.run(sliced(name, 1000, cores))
    assert world.resize("a", 5000) is None


def test_all_of_the_compute_needs_the_gpu_alone():
    world = ResizingWorld()
    world.run(sliced("a", 1000))
    world.run(sliced("b", 1000))
    assert "100% needs device 0 (GPU) alone" in world.resize("a", cores=100).message
    world.delete("b")
    assert world.resize("a", cores=100) is None


def test_growth_is_charged_to_a_quota_and_a_shrink_is_allowed_over_it(world):
    world.set_quota("team", {"nvidia.com/gpumem": 12000, "nvidia.com/gpucores": 70})
    assert world.resize("a", 6001).message == "it needs 2001 MiB more, and the ResourceQuota team has 2000 left."
    assert world.resize("a", cores=41).cause == "no-room"
    assert world.resize("a", 6000) is None
    assert not world.start_bind(sliced("c", 1))
    world.set_quota("team", {"nvidia.com/gpumem": 1000})
    assert world.resize("a", 5000, cores=60) is None


def test_a_write_that_the_api_server_refuses_gives_its_room_back(world):
    world.ask("a", 10000)
    world.deliver()
    world.decide()
    world.cache.resizer.write_refused(world.in_flight.pop(), world.tick())
    world.decide()
    assert not world.in_flight
    assert world.start_bind(sliced("c", 6000))


def test_a_withdrawn_request_gives_its_room_back_once_its_write_is_void(world):
    world.ask("a", 10000)
    world.deliver()
    world.decide()
    kept = dict(world.pods["a"].metadata.annotations)
    del kept[resizes.REQUEST_ANNOTATION]
    world.edit("a", annotations=kept)
    world.settle()
    assert world.limits["a"] == ("n/0", 4000, 30)
    assert world.start_bind(sliced("c", 6000))


@pytest.mark.parametrize("text", ["12Gi", "{}", '{"version": 2, "id": "x"}', '{"version": 1, "id": "x", "memory": 1}'])
def test_a_request_that_cannot_be_read_is_told_of_once(world, text):
    world.annotate("a", {resizes.REQUEST_ANNOTATION: text})
    world.settle()
    world.edit("a")
    world.settle()
    assert world.reasons() == ["ResizeRefused"]
    assert "aliquot.io/resize can't be read" in world.told[0].message


def test_a_record_of_a_later_version_closes_the_node(world):
    world.annotate("a", {resizes.RECORD_ANNOTATION: '{"version": 2}'})
    world.deliver()
    assert not world.start_bind(sliced("c", 1))


@pytest.mark.parametrize(
    ("node", "manifest", "message"),
    [
        (able_node(kind="Ascend910B2"), pod(npu("910B2", memory=16000)), "the template vir06_1c_16g"),
        (able_node(kind="Ascend910B2"), pod(npu("910B2")), "a whole NPU"),
        (node_object("n", "nvidia"), sliced("pod", 1000), "the agent on n can't resize"),
        (able_node(), pod(initContainers=[container("load", gpu(mem=1000))]), "only its init containers"),
        (able_node(), pod(containers=[container(name, gpu(mem=1000)) for name in "xy"]), "Name the container: x or y"),
    ],
)
def test_what_cannot_be_resized_is_refused_with_the_reason(node, manifest, message):
    world = ResizingWorld(node)
    assert world.schedule(manifest) == "n"
    refusal = world.resize("pod", 2000)
    assert refusal.cause == "impossible"
    assert message in refusal.message


def test_a_pod_that_has_not_started_can_be_tried_again_later(world):
    world._store(replace(world.pods["a"], status=PodStatus("Pending")))
    assert world.resize("a", 5000).cause == "busy"


def test_a_request_is_served_once_however_often_the_leader_changes(world):
    assert world.resize("a", 5000) is None
    world.fail_over()
    world.settle()
    assert world.read(Record, "a").steps == 1


def test_a_refusal_of_any_length_leaves_the_pod_counted_and_its_node_open():
    world = ResizingWorld(able_node(count=2))
    world.schedule(pod(containers=[container(f"{index:x<63}", gpu(mem=100)) for index in range(16)]))
    world.ask("pod", 2000)
    world.deliver()
    world.decide()
    world.land(world.in_flight.pop())
    assert world.start_bind(sliced("other", 1000))
    assert "Name the container" in world.read(Record, "pod").answer.refusal.message
