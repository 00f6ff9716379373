"""Soft slices, from a pod's spec to its grant."""

import json

import pytest

from aliquot.kube.defrag.planner import plan_to_free
from aliquot.kube.webhook.mutation import mutate_pod
from aliquot.model.device import INVENTORY_ANNOTATION
from aliquot.podspec.claim_requests import read_claims
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.documents import convert
from aliquot.support.errors import InputError
from aliquot.vendors.ascend.catalog import CHIPS
from tests.claims import WITH_DRA, claim_spec, claiming, user
from tests.helpers import gpu, npu, pod
from tests.kube.defrag.moves import MOVABLE, MovingWorld, replica
from tests.kube.scheduler.autoscaling.cloud import TYPE, Cloud, machine
from tests.kube.scheduler.preemption.test_preemption import preempt_for
from tests.kube.world import READER, World, node_object
from tests.planning import chips, config_from, node, plan, where

MODE = "huawei.com/vnpu-mode"
SOFT = {MODE: "hami-core"}
ALL_SOFT = config_from({"vnpus": {"hamiVnpuCore": True}})
SOFT_NODE = node(chips("910B3", mode="soft"))


def soft(name="pod", chip="910B3", count=1, spec=None, **sizes):
    return pod(npu(chip, count, **sizes), name, SOFT, **spec or {})


def sizes(planned):
    devices = [device for each in planned["containers"] for device in each["devices"]]
    return [(device["memory_mib"], device["cores"], device["template"]) for device in devices]


@pytest.mark.parametrize(
    ("chip", "count", "written", "expected"),
    [
        ("910B3", 1, {"memory": 28672, "core": 40}, [(28672, 40, None)]),
        ("910B", 1, {"memory": "17Gi"}, [(17408, 0, None)]),
        ("910B3", None, {"memory": 1}, [(1, 0, None)]),
        ("910B3", 1, {}, [(65536, 0, None)]),
        ("910B3", 1, {"memory": 0, "core": 7}, [(65536, 7, None)]),
        ("910B3", 2, {"memory": 30000, "core": 50}, [(30000, 50, None)] * 2),
        ("910C", 1, {"memory": 5000}, [(5000, 0, None)]),
        ("310P", 1, {"memory": 24576}, [(21527, 0, None)]),
    ],
)
def test_a_pod_gets_what_it_asks_for_with_hamis_defaults(chip, count, written, expected):
    manifest = soft("pod", chip, count, **written)
    nodes = node(chips(chip, 2, mode="soft"))
    assert sizes(plan([manifest], nodes)[0]) == expected
    mutate_pod(manifest, READER)
    (admitted,) = plan([manifest], nodes)
    assert (sizes(admitted), admitted["warnings"]) == (expected, [])
    assert "ASCEND_VNPU_SPECS" not in json.dumps(manifest)


@pytest.mark.parametrize("chip", [chip.word.removeprefix("Ascend") for chip in CHIPS])
def test_every_chip_but_a_950_has_soft_slices(chip):
    (planned,) = plan([soft(chip=chip, memory=1234, core=13)], node(chips(chip)), config=ALL_SOFT)
    if chip.startswith("950"):
        assert (planned["status"], "has no soft mode" in planned["reason"]) == ("refused", True)
    else:
        assert sizes(planned) == [(1234, 13, None)]


def test_a_chip_takes_slices_until_its_memory_or_compute_runs_out():
    pods = [soft(f"p{n}", memory=17408, core=30) for n in range(4)]
    pods += [soft("busy", memory=1, core=11), soft("rest", memory=13312, core=10)]
    planned = plan(pods, SOFT_NODE)
    assert where(planned) == ["n-0/0"] * 3 + ["pending", "pending", "n-0/0"]
    needs = "needs a soft slice of 1 Ascend910B3 with 17408 MiB and 30% compute"
    assert f"{needs}: it takes 17408 MiB of a device, and the most free is 13312 MiB" in planned[3]["reason"]


@pytest.mark.parametrize(
    ("manifest", "nodes", "status", "says"),
    [
        (soft(memory=100), node(chips("910B3")), "pending", "0 are in soft mode. The node needs hami-vnpu-core: true"),
        (pod(npu("910B3", memory=100), "pod", {MODE: "template"}), SOFT_NODE, "pending", f"{MODE}: hami-core"),
        (soft(memory=65537), SOFT_NODE, "refused", "one Ascend910B3 has 65536"),
        (soft(core=101), SOFT_NODE, "refused", "Write a percentage"),
        (pod(npu("910B3") | gpu(), annotations=SOFT), SOFT_NODE, "refused", "Put them in two containers"),
    ],
)
def test_a_pod_is_told_why_it_gets_none(manifest, nodes, status, says):
    (planned,) = plan([manifest], nodes)
    assert (planned["status"], says in planned["reason"]) == (status, True), planned["reason"]


def test_a_whole_chip_and_soft_slices_exclude_each_other():
    whole, small = pod(npu("910B3"), "whole"), soft(memory=1)
    assert where(plan([whole, small], SOFT_NODE)) == ["n-0/0", "pending"]
    assert where(plan([small, whole], SOFT_NODE)) == ["n-0/0", "pending"]


@pytest.mark.parametrize(("config", "mode"), [(ALL_SOFT, {}), (None, {"mode": "soft"})])
@pytest.mark.parametrize(
    ("count", "written", "expected"),
    [
        (1, {"memory": 17408}, [(17408, 0, None)]),
        (1, {"memory": 40000, "core": 30}, [(40000, 30, None)]),  # more than any template has
        (1, {"core": 30}, [(65536, 30, None)]),
        (2, {"memory": 4096}, [(4096, 0, None)] * 2),
        (1, {}, [(65536, 100, None)]),
        (1, {"memory": 0}, [(65536, 100, None)]),
        (1, {"memory": 65536, "core": 100}, [(65536, 100, None)]),
    ],
)
def test_where_every_chip_is_soft_a_pod_needs_no_annotation(config, mode, count, written, expected):
    manifest = pod(npu("910B3", count, **written))
    nodes = node(chips("910B3", 2, **mode))
    assert sizes(plan([manifest], nodes, config=config)[0]) == expected
    mutate_pod(manifest, PodReader(ALL_SOFT))
    assert sizes(plan([manifest], nodes, config=config)[0]) == expected


def test_where_only_some_nodes_are_soft_a_pod_with_no_annotation_needs_a_template():
    asks = pod(npu("910B3", memory=17408))
    (planned,) = plan([asks], SOFT_NODE, node(chips("910B3"), name="templates"))
    assert sizes(planned) == [(32768, 50, "vir10_3c_32g")]
    one_soft_node = config_from({"nodes": [{"name": "n", "hami-vnpu-core": True}]})
    assert where(plan([asks], SOFT_NODE, config=one_soft_node)) == ["pending"]


@pytest.mark.parametrize(
    ("everywhere", "own", "expected"),
    [
        ({}, {"hami-vnpu-core": True}, (True, None, 1)),
        ({"hamiVnpuCore": True}, {"hami-vnpu-core": False}, (False, None, 1)),
        ({"hamiVnpuCore": True, "deviceCoreScaling": 2}, {}, (True, None, 2)),
        ({"hamiVnpuMode": "hami-core", "hamiVnpuCore": False, "deviceSplitCount": 20}, {}, (True, 20, 1)),
        ({"deviceCoreScaling": 2}, {"hamiVnpuMode": "hamiCore", "deviceCoreScaling": 0.5}, (True, None, 1)),
    ],
)
def test_hamis_settings(everywhere, own, expected):
    config = config_from({"nodes": [{"name": "a", **own}]}, {"vnpus": everywhere})
    offer = config.offer_on("a")
    assert (offer.soft_chips, offer.soft_slots, offer.soft_core_scaling, config.warnings) == (*expected, ())
    assert config.kinds["Ascend910B3"].soft_by_default == (offer.soft_chips and config.offer.soft_chips)


def test_another_mode_of_hamis_is_named_and_not_used():
    config = config_from({"vnpus": {"hamiVnpuMode": "enpu"}})
    assert (config.offer.soft_chips, "enpu is not supported" in config.warnings[0]) == (False, True)


@pytest.mark.parametrize(("settings", "placed"), [({}, 5), ({"deviceCoreScaling": 3}, 10), ({"vDeviceCount": 2}, 2)])
def test_slots_and_compute_follow_the_nodes_settings(settings, placed):
    config = config_from({"nodes": [{"name": "n", "hami-vnpu-core": True, **settings}]})
    pods = [soft(f"p{n}", memory=1, core=20) for n in range(12)]
    assert where(plan(pods, node(chips("910B3")), config=config)).count("n-0/0") == placed


@pytest.mark.parametrize("described", [node(chips("950PR", mode="soft")), SOFT_NODE | {"virtual_machine": True}])
def test_a_nodes_file_cant_make_a_chip_soft_that_no_agent_could(described):
    with pytest.raises(InputError, match=r"mode: .* Remove it"):
        plan([soft()], described)


def test_containers_can_share_a_claims_soft_slice_but_not_have_a_gpu_too():
    specs = {"gpu": claim_spec("ascend910b3.aliquot.io", memory="17Gi")}

    def read(*containers, annotations=SOFT):
        manifest = claiming(containers=list(containers), annotations=annotations)
        return read_claims(convert(manifest, Pod), specs, PodReader(WITH_DRA))

    assert len(read(user("a", "gpu"), user("b", "gpu"))) == 1
    with pytest.raises(InputError, match="only one of them open it"):
        read(user("a", "gpu"), user("b", "gpu"), annotations={})
    with pytest.raises(InputError, match="Put them in two containers"):
        read(user("a", "gpu", limits=gpu()))


def soft_node(name="n"):
    return node_object(name, "Ascend910B2", 1, soft=True, whole_only=True)


def test_a_restarted_scheduler_counts_the_slices_and_a_quota_what_was_asked_for():
    world = World(soft_node())
    world.set_quota("q", {"huawei.com/Ascend910B2-memory": 35000})
    assert [world.schedule(soft(name, "910B2", memory=17408)) for name in "ab"] == ["n", "n"]
    world.restart()
    assert "needs 185, and 184 are left" in world.schedule(soft("c", "910B2", memory=185))
    assert world.schedule(soft("d", "910B2", memory=184)) == "n"
    world.audit()
    grant = json.loads(world.pods["a"].metadata.annotations["grant.aliquot.io/main"])
    assert (grant["version"], grant["devices"][0]["mode"]) == (2, "soft")


@pytest.mark.parametrize(
    ("asks", "victims"),
    [({"memory": 20000}, {"large"}), ({"memory": 1, "core": 50}, {"busy"}), ({}, {"large", "busy", "small"})],
)
def test_preemption_frees_what_a_soft_slice_needs_and_no_more(asks, victims):
    world = World(soft_node())
    for name, memory, core in (("large", 40000, 10), ("busy", 9000, 60), ("small", 9001, 0)):
        assert world.schedule(soft(name, "910B2", memory=memory, core=core)) == "n"
    assert preempt_for(world, soft("urgent", "910B2", spec={"priority": 10}, **asks)) == victims


def test_a_team_is_charged_each_slices_largest_share():
    config = config_from({"aliquot": {"teams": [{"name": "t", "ceiling": {"huawei.com/Ascend910B3": 0.5}}]}})
    pods = [soft("a", memory=16384), soft("b", memory=1, core=26), soft("c", memory=1, core=25)]
    for each in pods:
        each["metadata"]["namespace"] = "t"
    assert where(plan(pods, SOFT_NODE, config=config)) == ["n-0/0", "pending", "n-0/0"]


def test_defrag_moves_a_soft_slice_only_to_a_soft_chip():
    soft_nodes = [machine(name, 1, "Ascend910B2", soft=True, whole_only=True) for name in "ab"]
    world = MovingWorld(*soft_nodes, machine("templates", 1, "Ascend910B2"))
    for name, memory in (("a", 5001), ("b", 40000)):
        manifest = replica(name, 1, annotations=SOFT | MOVABLE)
        manifest["spec"] = soft(chip="910B2", memory=memory)["spec"]
        world.run(manifest, name)
    (move,) = plan_to_free(world.cluster(), "a").report.moves
    assert (move.pod, move.new_place.devices) == ("a", ["b/0"])


def test_an_autoscaler_is_asked_for_nodes_of_the_pods_own_mode():
    def chip_node(name, **fields):
        return machine(name, 1, "Ascend910B2", labels={TYPE: "the same"}, **fields)

    cloud = Cloud(seen=[chip_node("soft", soft=True, whole_only=True), chip_node("templates")])
    cloud.wait(npu("910B2", memory=17408), count=6, annotations=SOFT)
    cloud.wait(npu("910B2", memory=17408), count=2)
    missing = [(each.group.devices[0].soft, len(each.demands)) for each in cloud.packing().missing]
    assert sorted(missing) == [(False, 2), (True, 3), (True, 3)]


def test_a_scheduler_that_knows_only_the_first_inventory_cant_read_a_soft_nodes():
    nodes = (soft_node(), node_object("n", "Ascend910B2"))
    assert [json.loads(each.metadata.annotations[INVENTORY_ANNOTATION])["version"] for each in nodes] == [2, 1]
