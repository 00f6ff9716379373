"""The ways in which a loan could harm a pod that is within its guarantee. A GPU here has 16000 MiB."""

import pytest

from aliquot.kube.scheduler.resizes.recall import YIELD_S
from tests.kube.scheduler.resizes.resizing import ResizingWorld, sliced


@pytest.fixture
def world():
    world = ResizingWorld()
    world.run(sliced("elastic", 2000, ceiling=16000))
    return world


def test_what_the_driver_keeps_of_a_device_is_never_lent(world):
    world.run(sliced("fixed", 4000))
    assert not world.allocate("elastic", 10977)
    assert world.allocate("elastic", 10976)
    assert world.limits["elastic"][1] == 10976


@pytest.mark.parametrize(("need_mib", "victims"), [(976, []), (977, ["elastic"])])
def test_a_loan_is_recalled_before_it_leaves_a_new_pod_only_the_drivers_memory(world, need_mib, victims):
    world.allocate("elastic", 14000)
    world.start_bind(sliced("new", need_mib))
    world.finish_bind("new")
    world.settle()
    assert (world.evicted, world.finish_bind("new")) == (victims, not victims)


@pytest.fixture
def victim(world):
    """A borrower whose agent is away, and whose eviction has been decided but not yet sent."""
    world.allocate("elastic", 14000)
    world.silent.add("elastic")
    world.start_bind(sliced("new", 4000))
    world.finish_bind("new")
    world.settle()
    world.tick(YIELD_S)
    world.settle()
    victim = world.cache.resizer.pods.by_uid["elastic"]
    assert world.evicted == ["elastic"]
    assert world.cache.resizer.recall.confirm(victim)
    world.silent.clear()
    return victim


@pytest.mark.parametrize(("held_mib", "goes"), [(2000, False), (10000, False), (14000, True)])
def test_a_delayed_eviction_is_called_off_if_the_memory_has_come_back(world, victim, held_mib, goes):
    world.holds["elastic"] = held_mib
    world.settle()
    assert (world.cache.resizer.recall.confirm(victim), world.finish_bind("new")) == (goes, not goes)


def test_a_delayed_eviction_is_called_off_if_the_new_pod_has_gone(world, victim):
    world.delete("new")
    world.settle()
    assert not world.cache.resizer.recall.confirm(victim)
    assert world.resize("elastic", 3000) is None


def test_a_pod_that_is_being_evicted_is_not_told_that_it_has_a_new_guarantee(world, victim):
    assert world.resize("elastic", 3000).message == "it is being evicted."
