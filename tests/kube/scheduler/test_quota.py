import random

import pytest

from aliquot.kube.scheduler.unschedulable import TURN_S
from tests.helpers import container, gpu, npu, pod, sidecar
from tests.kube.world import World, node_object

MEMORY, CORES = "nvidia.com/gpumem", "nvidia.com/gpucores"


def used(world):
    return [use for *_, use in world.cache.quotas.every_limit()]


@pytest.mark.parametrize(
    ("manifest", "memory_mib", "cores"),
    [
        (pod(gpu(2, mem=3000, cores=30)), 6000, 60),
        (pod(gpu(percentage=25)), 4000, 0),
        (pod(gpu()), 16000, 100),
        (pod(gpu(mem=1000, cores=50), initContainers=[container("init", gpu(mem=5000, cores=10))]), 5000, 50),
        (pod(gpu(mem=1000), initContainers=[sidecar("side", gpu(mem=500)), container("init", gpu(mem=2000))]), 2500, 0),
    ],
)
def test_a_pod_fits_a_quota_of_exactly_its_charge(manifest, memory_mib, cores):
    world = World(node_object("n", "nvidia"))
    world.set_quota("wide", {MEMORY: "1Ti", CORES: 1000})
    world.set_quota("tight", {MEMORY: memory_mib - 1})
    assert f'ResourceQuota "tight" allows {memory_mib - 1} MiB' in world.schedule(manifest)
    world.set_quota("tight", {MEMORY: memory_mib})
    assert world.schedule(manifest) == "n"
    assert used(world) == [memory_mib, memory_mib, cores]


@pytest.mark.parametrize(("written", "mib"), [("2M", 2_000_000), ("3k", 3000), ("16Gi", 16384), ("2G", 1907)])
def test_sizes_as_the_api_server_spells_them(written, mib):
    world = World()
    world.set_quota("q", {MEMORY: written, "nvidia.com/gpumen": 1, "cpu": 1})
    assert [cap.limit for _, cap, _ in world.cache.quotas.every_limit()] == [mib]


def test_a_percentage_goes_where_it_is_within_quota():
    world = World(node_object("large", "nvidia", memory_mib=80000), node_object("small", "nvidia"))
    world.set_quota("q", {MEMORY: 10000})
    assert world.schedule(pod(gpu(percentage=50))) == "small"


def test_zero_bars_its_own_kind_only_and_aliases_count():
    world = World(node_object("gpus", "nvidia"), node_object("npus", "Ascend910B3"))
    world.set_quota("q", {CORES: 0, "huawei.com/Ascend910-memory": 20000})
    assert "allows 0% of compute" in world.schedule(pod(gpu(mem=1), "uncapped"))
    assert world.schedule(pod(npu("910B3", memory=2000), "first")) == "npus"
    assert "needs 16384, and 3616 are left" in world.schedule(pod(npu("910B3", memory=2000), "second"))


def test_scopes_choose_the_pods_that_count():
    world = World(node_object("n", "nvidia"))
    term = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
    world.set_quota("high", {MEMORY: 1000}, scopeSelector={"matchExpressions": [term]})
    world.set_quota("timed", {MEMORY: 2000}, scopes=["Terminating"])
    assert world.schedule(pod(gpu(mem=5000), "plain")) == "n"
    assert world.schedule(pod(gpu(mem=1000), "both", priorityClassName="high", activeDeadlineSeconds=9)) == "n"
    assert '"high"' in world.schedule(pod(gpu(mem=1), "high", priorityClassName="high"))
    assert '"timed"' in world.schedule(pod(gpu(mem=1001), "timed", activeDeadlineSeconds=9))


def test_raising_it_or_ending_a_pod_wakes_as_many_as_now_fit():
    world = World(node_object("n", "nvidia", 1), node_object("m", "nvidia", 1))
    world.set_quota("q", {MEMORY: 1000})
    for name in "abcd":
        world.schedule(pod(gpu(mem=1000), name))

    def woken():
        names = [each.name for each in world.cache.unschedulable.to_wake(world.tick(TURN_S))]
        assert all(world.filter(world.pods[name]).nodes for name in names)
        return names

    assert woken() == []
    world.set_quota("q", {MEMORY: 3000})
    assert (woken(), woken()) == (["b", "c"], [])
    world.delete("a")
    world.deliver()
    assert woken() == ["d"]


@pytest.mark.parametrize("seed", range(5))
def test_pods_filtered_together_never_pass_it_and_nothing_stays_charged(seed):
    rng = random.Random(seed)
    world = World(node_object("n", "nvidia", 4), node_object("m", "nvidia", 4))
    world.set_quota("q", {MEMORY: 30000})
    soft = [{"whenUnsatisfiable": "ScheduleAnyway"}]
    sizes = {}
    for step in range(30):
        burst = []
        for name in (f"{step}-{n}" for n in range(4)):
            count = rng.choice((1, 2))
            mib = rng.choice((1000, 3000, 7000))
            sizes[name] = count * mib
            burst.append(world.create(pod(gpu(count, mem=mib), name, topologySpreadConstraints=rng.choice((soft, [])))))
        results = [world.filter(each) for each in burst]
        for each, result in zip(burst, results, strict=True):
            world.bind(each, result.nodes)
        bound = [name for name, each in world.pods.items() if each.spec.node_name]
        assert used(world) == [sum(map(sizes.get, bound))]
        assert used(world)[0] <= 30000
        world.delete(rng.choice(bound))
        if rng.random() < 0.1:
            world.restart()
        else:
            world.deliver()
    for name in list(world.pods):
        world.delete(name)
    world.deliver()
    assert used(world) == [0]
