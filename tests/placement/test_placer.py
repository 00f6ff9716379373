"""The placer's arrays against a plain search of every node, and what least-waste learns."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.model.request import ContainerRequest, JobRequest, Preferences, Request, Selector
from aliquot.placement import table
from aliquot.placement.fleet import Fleet, Node
from aliquot.placement.mix import WINDOW, Mix
from aliquot.placement.placer import Placer
from aliquot.placement.policy import POLICIES
from aliquot.placement.prices import Grid, worth
from aliquot.placement.reasons import NodeFitFailure
from aliquot.placement.search import Fit, fit
from aliquot.vendors.ascend.kinds import chips_in, offer_npu
from aliquot.vendors.nvidia.kinds import offer_gpu
from tests.helpers import container, gpu, npu, pod
from tests.kube.world import World, node_object
from tests.planning import a10, chips, node, plan, where

CONFIG = Config()
CHIPS = ("Ascend910B2", "Ascend310P", "Ascend910C", "Ascend910A")


def random_node(rng, name):
    kind, linked = rng.choice(("nvidia", "nvidia", "nvidia", *CHIPS)), rng.choice((None, 2))
    model, memory_mib = rng.choice((("T4", 16000), ("A100", 40000)))
    devices = []
    chip_traits = {"variant": rng.choice(("9372", "9382", "9363")), "can_slice": rng.random() < 0.8}
    is_duo = kind == "Ascend310P" and rng.random() < 0.5
    for n in range(8 if kind == "Ascend910A" else rng.choice((0, 1, 2, 4, 4))):
        id = f"{name}/{n}"
        chip = chips_in(CONFIG.kinds).get(kind)
        device = (
            offer_npu(CONFIG.offer, id, kind, n, chip, **chip_traits)
            if chip
            else offer_gpu(CONFIG.offer, id, model, n, memory_mib)
        )
        device = replace(device, duo_card=n // 2 if is_duo else None)
        devices.append(replace(device, healthy=rng.random() < 0.95, group=linked and n // linked, numa=n % 2))
    cordoned = frozenset([f"{name}/0"] if rng.random() < 0.1 else [])
    return Node(name, tuple(devices), cordoned, cpu_milli=rng.choice((None, 8000)), host_memory_bytes=64)


def random_job(rng):
    def request():
        if rng.random() < 0.6:
            memory_mib, cores = rng.choice((None, 500, 3000, 9000, 20000)), rng.choice((0, 0, 1, 50, 99, 100))
            return Request("nvidia", rng.choice((1, 1, 1, 2, 3)), memory_mib, rng.choice((25, 100)), cores)
        chip = chips_in(CONFIG.kinds).get(rng.choice(CHIPS))
        if template := rng.choice((None, *chip.templates * 2)):
            return Request(chip.word, 1, template.memory_mib, cores=chip.percent(template), template=template.name)
        return Request(chip.word, rng.choice((2, 2, 4, 8)))

    ids = frozenset(f"n{n}/{n % 2}" for n in range(0, 20, 3))
    selector = rng.choice((*[Selector()] * 6, Selector(("t4",)), Selector(ids=ids), Selector(one_numa_node=True)))
    roles = rng.choice((["app"], ["app"], ["app"], ["init", "app"], ["sidecar", "app"], []))
    return JobRequest(
        tuple(ContainerRequest(str(n), request(), role) for n, role in enumerate(roles)),
        Preferences({"nvidia": selector}, idle_only=rng.random() < 0.1),
        rng.choice((0, 500, 3000)),
        rng.choice((0, 8)),
    )


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(2))
def test_a_job_is_placed_exactly_when_an_offered_node_has_room(policy, seed, monkeypatch):
    monkeypatch.setattr(table, "_LEAST_STATES_TO_COMPACT", 10)
    rng, fleet = random.Random(f"{policy}{seed}"), Fleet(CONFIG)
    placer, names, outcomes = Placer(fleet, POLICIES[policy]), [f"n{n}" for n in range(20)], set()
    for name in names:
        fleet.set_node(random_node(rng, name))
    for step in range(300):
        job, offered = random_job(rng), rng.choice((names, names, rng.sample(names, 5)))
        placer.learn(str(step), job)
        if not job.containers:
            offered = [name for name in offered if name in fleet.nodes and fleet.nodes[name].node.devices]
        results = {name: fit(fleet.state(name), job, placer.policy) for name in offered}
        assert placer.fit_failures(job, offered) == {n: r for n, r in results.items() if isinstance(r, NodeFitFailure)}
        assert sorted(placer.fitting(job, offered)) == sorted(n for n, r in results.items() if isinstance(r, Fit))
        cohesions = [result.cohesion for result in results.values() if isinstance(result, Fit)]
        allocation = placer.place(job, offered)
        assert (allocation is None) == (not cohesions)
        outcomes.add(allocation is None)
        if allocation:
            assert results[allocation.node] == (allocation, max(cohesions))
            fleet.hold(str(step), allocation)
        if rng.random() < 0.3 and fleet.allocations:
            fleet.release(rng.choice(list(fleet.allocations)))
        if rng.random() < 0.02:
            fleet.set_node(replace(fleet.state(rng.choice(names)).node, unknown_holders=rng.choice((0, 1))))
    assert outcomes == {True, False}


@pytest.mark.parametrize("policy", POLICIES)
def test_the_nodes_that_fit_come_in_the_order_in_which_they_would_be_chosen(policy):
    rng, fleet = random.Random(policy), Fleet(CONFIG)
    placer, names = Placer(fleet, POLICIES[policy]), [f"n{n}" for n in range(8)]
    for name in names:
        devices = tuple(offer_gpu(CONFIG.offer, f"{name}/{n}", "T4", n, 16000) for n in range(2))
        fleet.set_node(Node(name, devices))
    for step in range(16):
        request = Request("nvidia", memory_mib=rng.randrange(3000, 14000), cores=0)
        job = JobRequest((ContainerRequest("main", request),))
        placer.learn(str(step), job)
        if allocation := placer.place(job, [rng.choice(names)]):
            fleet.hold(str(step), allocation)
    job = JobRequest((ContainerRequest("main", Request("nvidia", memory_mib=4000, cores=0)),))
    ranking = placer.fitting(job, names)
    assert ranking != sorted(ranking)
    assert ranking == [placer.place(job, ranking[start:]).node for start in range(len(ranking))]


def test_remainders_are_worth_what_can_fill_them():
    # Each 6 takes a device, beside a 4. The other 4s go in twos, so a 4 is worth a half, and so is a 6.
    sizes = np.array([[6], [4]])
    assert worth(Grid(np.array([10]), sizes), sizes, np.array([1.0, 3.0])) == pytest.approx([0, 0, 0.5, 0.5, 1, 1])


def test_it_keeps_the_remainders_that_the_mix_can_use():
    # Beside the 7000, binpack's choice, a 2000 leaves 1000 for nobody and a 3000 with no home. Beside the 6000 two fit.
    warm_up = [
        pod(gpu(mem=mib), nodeSelector={"kubernetes.io/hostname": "other-0"})
        for mib in (7000, 3000, 6000, 2000, 2000) * 7
    ]
    pods = [pod(gpu(mem=mib), nodeSelector={"kubernetes.io/hostname": "n-0"}) for mib in (7000, 6000, 2000, 2000, 3000)]
    nodes = node(a10(2, memory=10000)), node(a10(7 * 2, memory=10000), name="other")
    assert where(plan(warm_up + pods, *nodes, policy="binpack"))[-1] == "pending"
    assert where(plan(warm_up + pods, *nodes, policy="least-waste"))[-3:] == ["n-0/1", "n-0/1", "n-0/0"]


def test_it_spares_a_model_that_others_insist_on():
    fussy = pod(gpu(), annotations={"nvidia.com/use-gputype": "A10"})
    nodes = node(a10(2), name="scarce"), node(a10(2, model="L4"), name="common")
    assert where(plan([fussy, pod(gpu()), fussy], *nodes, policy="binpack"))[-1] == "pending"
    assert where(plan([fussy, pod(gpu()), fussy], *nodes, policy="least-waste"))[-1] == "scarce-0/1"


@pytest.mark.parametrize("resource", ["cpu", "memory"])
@pytest.mark.parametrize(("count", "second"), [(50, "large-0/0"), (1, "small-0/1")])
def test_it_leaves_no_device_without_its_share_of_the_host_unless_whole_nodes_are_few(resource, count, second):
    pods = [pod(npu("910B3") | {resource: amount}) for amount in (4, 12)]
    nodes = (
        node(chips("910B3", 3), name=name, count=count, **{resource: amount})
        for name, amount in (("small", 16), ("large", 48))
    )
    assert where(plan(pods, *nodes, policy="least-waste")) == ["small-0/0", second]


def test_a_pods_own_policy_wins():
    spread = {"hami.io/node-scheduler-policy": "spread"}, {"hami.io/gpu-scheduler-policy": "spread"}
    for annotations, second in (({}, "n-0/0"), (spread[0], "n-1/0"), (spread[1], "n-0/1")):
        pods = [pod(gpu(mem=1000)), pod(gpu(mem=1000), annotations=annotations)]
        assert where(plan(pods, node(a10(2), count=2), policy="least-waste")) == ["n-0/0", second]


def test_the_mix_counts_a_retry_once_and_forgets_the_old():
    mix, (old, new) = Mix(), (JobRequest((ContainerRequest("", Request("nvidia", memory_mib=mib)),)) for mib in (1, 2))
    for _ in range(3):
        mix.learn("retried", old)
    assert len(mix.take()) == 1
    for n in range(WINDOW):
        mix.learn(str(n), new)
    assert {job.shapes[0].request.memory_mib for job in mix.take()} == {2}


def test_a_new_scheduler_learns_from_running_pods_and_counts_every_pods_cpu():
    world = World(node_object("n", "nvidia"), policy="least-waste")
    world.schedule(pod(gpu(percentage=30) | {"cpu": 1}, "device"))
    world.schedule(pod({"cpu": "1500m"}, "plain", nodeName="n"))
    world.restart()
    assert [job.shapes[0].request.memory_percent for job in world.cache.placer.mix.take()] == [30]
    assert world.cache.fleet.nodes["n"].cpu_milli == 2500


def test_scarcity_weighs_demand_against_supply():
    def insisting(model):
        return pod(gpu(), annotations={"nvidia.com/use-gputype": model})

    nodes = node(a10(2, model="A100"), name="few"), node(a10(2, model="T4"), name="many", count=20)
    pods = [insisting("A100"), *[insisting("T4")] * 3, *[pod(gpu())] * 20, insisting("A100")]
    assert where(plan(pods, *nodes, policy="least-waste"))[-1] == "few-0/1"


@pytest.mark.parametrize("slip", [gpu(10**6), gpu() | {"cpu": 10**6}])
def test_a_request_that_could_never_fit_teaches_nothing(slip):
    pods = [pod(gpu() | {"cpu": amount}) for amount in (4, 12)]
    nodes = [node(a10(3), name=name, count=50, cpu=amount) for name, amount in (("small", 16), ("large", 48))]
    assert where(plan([pod(slip), pod(slip), *pods], *nodes, policy="least-waste"))[2:] == where(
        plan(pods, *nodes, policy="least-waste")
    )


def test_near_misses_do_not_use_up_the_search_of_a_pod_with_a_few_containers():
    several = pod(containers=[container(f"c{n}", gpu(mem=mib)) for n, mib in enumerate((3000, 3000, 6000, 6000))])
    near = [node(a10(memory=8000 + n), a10(memory=8500), name=f"near{n}") for n in range(400)]
    assert plan([several], *near, node(a10(2, memory=10000)), policy="binpack")[0]["node"] == "n-0"
