"""Preemption where there are more nodes than one search takes."""

import pytest

from aliquot.kube.scheduler.preemption import evaluator
from tests.helpers import gpu, pod
from tests.kube.scheduler.preemption.test_preemption import fill, preempt_for, set_budget
from tests.kube.world import World, node_object


@pytest.fixture
def searched(monkeypatch):
    """The nodes that are searched for victims, one in each search."""
    nodes, fewest = [], evaluator.fewest

    def noting(candidates, *rest):
        nodes.extend(candidate.state.node.name for candidate in candidates)
        return fewest(candidates, *rest)

    monkeypatch.setattr(evaluator, "_NODES_PER_SEARCH", 1)
    monkeypatch.setattr(evaluator, "fewest", noting)
    return nodes


def filled(**sizes_mib):
    """A GPU on each node, with pods NODE0, NODE1 and so on of these sizes."""
    world = World(*(node_object(name, "nvidia", 1) for name in sizes_mib))
    for name, sizes in sizes_mib.items():
        for number, memory_mib in enumerate(sizes):
            fill(world, f"{name}{number}", gpu(mem=memory_mib), f"{name}/0", labels={"app": "kept" * (name == "kept")})
    return world


@pytest.mark.parametrize(
    ("limits", "victims"), [(gpu(mem=12000), {"c0"}), (gpu(), {"b0", "b1"})], ids=["a slice", "a whole GPU"]
)
def test_the_node_with_the_fewest_victims_is_searched_first(searched, limits, victims):
    world = filled(a=[4000] * 4, b=[8000] * 2, c=[13000, 1000, 1000, 1000])
    assert preempt_for(world, pod(limits, "urgent", priority=5)) == victims
    assert len(searched) == 1


def test_the_next_nodes_are_searched_if_the_first_fail(searched):
    world = filled(a=[8000] * 2, kept=[16000])
    set_budget(world, allowed=0)
    assert preempt_for(world, pod(gpu(), "urgent", priority=5)) == {"a0", "a1"}
    assert searched == ["kept", "a"]


def test_a_node_is_not_searched_until_the_pod_that_cannot_be_evicted_has_gone(searched):
    world = filled(a=[8000], b=[8000])
    for name in "ab":
        fill(world, f"high-{name}", gpu(mem=1000), f"{name}/0", priority=5)
    assert preempt_for(world, pod(gpu(), "first", priority=5)) is None
    assert searched == []
    for name in ("first", "high-b"):
        world.delete(name)
    world.deliver()
    assert preempt_for(world, pod(gpu(), "second", priority=5)) == {"b0"}
