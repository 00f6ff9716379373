import random
from collections import Counter

import pytest
from msgspec.structs import replace

from aliquot.kube.objects.nodes import NodeSpec
from aliquot.kube.scheduler.cache import RESERVATION_S
from aliquot.kube.scheduler.unschedulable import TURN_S
from aliquot.model.usage import IDLE
from aliquot.podspec.pod import Pod, Taint
from aliquot.support.documents import convert
from aliquot.support.errors import InputError
from tests.helpers import container, gpu, npu, pod, sidecar
from tests.kube.world import CAPACITY, World, node_object

SOFT = [{"whenUnsatisfiable": "ScheduleAnyway"}]
ACTION_WEIGHTS = {
    "create": 10,
    "filter": 25,
    "bind": 25,
    "land": 3,
    "settle": 3,
    "delete": 7,
    "watch": 10,
    "wait": 1,
    "relist": 0.5,
    "restart": 0.5,
}


def random_pod(rng, name):
    kind = rng.choice(("gpu", "gpu", "910B2", "310P", "910C"))

    def limits():
        if kind == "gpu":
            count = rng.choice((1, 1, 2))
            return gpu(count, mem=rng.choice((500, 500, 3000, 9000)), cores=rng.choice((0, 0, 10, 40, 100)))
        if rng.random() < 0.1:
            return npu(kind)
        return npu(kind, memory=rng.choice((1, 1, 1, 6000, 12000, 20000)))

    init = []
    for number in range(rng.choice((0, 0, 0, 1, 2))):
        make = rng.choice((container, sidecar))
        init.append(make(f"init-{number}", limits()))
    return pod(limits(), name, initContainers=init, topologySpreadConstraints=SOFT if rng.random() < 0.3 else [])


@pytest.mark.parametrize("seed", range(12))
def test_nothing_is_overcommitted_or_leaked(seed):
    rng = random.Random(seed)
    world = World(*(node_object(kind.lower(), kind) for kind in CAPACITY), policy=rng.choice(("hami", "least-waste")))
    filtered = {}  # what kube-scheduler has yet to bind: a pod and its node
    in_flight = {}  # the binds on their way to the API server
    doubtful = set()  # the binds that got no answer
    seen = Counter()

    def settle(uid):
        in_flight.pop(uid, None)  # Touching the pod voids the bind.
        if uid not in world.pods or not world.pods[uid].spec.node_name:
            world.cycle.bind_failed(uid)

    for step in range(1200):
        (action,) = rng.choices(list(ACTION_WEIGHTS), ACTION_WEIGHTS.values())
        unbound = [p for p in world.pods.values() if not p.spec.node_name]
        if action == "create":
            world.create(random_pod(rng, f"pod-{step}"))
        elif action == "filter" and unbound:
            chosen = rng.choice(unbound)
            if nodes := world.filter(chosen).nodes:
                filtered[chosen.metadata.uid] = (chosen, rng.choice(nodes))
            seen["fits" if nodes else "waits"] += 1
        elif action == "bind" and filtered:
            uid = rng.choice(list(filtered))
            chosen, node = filtered.pop(uid)
            try:
                allocation = world.cycle.begin_bind(chosen, node, world.tick())
            except InputError:
                continue
            fate = rng.choice(("ok", "ok", "ok", "refused", "no answer"))
            if fate == "no answer":
                in_flight[uid] = allocation
                doubtful.add(uid)
            elif fate == "refused" or not world.apply_binding(uid, allocation):
                world.cycle.bind_failed(uid)
            seen[fate] += 1
        elif action == "land" and in_flight:
            if world.apply_binding(*in_flight.popitem()):
                seen["landed late"] += 1
        elif action == "settle" and doubtful:
            uid = rng.choice(sorted(doubtful))
            doubtful.remove(uid)
            settle(uid)
        elif action == "delete" and world.pods:
            world.delete(rng.choice(list(world.pods)))
        elif action == "watch":
            world.deliver(rng.randint(1, 6))
        elif action == "wait":
            world.cache.expire(world.tick(RESERVATION_S + 1))
        elif action == "relist":
            world.relist()
        elif action == "restart":
            in_flight.clear()
            doubtful.clear()
            world.restart()
        if action in ("bind", "land"):
            world.audit()
    assert all(seen[event] for event in ("fits", "waits", "ok", "refused", "landed late")), seen

    for uid in doubtful:
        settle(uid)
    world.deliver()
    world.cache.expire(world.tick(RESERVATION_S + 1))
    assert world.cache.fleet.allocations.keys() == {uid for uid, p in world.pods.items() if p.spec.node_name}
    for uid in list(world.pods):
        world.delete(uid)
    world.deliver()
    assert {usage for state in world.cache.fleet.nodes.values() for usage in state.used} == {IDLE}


def test_a_reservation_expires_but_a_bind_in_doubt_does_not():
    world = World(node_object("n", "nvidia", 1))
    first, second = (world.create(pod(gpu(), name)) for name in ("first", "second"))
    assert (world.filter(first).nodes, world.filter(second).nodes) == (["n"], [])
    world.cache.expire(world.tick(RESERVATION_S + 1))
    assert [woken.name for woken in world.cache.unschedulable.to_wake(world.now)] == ["second"]

    world.cycle.begin_bind(first, "n", world.tick())
    world.deliver()
    world.cache.expire(world.tick(3600))
    assert "may have succeeded" in world.filter(first).refused["n"]
    assert world.filter(second).nodes == []


def test_only_as_many_are_woken_as_fit_and_the_next_gets_a_turn():
    world = World(node_object("n", "nvidia", 1))
    world.schedule(pod(gpu(), "holder"))
    for name, memory_mib, priority in (("a", 8000, 0), ("too-big", 20000, 9), ("b", 8000, 0), ("urgent", 8000, 5)):
        world.schedule(pod(gpu(mem=memory_mib), name, priority=priority))
    assert world.cache.unschedulable.to_wake(world.now) == []
    world.delete("holder")
    world.deliver()
    turns = [
        [woken.name for woken in world.cache.unschedulable.to_wake(world.tick(wait))] for wait in (0, 0, TURN_S, TURN_S)
    ]
    assert turns == [["urgent", "a"], [], ["b"], []]


def test_one_core_slices_may_keep_their_groups_when_others_leave():
    world = World(node_object("n", "Ascend310P", 1))
    for n in range(6):
        assert world.schedule(pod(npu("310P", memory=1), f"small-{n}")) == "n"
    for n in range(3):
        world.delete(f"small-{n}")
    world.deliver()
    assert "it takes 2 core groups, and the most free is 1" in world.schedule(pod(npu("310P", memory=12288), "large"))

    # After a restart it is the agent that knows.
    world.nodes["n"] = node_object("n", "Ascend310P", 1, scattered_groups=3)
    world.restart()
    assert world.filter(world.pods["large"]).nodes == []
    world.delete("small-3")
    world.deliver()
    assert world.filter(world.pods["large"]).nodes == ["n"]


@pytest.mark.parametrize(
    ("surplus", "fits"),
    [(("vir04",), True), (("vir04", "vir02"), False), (("vir02_1c",), True), (("vir_unknown",), False)],
)
def test_surplus_vnpus_are_used_capacity(surplus, fits):
    world = World(node_object("n", "Ascend310P", 1, surplus=surplus))
    assert (world.schedule(pod(npu("310P", memory=6144))) == "n") == fits


def test_a_pod_that_missed_the_webhook_is_not_placed():
    world = World(node_object("n", "nvidia"))
    assert "without Aliquot's webhook" in world.filter(convert(pod(gpu()), Pod)).refused["n"]


def test_a_malformed_inventory_closes_only_its_own_node():
    bad = node_object("bad", "nvidia")
    bad.metadata.annotations["aliquot.io/devices"] = '{"version": 1, "devices": [{"id": 1}]}'
    assert World(bad, node_object("good", "nvidia")).schedule(pod(gpu())) == "good"


@pytest.mark.parametrize("annotations", [{}, {"grant.aliquot.io/main": '{"version": 2, "devices": []}'}])
def test_a_pod_whose_devices_are_unknown_closes_its_node_until_it_ends(annotations):
    world = World(node_object("n", "nvidia"))
    stranger = pod(gpu(), annotations=annotations, nodeName="n")
    stranger["metadata"]["uid"] = "stranger"
    world.cache.pod_changed(convert(stranger, Pod))
    world.cache.node_changed(world.nodes["n"])
    assert "NodeHasUnknownHolders" in world.schedule(pod(gpu(), "ours"))
    world.cache.remove_pod("stranger")
    assert [woken.name for woken in world.cache.unschedulable.to_wake(world.now)] == ["ours"]


@pytest.mark.parametrize("seed", range(5))
def test_a_310p_can_make_every_slice_in_whatever_order_they_start(seed):
    rng = random.Random(seed)
    world = World(node_object("n", "Ascend310P", 1))
    bound = {}  # each pod's AI cores
    groups = [[], [], [], []]  # the started pods in each of the chip's groups of two cores
    for step in range(600):
        started = set().union(*groups)
        waiting = [name for name in bound if name not in started]
        if rng.random() < 0.5:
            cores = rng.choice((1, 1, 1, 2, 4))
            if world.schedule(pod(npu("310P", memory=3072 * cores), f"pod-{step}")) == "n":
                bound[f"pod-{step}"] = cores
        elif waiting and rng.random() < 0.7:
            name = rng.choice(waiting)
            shareable = [group for group in groups if [bound[name], *map(bound.get, group)] == [1, 1]]
            usable = shareable or [group for group in groups if not group]
            needed = (bound[name] + 1) // 2
            assert len(usable) >= needed
            for group in rng.sample(usable, needed):
                group.append(name)
        elif bound:
            name = rng.choice(list(bound))
            del bound[name]
            for group in groups:
                if name in group:
                    group.remove(name)
            world.delete(name)
            world.deliver()


def softly_tainted(node, keys=("draining",)):
    return replace(node, spec=NodeSpec(taints=tuple(Taint(key, effect="PreferNoSchedule") for key in keys)))


def test_a_soft_taint_is_a_last_resort_and_weakens_no_packing():
    world = World(softly_tainted(node_object("soft", "nvidia", 1)), *(node_object(n, "nvidia", 1) for n in "ab"))
    # None is bound, so each answer counts on what the earlier ones reserved.
    answers = [world.filter(world.create(pod(gpu(mem=8000), f"pod-{n}"))).nodes for n in range(7)]
    assert answers == [["a"], ["a"], ["b"], ["b"], ["soft"], ["soft"], []]


def test_a_pod_that_tolerates_a_soft_taint_is_packed_onto_its_node():
    world = World(node_object("plain", "nvidia", 1), softly_tainted(node_object("soft", "nvidia", 1)))
    assert world.schedule(pod(gpu(mem=1000), "first", {"nvidia.com/use-gpuuuid": "soft/0"})) == "soft"
    tolerant = pod(gpu(mem=1000), "tolerant", tolerations=[{"key": "draining", "operator": "Exists"}])
    assert world.filter(world.create(tolerant)).nodes == ["soft"]
    assert world.filter(world.create(pod(gpu(mem=1000), "other"))).nodes == ["plain"]


def test_fewer_soft_taints_are_better_and_a_changed_taint_counts_at_once():
    twice = softly_tainted(node_object("twice", "nvidia", 1), keys=("draining", "spot"))
    world = World(twice, softly_tainted(node_object("once", "nvidia", 1), keys=("spot",)))
    assert world.schedule(pod(gpu(mem=1000), "first")) == "once"
    world.cache.node_changed(node_object("twice", "nvidia", 1))
    assert world.schedule(pod(gpu(mem=1000), "second")) == "twice"
