"""Huawei's limits, from the webhook through the scheduler to the variables that the container gets."""

import pytest

from aliquot.kube.manifests import kube_scheduler
from aliquot.support.errors import InputError
from aliquot.vendors.ascend.catalog import CHIPS
from tests.helpers import npu, pod
from tests.kube.scheduler.preemption.test_preemption import preempt_for
from tests.kube.world import READER, World, node_object


def given(world, name, prefix):
    return world.pods[name].metadata.annotations.get(f"{prefix}.grant.aliquot.io/main")


def hold(world, chip, index, **fields):
    only = {f"hami.io/use-Ascend{chip}-uuid": f"n/{index}"}
    assert world.schedule(pod(npu(chip), f"on-{index}", only, **fields)) == "n"


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.word)
def test_every_chips_resource_is_admitted_scheduled_and_left_to_us(chip):
    resource, world = f"huawei.com/{chip.word}", World(node_object("n", chip.word))
    assert world.schedule(pod({resource: 2})) == "n"
    assert (given(world, "pod", "npus"), given(world, "pod", "template")) == ("0,1", None)
    extender = kube_scheduler(READER.config, 1, None)["extenders"][0]
    assert {"name": resource, "ignoredByScheduler": True} in extender["managedResources"]


def test_a_24_core_910c_gets_its_own_template_and_is_charged_it_after_a_restart():
    world = World(node_object("n", "Ascend910C", 1, variant="9382", ai_cores=24))
    for name in "abcd":
        assert world.schedule(pod(npu("910C", memory=2000), name)) == "n"
        assert given(world, name, "template") == "vir06_1c_16g"
        world.restart()
    assert "the most free is 0 MiB" in world.schedule(pod(npu("910C", memory=2000), "e"))


def test_a_variant_from_a_newer_agent_gets_no_slice():
    world = World(node_object("n", "Ascend910C", variant="9999"))
    assert "CardNotSliceable" in world.schedule(pod(npu("910C", memory=2000), "slice"))
    assert world.schedule(pod(npu("910C", 2), "whole")) == "n"


def test_rings_hold_under_an_older_agents_inventory_too():
    world = World(node_object("n", "Ascend910A", 8, group=None))
    for index in (0, 1, 6, 7):
        hold(world, "910A", index)
    with pytest.raises(InputError, match="a job can have 1, 2, 4 or 8"):
        world.create(pod(npu("910A", 3), "three"))
    assert "one HCCS ring is 2 (HccsRingNotFit)" in world.schedule(pod(npu("910A", 4), "four"))
    world.delete("on-6")
    world.delete("on-7")
    world.deliver()
    assert world.bind(world.pods["four"], world.filter(world.pods["four"]).nodes)
    assert given(world, "four", "npus") == "4,5,6,7"


def test_eviction_clears_the_ring_that_has_fewer_pods():
    world = World(node_object("n", "Ascend910B2C", 16))
    for index in (0, 1, 2, 14, 15):
        hold(world, "910B2C", index)
    assert preempt_for(world, pod(npu("910B2C", 8), "urgent", priority=5)) == {"on-14", "on-15"}


def test_eviction_clears_both_chips_of_a_duo_card_for_one_whole_chip():
    world = World(node_object("n", "Ascend310P", 2, duo_card=0))
    for name in "ab":
        assert world.schedule(pod(npu("310P", memory=12288), name)) == "n"
    assert preempt_for(world, pod(npu("310P"), "urgent", priority=5)) == {"a", "b"}
