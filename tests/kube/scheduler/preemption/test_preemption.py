import asyncio
import random
from itertools import combinations, product
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from aliquot.kube.objects.budgets import BudgetObject
from aliquot.kube.objects.nodes import NodeSpec
from aliquot.kube.scheduler.preemption.preemption import GATHER_S, GIVE_UP_S, KEEP_S, REVIEW_S
from aliquot.support.documents import convert
from tests.helpers import gpu, npu, pod
from tests.kube.world import World, node_object


def fill(world, name, limits, device, **fields):
    assert world.schedule(pod(limits, name, {"nvidia.com/use-gpuuuid": device}, **fields)) == device.partition("/")[0]


def preempt_for(world, manifest):
    world.schedule(manifest)
    return carry_out(world)


def next_nomination(world, wait_s):
    return asyncio.run(world.cache.preemption.next_nomination(world.tick(wait_s + 0.01)))


def carry_out(world):
    """Records the next nomination and has its victims start to leave. Returns their names."""
    preemption = world.cache.preemption
    nomination = next_nomination(world, GATHER_S)
    if nomination is None:
        return None
    victims = preemption.to_evict(nomination)
    world.edit(nomination.pod.metadata.uid, annotations={"aliquot.io/claim": nomination.annotation()})
    for uid in victims:
        world.edit(uid, deletion_timestamp="now")
    nomination.carried_out = True
    world.deliver()
    return set(victims)


def set_budget(world, allowed, name="budget"):
    spec = {"selector": {"matchLabels": {"app": "kept"}}}
    status = {"disruptionsAllowed": allowed}
    budget = {"metadata": {"namespace": "", "name": name}, "spec": spec, "status": status}
    world.cache.preemption.budgets.changed(convert(budget, BudgetObject))


class Running(NamedTuple):
    device: str
    memory_mib: int
    cores: int
    priority: int
    has_budget: bool


@pytest.mark.parametrize("seed", range(40))
def test_no_fewer_victims_would_do(seed):
    rng = random.Random(seed)
    world = World(node_object("a", "nvidia"), node_object("b", "nvidia"))
    running = {}
    for device, number in product(("a/0", "a/1", "b/0", "b/1"), range(4)):
        name = f"{device}-{number}"
        job = Running(
            device,
            memory_mib=rng.randint(2500, 4000),
            cores=rng.randint(5, 25),
            priority=rng.choice((0, 0, 1, 9)),
            has_budget=rng.random() < 0.3,
        )
        running[name] = job
        labels = {"app": "kept"} if job.has_budget else {}
        fill(world, name, gpu(mem=job.memory_mib, cores=job.cores), device, priority=job.priority, labels=labels)
    allowed = rng.choice((0, 1, 2))
    set_budget(world, allowed)
    count = rng.choice((1, 1, 2))
    memory_mib = rng.randint(6500, 13000)
    cores = rng.choice((0, 40, 70))

    def has_room(device, gone):
        rest = [job for name, job in running.items() if job.device == device and name not in gone]
        free_mib = 16000 - sum(job.memory_mib for job in rest)
        free_cores = 100 - sum(job.cores for job in rest)
        return memory_mib <= free_mib and cores <= free_cores

    def will_do(gone):
        if any(running[name].priority >= 5 for name in gone):
            return False
        if len([name for name in gone if running[name].has_budget]) > allowed:
            return False
        for node in "ab":
            with_room = [index for index in (0, 1) if has_room(f"{node}/{index}", gone)]
            if len(with_room) >= count:
                return True
        return False

    def fewest_by_brute_force():
        for size, node in product(range(9), "ab"):
            on_node = [name for name in running if name.startswith(node)]
            if any(will_do(gone) for gone in combinations(on_node, size)):
                return size
        return None

    victims = preempt_for(world, pod(gpu(count, mem=memory_mib, cores=cores), "urgent", priority=5))
    if victims is None:
        assert fewest_by_brute_force() is None
    else:
        assert len(victims) == fewest_by_brute_force()
        assert will_do(victims)


@pytest.fixture
def full():
    world = World(node_object("n", "nvidia", 1))
    for name, priority in (("lowest", 0), ("low", 1)):
        fill(world, name, gpu(mem=8000), "n/0", priority=priority)
    return world


def test_the_room_is_kept_through_retries_and_failover(full):
    assert preempt_for(full, pod(gpu(mem=8000), "urgent", priority=5)) == {"lowest"}
    for _ in range(2):
        assert "where 1 must leave first" in full.filter(full.pods["urgent"]).refused["n"]
        assert not carry_out(full)
        full.restart()
    full.delete("lowest")
    full.deliver()
    assert [each.name for each in full.cache.preemption.to_wake(full.now)] == ["urgent"]
    assert full.schedule(pod(gpu(mem=8000), "replacement")) != "n"

    assert full.filter(full.pods["urgent"]).nodes == ["n"]
    full.cycle.bind_failed("urgent")
    assert full.filter(full.pods["replacement"]).nodes == []
    assert full.bind(full.pods["urgent"], full.filter(full.pods["urgent"]).nodes)
    full.deliver()
    full.audit()
    assert full.cache.fleet.allocations.keys() == {"low", "urgent"}


def test_a_higher_priority_takes_over_a_nomination_and_evicts_no_more(full):
    preempt_for(full, pod(gpu(mem=8000), "urgent", priority=5))
    assert preempt_for(full, pod(gpu(mem=8000), "critical", priority=9)) == set()
    assert [each.name for each in full.cache.preemption.to_start_over()] == ["urgent"]
    assert full.cache.preemption.nominations.keys() == {"critical"}


@pytest.mark.parametrize("end", ["deleted", "cordoned", "unused"])
def test_a_nomination_that_ends_gives_its_room_back(full, end):
    preempt_for(full, pod(gpu(mem=8000), "urgent", priority=5))
    full.delete("lowest")
    if end == "deleted":
        full.delete("urgent")
    full.deliver()
    if end == "cordoned":
        full.cache.node_changed(replace(full.nodes["n"], spec=NodeSpec(unschedulable=True)))
    elif end == "unused":
        for wait_s in (0, KEEP_S + 1):
            full.cache.preemption.to_wake(full.tick(wait_s))
    assert full.cache.fleet.allocations.keys() == {"low"}


@pytest.mark.parametrize("fields", [{"priority": 0}, {"priority": 5, "preemptionPolicy": "Never"}])
def test_who_may_not_evict(full, fields):
    assert preempt_for(full, pod(gpu(mem=8000), **fields)) is None


def test_nobody_is_evicted_for_a_pod_that_still_could_not_run(full):
    assert preempt_for(full, pod(gpu(mem=17000), "too-large", priority=5)) is None
    full.set_quota("q", {"nvidia.com/gpumem": 16000})
    assert preempt_for(full, pod(gpu(mem=8000), "over-quota", priority=5)) is None


def test_an_eased_budget_sends_the_pod_back_to_be_scheduled():
    world = World(node_object("n", "nvidia", 1))
    fill(world, "kept", gpu(), "n/0", labels={"app": "kept"})
    preemption = world.cache.preemption
    set_budget(world, 0)
    assert preempt_for(world, pod(gpu(), "urgent", priority=5)) is None
    for allowed, woken in ((0, []), (1, ["urgent"])):
        set_budget(world, allowed)
        assert next_nomination(world, REVIEW_S) is None
        assert [each.name for each in preemption.to_start_over()] == woken
    set_budget(world, 1, "second")
    assert preempt_for(world, pod(gpu(), "urgent", priority=5)) is None


def test_pods_in_kube_schedulers_way_go_too_but_only_where_a_device_can_be_had(full):
    full.schedule(pod({"cpu": 60}, "cpu-only", nodeName="n"))
    for name, mib, victims in (("hopeless", 17000, None), ("urgent", 8000, {"cpu-only", "lowest"})):
        full.cycle.preempt(full.create(pod(gpu(mem=mib), name, priority=5)), {"n": frozenset({"cpu-only"})}, full.now)
        assert carry_out(full) == victims


def test_ascend_victims_free_what_the_template_lacks():
    world = World(node_object("n", "Ascend910B2", 1, ai_cpus=3))
    for n in range(3):  # Memory is left, but no AI CPU.
        assert world.schedule(pod(npu("910B2", memory=1), f"small-{n}")) == "n"
    assert len(preempt_for(world, pod(npu("910B2", memory=32768), "urgent", priority=5))) == 3


@pytest.mark.parametrize("text", ["{", "[]", '{"version": 1, "node": "n", "victims": ["low", "lowest"]}'])
def test_a_malformed_or_unentitled_nomination_evicts_nobody(full, text):
    full.schedule(pod(gpu(mem=8000), "modest", priority=1))
    full.edit("modest", annotations={"aliquot.io/claim": text})
    full.restart()
    assert (full.cache.preemption.nominations, carry_out(full)) == ({}, None)


def test_nobody_is_evicted_for_a_pod_that_has_come_to_fit():
    world = World(node_object("a", "nvidia", 1), node_object("b", "nvidia", 1))
    fill(world, "low", gpu(), "a/0")
    fill(world, "peer", gpu(), "b/0", priority=5)
    world.delete("peer")
    assert preempt_for(world, pod(gpu(), "urgent", priority=5)) is None


def test_nominations_on_one_device_are_served_as_their_own_victims_go():
    world = World(node_object("n", "nvidia", 1))
    for n in range(3):
        fill(world, f"low-{n}", gpu(mem=5000), "n/0")
    victims = [preempt_for(world, pod(gpu(mem=5000), f"urgent-{n}", priority=5)) for n in range(3)]
    for n, (victim,) in enumerate(victims):
        world.delete(victim)
        world.deliver()
        urgent = world.pods[f"urgent-{n}"]
        assert world.bind(urgent, world.filter(urgent).nodes)
        world.audit()


def test_a_nomination_that_gets_no_answer_holds_up_no_other_and_is_given_up(full):
    full.schedule(pod(gpu(mem=8000), "first", priority=5))
    next_nomination(full, GATHER_S).next_try = full.now + GIVE_UP_S
    assert "low" in preempt_for(full, pod(gpu(mem=8000), "second", priority=5))
    assert next_nomination(full, GIVE_UP_S) is None
    assert full.cache.preemption.nominations.keys() == {"second"}


def test_a_new_leader_evicts_nobody_from_a_node_cordoned_meanwhile(full):
    full.schedule(pod(gpu(mem=8000), "urgent", priority=5))
    full.edit("urgent", annotations={"aliquot.io/claim": next_nomination(full, GATHER_S).annotation()})
    full.restart()
    assert full.cache.preemption.nominations.keys() == {"urgent"}
    full.nodes["n"] = replace(full.nodes["n"], spec=NodeSpec(unschedulable=True))
    full.restart()
    assert carry_out(full) is None
